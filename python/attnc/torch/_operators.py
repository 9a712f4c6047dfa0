"""The custom operators `attnc::forward` and `attnc::backward`, which run any plan."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from attnc.torch._plan import Plan, result_names

_NUMBERS = "SymInt[] integers, float[] reals, Tensor? seed"
torch.library.define(
    "attnc::forward", f"(str plan, Tensor[] inputs, {_NUMBERS}) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag
)
torch.library.define(
    "attnc::backward",
    f"(str plan, Tensor[] inputs, Tensor[] results, Tensor?[] gradients, {_NUMBERS}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)


def _numbers(plan: Plan, integers: list[int], reals: list[float], seed: Tensor | None) -> dict[str, Any]:
    return plan.numbers(integers, reals) | ({} if seed is None else {"seed": int(seed)})


def run_forward(
    text: str, inputs: list[Tensor], integers: list[int], reals: list[float], seed: Tensor | None
) -> list[Tensor]:
    plan = Plan.parse(text)
    # An operator leaves its inputs as they are, so an update works on a copy.
    tensors = {
        name: x.clone(memory_format=torch.contiguous_format) if name in plan.updated else x
        for name, x in zip(plan.inputs, inputs, strict=True)
    }
    results = plan.forward(**tensors, **_numbers(plan, integers, reals, seed))
    return [results[name] for name in plan.in_order(results)]


def _backward(
    text: str,
    inputs: list[Tensor],
    results: list[Tensor],
    gradients: list[Tensor | None],
    integers: list[int],
    reals: list[float],
    seed: Tensor | None,
) -> list[Tensor]:
    plan = Plan.parse(text)
    names = result_names(text, tuple((x.dtype, tuple(size == 1 for size in x.shape)) for x in inputs))
    tensors = dict(zip(plan.inputs + names, inputs + results, strict=True))
    tensors |= {
        f"grad_{name}": grad for name, grad in zip(plan.outputs, gradients, strict=True) if grad is not None
    }
    found = plan.backward(**tensors, **_numbers(plan, integers, reals, seed))
    return [found[f"grad_{name}"] for name in plan.learned]


def _fake_forward(text: str, inputs: list[Tensor], *numbers: Any) -> list[Tensor]:
    plan = Plan.parse(text)
    forms = plan.forms(dict(zip(plan.inputs, inputs, strict=True)))
    return [inputs[0].new_empty(forms[name][1], dtype=forms[name][0]) for name in plan.in_order(forms)]


def _fake_backward(text: str, inputs: list[Tensor], *rest: Any) -> list[Tensor]:
    plan = Plan.parse(text)
    return [x.new_empty(x.shape) for x in (inputs[plan.inputs.index(name)] for name in plan.learned)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.plan, tensors, ctx.integers, ctx.reals, seed = inputs
    ctx.save_for_backward(seed, *tensors, *output)
    ctx.mark_non_differentiable(*output[len(Plan.parse(ctx.plan).outputs) :])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    plan = Plan.parse(ctx.plan)
    seed, *saved = ctx.saved_tensors
    inputs, results = saved[: len(plan.inputs)], saved[len(plan.inputs) :]
    gradients = gradients[: len(plan.outputs)]
    found: dict[str, Tensor] = {}
    if not plan.learned:
        _refuse_gradients(plan, inputs)
    if any(grad is not None for grad in gradients):
        derived = torch.ops.attnc.backward.default(
            ctx.plan, inputs, results, gradients, ctx.integers, ctx.reals, seed
        )
        found = dict(zip(plan.learned, derived, strict=True))
    # PyTorch takes an empty list for one of tensors.
    return (
        None,
        [found.get(name) for name in plan.inputs],
        None if ctx.integers else [],
        None if ctx.reals else [],
        None,
    )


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


for _name, _run, _fake in ("forward", run_forward, _fake_forward), ("backward", _backward, _fake_backward):
    torch.library.impl(f"attnc::{_name}", ("cpu", "cuda"), _run)
    torch.library.register_fake(f"attnc::{_name}", _fake)
torch.library.register_autograd("attnc::forward", _differentiate, setup_context=_save)
torch.library.register_autograd("attnc::backward", _refuse_double_backward)
