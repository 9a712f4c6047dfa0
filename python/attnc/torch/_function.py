"""Any spec as a function of PyTorch's tensors. `torch.compile` traces this file, up to the operator."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnc._core import check_options
from attnc._kernel import Option, Spec
from attnc.torch._operators import run_forward
from attnc.torch._plan import make_plan
from attnc.torch._tracing import plain_number
from attnc.torch._variants import key_of, variant_of

# The compiler runs these as they are, and keeps their results.


@torch.compiler.assume_constant_result
def _describe(
    spec: Spec, options: tuple[tuple[str, Any], ...], schedule: tuple[tuple[str, Any], ...]
) -> tuple[str, str]:
    key = key_of(spec)
    check_options(variant_of(key), dict(options))
    return key, json.dumps(
        [{name: plain_number(value) for name, value in options if value is not None}, dict(schedule)]
    )


@torch.compiler.assume_constant_result
def _plan(*facts: Any) -> tuple[str, tuple[str, ...], tuple[str, ...], bool]:
    return make_plan(*facts)


NO_SETTINGS = json.dumps([{}, {}])


def _is_watched(inputs: list[Tensor]) -> bool:
    """Whether anything needs to see the operator. If not, the dispatcher would only slow a short call."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or any(type(x) is not Tensor or x.is_meta for x in inputs)
    )


def _refuse_transforms(inputs: Iterable[Tensor]) -> None:
    """PyTorch would silently give an operator with no rule for tangents a derivative of zero."""
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError("attnc does not support the transforms of torch.func, such as vmap, grad and jvp")
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        raise RuntimeError("attnc does not support forward-mode differentiation")


def call(key: str, settings: str, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    integers: dict[str, int] = {}
    reals: dict[str, float] = {}
    for name, given in arguments.items():
        value = given if isinstance(given, Tensor) else plain_number(given)
        if isinstance(value, Tensor):
            tensors[name] = value
        elif isinstance(value, bool):
            raise TypeError(f"'{name}' is a switch, so it is given when the function is made")
        elif isinstance(value, (int, torch.SymInt)):
            integers[name] = value
        elif isinstance(value, (float, torch.SymFloat)):
            reals[name] = value
        elif value is not None:
            raise TypeError(
                f"'{name}' is of type {type(value).__name__}, but it must be a tensor or a number"
            )
    if not tensors:
        raise TypeError("a call needs the spec's inputs, as tensors with names")

    if not torch.compiler.is_compiling():
        _refuse_transforms(tensors.values())

    device = next(iter(tensors.values())).device.type
    autocast = (
        torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None
    )
    outlines = tuple([(name, x.dtype, x.dim()) for name, x in tensors.items()])
    learned = (
        tuple([name for name, x in tensors.items() if x.requires_grad]) if torch.is_grad_enabled() else ()
    )
    plan, outputs, casts, needs_seed = _plan(
        key, settings, outlines, learned, tuple(integers), tuple(reals), autocast
    )

    inputs = [x.to(autocast) if name in casts else x for name, x in tensors.items()]
    # It comes from the CPU's generator on any device, so that reading it waits for nothing.
    seed = torch.randint(2**53 - 1, (), device="cpu") if needs_seed else None
    forward = torch.ops.attnc.forward.default if learned or _is_watched(inputs) else run_forward
    results = forward(plan, inputs, list(integers.values()), list(reals.values()), seed)
    return {name: results[n] for n, name in enumerate(outputs)}


class Function:
    """What `function` gives. Its arguments are the inputs, and numeric options for this call alone."""

    def __init__(self, key: str, settings: str) -> None:
        self.key, self.settings = key, settings

    def __call__(self, /, **arguments: Tensor | float | None) -> dict[str, Tensor]:
        return call(self.key, self.settings, arguments)


def function(
    spec: Spec, /, *, schedule: Mapping[str, Option] | None = None, **options: Option | None
) -> Function:
    """A spec with these options, as a function with autograd that gives its outputs by name.

    With `dropout` and no `seed`, each call draws one from PyTorch's generator.
    """
    return Function(*_describe(spec, tuple(options.items()), tuple((schedule or {}).items())))
