"""Tensors that only stand for traced values, and the mode that records what a user's function does."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnc.torch._rules import rule_for
from attnc.torch._tracing import Part, Trace, Value, refuse

# What a stand-in can answer for itself, such as its `dtype`.
_QUERIES = ("__get__", "dim", "size", "is_floating_point", "__repr__", "__hash__")
_AUGMENTED = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_IN_PLACE = tuple(f"__i{name}__" for name in _AUGMENTED)


class StandIns(TorchFunctionMode):
    """They are real tensors, since `torch.compile` cannot compare another object with a symbolic size."""

    def __init__(self, trace: Trace, device: torch.device) -> None:
        super().__init__()
        self.trace, self.device = trace, device
        self.tensors: list[Tensor] = []
        self.values: list[Value | Part] = []

    def tensor_for(self, value: Value | Part) -> Tensor:
        self.tensors.append(torch.empty((), dtype=value.dtype, device=self.device))
        self.values.append(value)
        return self.tensors[-1]

    def meaning_of(self, x: Any) -> Any:
        """Anything but a stand-in means itself."""
        if isinstance(x, Tensor):
            for n in reversed(range(len(self.tensors))):
                if self.tensors[n] is x:
                    return self.values[n]
        return x

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        flat = [args[0], *args[1]] if name == "__getitem__" and isinstance(args[1], tuple) else list(args)
        operands = [self.meaning_of(x) for x in flat]
        options = {key: self.meaning_of(x) for key, x in kwargs.items()}
        if name in _QUERIES or not any(
            isinstance(x, (Value, Part)) for x in operands + list(options.values())
        ):
            return func(*args, **kwargs)
        if name not in _IN_PLACE and (name.endswith("__") or not name.endswith("_")):
            return self.tensor_for(self._apply(name, func is torch.where, operands, options))
        if not isinstance(operands[0], Value):
            refuse(f"'{name}' changes a captured tensor in place")
        result = self._apply("__" + name[3:] if name in _IN_PLACE else name[:-1], False, operands, options)
        # As in PyTorch, the target keeps its type, unless that would lose a fraction.
        is_real = result.dtype.is_floating_point
        keeps_type = is_real == operands[0].dtype.is_floating_point and operands[0].dtype != torch.bool
        self.values.append(rule_for("to")(result, operands[0].dtype) if keeps_type else result)
        self.tensors.append(args[0])
        return args[0]

    def _apply(self, name: str, is_where: bool, operands: list[Any], options: dict[str, Any]) -> Any:
        if name == "__getitem__" and isinstance(operands[0], Part):
            return operands[0][operands[1:]]
        if name == "__getitem__" and isinstance(operands[0], Tensor):
            return self.trace.read(operands[0], operands[1:])
        if name == "__bool__":
            refuse(
                "a traced value has no truth yet; use torch.where, &, | and ~ in place of if, and, or and not"
            )
        if name in ("__index__", "__int__", "__float__", "item", "tolist", "__array__"):
            refuse(
                "a traced value is not a Python number; use torch's functions, and index only tensors with it"
            )
        rule = rule_for(name)
        for first in "condition" if is_where else "input", "input":
            if len(operands) < (2 if is_where else 1) and first in options:
                operands.append(options.pop(first))
        if is_where:  # As a method, it takes the condition second.
            operands = [operands[1], operands[0], *operands[2:]]
        return rule(self.trace.value(operands[0]), *operands[1:], **options)
