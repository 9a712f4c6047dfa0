"""Any spec as a function of PyTorch's tensors. `torch.compile` traces this file, up to the operator."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnc._core import check_options, numeric_options
from attnc._kernel import Option, Spec
from attnc._torch_kind import EXCHANGE, NESTED, has_tangent
from attnc.torch._eager import EagerCall, draw_seed
from attnc.torch._operators import is_watched, needs_dispatcher
from attnc.torch._plan import plan_for
from attnc.torch._tracing import plain_number
from attnc.torch._variants import keep, source_named, source_of

Pairs = tuple[tuple[str, Any], ...]
NO_SETTINGS = json.dumps([{}, {}])


class Function:
    """What `function` gives. Its arguments are the inputs, and numeric options for this call alone."""

    numbers: Pairs = ()

    def __init__(self, key: str, settings: str, numbers: Pairs = ()) -> None:
        self.key, self.settings, self.numbers = key, settings, numbers
        # A variant's kernels last as long as its functions.
        self._source = None if torch.compiler.is_compiling() else source_named(key)

    def __call__(self, /, **arguments: Tensor | float | None) -> dict[str, Tensor]:
        for name, value in self.numbers:
            if arguments.get(name) is None:
                arguments[name] = value
        return call(self.key, self.settings, arguments)


def function(
    spec: Spec, /, *, schedule: Mapping[str, Option] | None = None, **options: Option | None
) -> Function:
    """A spec with these options, as a function with autograd that gives its outputs by name.

    With `dropout` and no `seed`, each call draws one from PyTorch's generator.
    """
    pinned = tuple((schedule or {}).items())
    return Function(*_describe(spec, tuple(options.items()), pinned, torch.compiler.is_compiling()))


def call(
    key: str, settings: str, arguments: dict[str, Any], only: tuple[str, ...] | None = None
) -> dict[str, Tensor]:
    """Gives the outputs, or at least those in `only`. It may change `arguments`.

    Planning takes longer than a short kernel, so a call like an earlier one goes straight to its kernel.
    """
    likeness = _likeness(settings, arguments, only)
    eager: EagerCall | None = None if likeness is None else source_named(key).eager_calls.get(likeness)
    return _plan_and_call(key, settings, arguments, only, likeness) if eager is None else eager.run(arguments)


def _likeness(settings: str, arguments: dict[str, Any], only: tuple[str, ...] | None) -> Hashable:
    """All that the planning of an ordinary call depends on. Any other call has None."""
    if is_watched() or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return None
    outline = EXCHANGE and EXCHANGE.outline(arguments, torch.is_grad_enabled())
    autocast = torch._C._is_any_autocast_enabled() and (_autocast_type("cpu"), _autocast_type("cuda"))
    return (settings, only, outline, autocast) if outline else None


def _plan_and_call(
    key: str, settings: str, arguments: dict[str, Any], only: tuple[str, ...] | None, likeness: Hashable
) -> dict[str, Tensor]:
    signature: list[tuple[Any, ...]] = []
    inputs: list[Tensor] = []
    integers: list[int] = []
    reals: list[float] = []
    learns, is_recorded = False, torch.is_grad_enabled()
    for name, x in arguments.items():
        if x is None:
            continue
        if isinstance(x, Tensor):
            if x.is_nested:
                raise TypeError(f"'{name}' {NESTED}")
            wants_gradient = is_recorded and x.requires_grad
            learns = learns or wants_gradient
            signature.append((name, x.dtype, x.ndim, wants_gradient))
            inputs.append(x)
            continue
        if type(x) is not float and type(x) is not int:
            x = arguments[name] = _number(name, x)
        is_real = isinstance(x, (float, torch.SymFloat))
        signature.append((name, "real" if is_real else "int"))
        (reals if is_real else integers).append(x)
    if not inputs:
        raise TypeError("a call needs the spec's inputs, as tensors with names")

    _refuse_transforms(inputs)
    autocast = _autocast_type(inputs[0].device.type) if torch._C._is_any_autocast_enabled() else None
    facts = key, settings, tuple(signature), autocast
    if needs_dispatcher(inputs):
        text, outputs, casts, needs_seed, reads_seed = _constant_plan(*facts)
        seed = draw_seed(inputs[0], reads_seed) if needs_seed else None
        inputs = [x.to(autocast) if n in casts else x for n, x in enumerate(inputs)]
        results = torch.ops.attnc.forward.default(text, inputs, integers, reals, seed)
        return {name: results[n] for n, name in enumerate(outputs)}

    eager = EagerCall(plan_for(*facts), only, learns, autocast)
    if likeness is not None:
        source_named(key).eager_calls[likeness] = eager
    return eager.run(arguments)


# The compiler runs these two as they are, and keeps their results.


@torch.compiler.assume_constant_result
def _describe(spec: Spec, options: Pairs, schedule: Pairs, is_in_graph: bool) -> tuple[str, str, Pairs]:
    """Numbers that a call may set stay out of the settings, so that a new value needs no new plan."""
    source = keep(source_of(spec)) if is_in_graph else source_of(spec)
    given = {name: plain_number(value) for name, value in options if value is not None}
    check_options(source.variant, given)
    numeric = numeric_options(source.variant, given)
    numbers = {name: x for name, x in given.items() if name in numeric and type(x) in (int, float)}
    fixed = {name: x for name, x in given.items() if name not in numbers}
    pinned = {name: plain_number(value) for name, value in schedule}
    return source.key, json.dumps([fixed, pinned]), tuple(numbers.items())


@torch.compiler.assume_constant_result
def _constant_plan(*facts: Any) -> tuple[str, tuple[str, ...], tuple[int, ...], bool, bool]:
    plan = plan_for(*facts)
    return plan.text, tuple(plan.outputs), tuple(plan.casts), plan.needs_seed, plan.reads_seed


def _number(name: str, given: Any) -> Any:
    value = plain_number(given)
    if isinstance(value, bool):
        raise TypeError(f"'{name}' is a switch, so it is given when the function is made")
    if not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"'{name}' is of type {type(value).__name__}, but it must be a tensor or a number")
    return value


def _refuse_transforms(inputs: list[Tensor]) -> None:
    """PyTorch would silently give an operator with no rule for tangents a derivative of zero."""
    # While PyTorch compiles, no tangent can be seen. It answers this error by running the call uncompiled.
    if forward_ad._current_level >= 0 and (torch.compiler.is_compiling() or any(map(has_tangent, inputs))):
        raise RuntimeError("attnc does not support forward-mode differentiation, such as torch.func.jvp")
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
        raise RuntimeError("attnc does not support the transforms of torch.func, such as vmap, grad and jvp")


def _autocast_type(device: str) -> torch.dtype | None:
    return (
        torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None
    )
