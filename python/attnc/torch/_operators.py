"""A plan's two passes, and the custom operators `attnc::forward` and `attnc::backward` that run them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from attnc._torch_kind import PLAIN, place_of
from attnc.torch._plan import SEED_INPUT, Plan

_NUMBERS = "SymInt[] integers, float[] reals, Tensor? seed"
torch.library.define(
    "attnc::forward", f"(str plan, Tensor[] inputs, {_NUMBERS}) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag
)
torch.library.define(
    "attnc::backward",
    f"(str plan, Tensor[] inputs, Tensor[] results, Tensor?[] gradients, {_NUMBERS}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)


def is_watched() -> bool:
    """Whether a compiler, a tracer or a mode has to see each operator."""
    return bool(
        torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


def needs_dispatcher(tensors: Iterable[Tensor | None]) -> bool:
    """Whether anything has to see the operator. If not, the dispatcher would only slow a short call."""
    if is_watched():
        return True
    for x in tensors:  # noqa: SIM110, since a generator takes twice as long
        if x is not None and (type(x) not in PLAIN or x.is_meta or x.is_neg()):
            return True
    return False


def _arguments(
    plan: Plan, inputs: Sequence[Tensor], integers: list[int], reals: list[float], seed: Tensor | None
) -> dict[str, Any]:
    names = (*plan.inputs, *plan.integers, *plan.reals)
    arguments: dict[str, Any] = dict(zip(names, (*inputs, *integers, *reals), strict=True))
    return arguments if seed is None else arguments | seed_argument(seed)


def seed_argument(seed: Tensor) -> dict[str, Any]:
    return {"seed": int(seed)} if seed.is_cpu else {SEED_INPUT: seed}


def copy_updated(plan: Plan, arguments: dict[str, Any]) -> None:
    """An operator leaves its inputs as they are, so an update works on a copy."""
    for name in plan.updated:
        arguments[name] = arguments[name].clone(memory_format=torch.contiguous_format)


def _run_forward(plan: Plan, inputs: Sequence[Tensor], *numbers: Any) -> list[Tensor]:
    """The outputs, and then what the backward pass needs."""
    arguments = _arguments(plan, inputs, *numbers)
    copy_updated(plan, arguments)
    results = plan.forward.run(arguments, *place_of(inputs[0], True))
    return [results[name] for name in plan.in_order(results)]


def _run_backward(
    plan: Plan, inputs: list[Tensor], results: list[Tensor], gradients: list[Tensor | None], *numbers: Any
) -> list[Tensor]:
    arguments = _arguments(plan, inputs, *numbers)
    arguments.update(zip(plan.result_names(inputs), results, strict=True))
    for name, gradient in zip(plan.outputs, gradients, strict=True):
        arguments[f"grad_{name}"] = gradient
    found = plan.backward.run(arguments, *place_of(inputs[0], True))
    return [found[f"grad_{name}"] for name in plan.learned]


def _fake_forward(plan: Plan, inputs: list[Tensor], *numbers: Any) -> list[Tensor]:
    forms = plan.forms(dict(zip(plan.inputs, inputs, strict=True)))
    return [inputs[0].new_empty(forms[name][1], dtype=forms[name][0]) for name in plan.in_order(forms)]


def _fake_backward(plan: Plan, inputs: list[Tensor], *rest: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in (inputs[plan.inputs.index(name)] for name in plan.learned)]


def input_gradients(
    plan: Plan, inputs: list[Tensor], results: list[Tensor], gradients: list[Tensor | None], *numbers: Any
) -> list[Tensor | None]:
    """`gradients` are those of the plan's outputs, and `numbers` are the integers, the reals and the seed."""
    if not plan.learned:
        _refuse_gradients(plan, inputs)
    if all(gradient is None for gradient in gradients):
        return [None] * len(inputs)
    # Where a graph of the backward pass is being built, the operator refuses a double backward.
    if torch.is_grad_enabled() or needs_dispatcher([*inputs, *results, *gradients, numbers[-1]]):
        derived = torch.ops.attnc.backward.default(plan.text, inputs, results, gradients, *numbers)
    else:
        derived = _run_backward(plan, inputs, results, gradients, *numbers)
    found = dict(zip(plan.learned, derived, strict=True))
    return [found.get(name) for name in plan.inputs]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    text, tensors, ctx.integers, ctx.reals, seed = inputs
    ctx.plan = Plan.parse(text)
    ctx.save_for_backward(seed, *tensors, *output)
    ctx.mark_non_differentiable(*output[len(ctx.plan.outputs) :])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    plan, (seed, *saved) = ctx.plan, ctx.saved_tensors
    inputs, results = saved[: len(plan.inputs)], saved[len(plan.inputs) :]
    found = input_gradients(
        plan, inputs, results, list(gradients[: len(plan.outputs)]), ctx.integers, ctx.reals, seed
    )
    # PyTorch takes an empty list for one of tensors.
    return None, found, None if ctx.integers else [], None if ctx.reals else [], None


def _refuse_gradients(plan: Plan, inputs: list[Tensor]) -> None:
    """Lets the compiler say why there are none."""
    learned = [name for name, x in zip(plan.inputs, inputs, strict=True) if x.requires_grad]
    replace(plan, learned=learned).interface(
        (name, x.dtype, x.dim()) for name, x in zip(plan.inputs, inputs, strict=True)
    )
    raise RuntimeError("this call of attnc::forward was planned without gradients")


def _refuse_double_backward(ctx: Any, gradients: list[Tensor | None]) -> None:
    raise RuntimeError(
        "attnc does not support a double backward: its gradients cannot be differentiated again"
    )


def _register(name: str, run: Any, fake: Any) -> None:
    torch.library.impl(name, ("cpu", "cuda"), lambda text, *call: run(Plan.parse(text), *call))
    torch.library.register_fake(name, lambda text, *call: fake(Plan.parse(text), *call))


_register("attnc::forward", _run_forward, _fake_forward)
_register("attnc::backward", _run_backward, _fake_backward)
torch.library.register_autograd("attnc::forward", _differentiate, setup_context=_set_up)
torch.library.register_autograd("attnc::backward", _refuse_double_backward)
