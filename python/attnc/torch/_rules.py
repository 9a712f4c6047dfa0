"""The operations of PyTorch that can be traced: their arguments, and the types of their results.

`_arithmetic` says what each computes. A rule's first argument is the traced value, as a method's would be.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from attnc.torch._tracing import Value, plain_number, refuse

Rule = Callable[..., Value]
# Exponents that are compiled in, since they have exact and quick forms.
_SIMPLE_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4)
# Those operations whose integers are compiled in.
_FIXED = ("mul", "floor_divide", "trunc_divide", "remainder", "fmod", "and", "or", "xor", "lshift", "rshift")


def _category(dtype: torch.dtype) -> int:
    return 0 if dtype == torch.bool else 2 if dtype.is_floating_point else 1


def _common_type(a: Value, b: Value) -> torch.dtype:
    """One of Python's numbers decides only if it is of a higher category than the tensor."""
    if a.is_number == b.is_number:
        return torch.promote_types(a.dtype, b.dtype)
    number, tensor = (a, b) if a.is_number else (b, a)
    return number.dtype if _category(number.dtype) > _category(tensor.dtype) else tensor.dtype


def _real_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def _same_type(operation: str, x: Value, inplace: bool = False) -> Value:
    return x.trace.add(operation, x.dtype, x)


def _real(operation: str, x: Value, inplace: bool = False) -> Value:
    return x.trace.add(operation, _real_type(x.dtype), x)


def _binary(operation: str, x: Value, other: Any) -> Value:
    y = x.trace.value(other, operation in _FIXED)
    dtype = _common_type(x, y)
    if dtype.is_floating_point and operation in ("and", "or", "xor", "lshift", "rshift"):
        refuse("&, |, ^, << and >> take only conditions and integers")
    if dtype == torch.bool and operation not in ("add", "mul", "minimum", "maximum", "and", "or", "xor"):
        dtype = torch.int64
    return x.trace.add(operation, dtype, x, y)


def _sum(operation: str, x: Value, other: Any, alpha: Any = 1) -> Value:
    if alpha == 1:
        return _binary(operation, x, other)
    y = x.trace.value(other)
    return _binary(operation, x, _binary("mul", _to(y, _common_type(x, y)), alpha))


def _divide(x: Value, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        return _binary(f"{rounding_mode}_divide", x, other)
    y = x.trace.value(other)
    return x.trace.add("div", _real_type(_common_type(x, y)), x, y)


def _power(x: Value, exponent: Any) -> Value:
    exponent = plain_number(exponent)
    if isinstance(exponent, (int, float)) and (isinstance(exponent, int) or exponent in _SIMPLE_EXPONENTS):
        exponent = x.trace.constant(guard_scalar(exponent))
    return _binary("pow", x, exponent)


def _compare(operation: str, x: Value, other: Any) -> Value:
    y = x.trace.value(other)
    dtype = _common_type(x, y)
    return x.trace.add(operation, torch.int64 if dtype == torch.bool else dtype, x, y, gives=torch.bool)


def _logical(operation: str, x: Value, *other: Any) -> Value:
    return x.trace.add(operation, torch.bool, x, *[x.trace.value(y) for y in other])


def _invert(x: Value) -> Value:
    if x.dtype.is_floating_point:
        refuse("~ takes only a condition or an integer")
    return _same_type("invert", x)


def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    raised = x if min is None else _limit("maximum", x, min)
    return raised if max is None else _limit("minimum", raised, max)


def _limit(operation: str, x: Value, limit: Any) -> Value:
    """A limit that the type cannot hold does not wrap around."""
    y = x.trace.value(limit)
    dtype = _common_type(x, y)
    if dtype.is_floating_point or dtype == torch.int64:
        return x.trace.add(operation, dtype, x, y)
    return _to(x.trace.add(operation, torch.int64, x, y), dtype)


def _where(x: Value, condition: Any, other: Any) -> Value:
    y = x.trace.value(other)
    return x.trace.add("where", _common_type(x, y), x.trace.value(condition), x, y)


def _masked_fill(x: Value, mask: Any, value: Any) -> Value:
    return x.trace.add("where", x.dtype, x.trace.value(mask), x.trace.value(value), x)


def _softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return x.trace.add(
        "softplus", _real_type(x.dtype), x, x.trace.constant(beta), x.trace.constant(threshold)
    )


def _to(x: Value, *targets: Any, dtype: torch.dtype | None = None, **ignored: Any) -> Value:
    for target in targets:
        if isinstance(target, (Value, Tensor, torch.dtype)):
            dtype = target if isinstance(target, torch.dtype) else target.dtype
    return x if dtype is None or (dtype == x.dtype and not x.is_number) else x.trace.add("cast", dtype, x)


def _full_like(x: Value, fill_value: Any, dtype: torch.dtype | None = None, **ignored: Any) -> Value:
    dtype = x.dtype if dtype is None else dtype
    return _to(x.trace.value(bool(fill_value) if dtype == torch.bool else fill_value), dtype)


def _new_full(x: Value, size: Any, fill_value: Any, **options: Any) -> Value:
    return _full_like(x, fill_value, **options)


def _reflected(rule: Rule, is_fixed: bool, x: Value, other: Any) -> Value:
    return rule(x.trace.value(other, is_fixed), x)


# fmt: off
_REAL_FUNCTIONS = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "sqrt", "rsqrt", "sin", "cos", "erf",
    "sigmoid", "log_sigmoid", "silu", "reciprocal",
)
_CASTS = {
    "bool": torch.bool, "byte": torch.uint8, "char": torch.int8, "short": torch.int16, "int": torch.int32,
    "long": torch.int64, "half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32,
    "double": torch.float64,
}
_ALIASES = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div", "truediv": "div",
    "floordiv": "floor_divide", "mod": "remainder", "negative": "neg", "absolute": "abs", "fix": "trunc",
    "min": "minimum", "max": "maximum", "clip": "clamp", "type_as": "to", "expit": "sigmoid",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "bitwise_not": "invert",
    "bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift", "less": "lt", "less_equal": "le",
    "greater": "gt", "greater_equal": "ge", "not_equal": "ne",
}
# fmt: on
_RULES: dict[str, Rule] = {
    **{name: partial(_real, name) for name in _REAL_FUNCTIONS},
    **{name: partial(_same_type, name) for name in ("neg", "abs", "sign", "relu", "detach")},
    **{name: partial(_same_type, name) for name in ("floor", "ceil", "round", "trunc")},
    **{name: partial(_binary, name) for name in (*_FIXED, "minimum", "maximum")},
    **{name: partial(_sum, name) for name in ("add", "sub")},
    **{name: partial(_compare, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"logical_{name}": partial(_logical, name) for name in ("and", "or", "xor")},
    **{name: partial(_to, dtype=dtype) for name, dtype in _CASTS.items()},
    "logical_not": partial(_logical, "invert"),
    "invert": _invert,
    "div": _divide,
    "pow": _power,
    "square": partial(_power, exponent=2),
    "softplus": _softplus,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "where": _where,
    "masked_fill": _masked_fill,
    "to": _to,
    "clone": lambda x: x,
    "full_like": _full_like,
    "ones_like": partial(_full_like, fill_value=1),
    "zeros_like": partial(_full_like, fill_value=0),
    "new_full": _new_full,
    "new_ones": partial(_new_full, fill_value=1),
    "new_zeros": partial(_new_full, fill_value=0),
}
_RULES |= {alias: _RULES[name] for alias, name in _ALIASES.items()}
_RULES |= {f"special_{name}": _RULES[name] for name in ("exp2", "expm1", "log1p", "erf", "expit")}
for _name in "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert":
    _RULES[f"__{_name}__"] = _RULES[_name]
for _name in (
    "add",
    "sub",
    "mul",
    "div",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _RULES[f"__{_name}__"] = _RULES[_name]
    _RULES[f"__r{_name}__"] = partial(
        _reflected, _RULES[_name], _name not in ("add", "sub", "div", "truediv")
    )


def rule_for(name: str) -> Rule:
    if name not in _RULES:
        refuse(f"'{name}' is not among the pointwise operations that it knows")
    return _RULES[name]
