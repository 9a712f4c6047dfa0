"""What each traced operation computes, in the language, with the rounding and wrapping of PyTorch's types."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from attnc import dsl
from attnc.dsl import Expr

_BITS = {"u8": 8, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


@dataclass(frozen=True)
class Term:
    expr: Expr
    dtype: str
    # An integer's size is at most this, so a type that holds as much needs no wrapping, which hides bounds.
    reach: float = math.inf
    # One of Python's numbers has no type of its own. Its value is known if it is compiled in.
    is_number: bool = False
    value: float | None = None


def is_real(dtype: str) -> bool:
    return dtype != "bool" and dtype not in _BITS


def reach_of(dtype: str) -> float:
    return 2.0 ** (_BITS.get(dtype, 1) - (dtype != "u8"))


class Arithmetic:
    """Operations in a kernel whose reals have the type `real`."""

    def __init__(self, real: str) -> None:
        self._real = real

    def apply(self, operation: str, dtype: str, operands: Sequence[Term]) -> Term:
        if operation == "where":
            condition, yes, no = self.cast(operands[0], "bool"), *(self.cast(x, dtype) for x in operands[1:])
            return Term(dsl.select(condition.expr, yes.expr, no.expr), dtype, max(yes.reach, no.reach))
        if operation == "cast":
            return self.cast(operands[0], dtype)
        if operation in _COMPARISONS:
            a, b = (self.cast(x, dtype).expr for x in operands)
            return Term(getattr(operator, operation)(a, b), "bool")
        if dtype == "bool":
            return Term(_ON_CONDITIONS[operation](*(self.cast(x, dtype).expr for x in operands)), dtype)
        if is_real(dtype):
            # A number keeps 32 bits beside a tensor of 16.
            reals = [self.cast(x, "f32" if x.is_number and dtype != "f64" else dtype).expr for x in operands]
            if operation == "pow":
                return self._rounded(_real_power(reals[0], reals[1], operands[1].value), dtype)
            return self._rounded(_ON_REALS[operation](*reals), dtype)
        return _on_integers(operation, dtype, [self.cast(x, dtype) for x in operands])

    def cast(self, x: Term, dtype: str) -> Term:
        if x.dtype == dtype:
            return x
        if dtype == "bool":
            return Term(x.expr != 0, dtype)
        if is_real(dtype):
            return replace(self._rounded(dsl.to_real(x.expr), dtype), value=x.value)
        if x.dtype == "bool":
            return Term(dsl.to_int(x.expr), dtype, 1)
        if is_real(x.dtype):
            # A real that a wide type cannot hold has no defined result.
            whole = dsl.select(x.expr < 0, -dsl.to_int(-x.expr), dsl.to_int(x.expr))
            return (
                _wrapped(whole, dtype, math.inf) if _BITS[dtype] < 32 else Term(whole, dtype, reach_of(dtype))
            )
        if x.value is not None:
            low = 0 if dtype == "u8" else -int(reach_of(dtype))
            value = (int(x.value) - low) % 2 ** _BITS[dtype] + low
            return Term(Expr(value), dtype, abs(value), value=value)
        if _BITS[dtype] > _BITS[x.dtype] or (x.is_number and dtype == "i32"):
            return Term(x.expr, dtype, x.reach)
        return _wrapped(x.expr, dtype, x.reach)

    def _rounded(self, x: Expr, dtype: str) -> Term:
        return Term(x if dtype in ("f64", self._real) else dsl.round_to(dtype, x), dtype)


def _wrapped(x: Expr, dtype: str, reach: float) -> Term:
    half = 2 ** (_BITS[dtype] - 1)
    if dtype == "i64" or (dtype != "u8" and reach < half):
        return Term(x, dtype, reach)
    return Term(x % 256 if dtype == "u8" else (x + half) % (2 * half) - half, dtype, reach_of(dtype))


def _on_integers(operation: str, dtype: str, operands: list[Term]) -> Term:
    a, b = operands[0], operands[-1]
    known = None if b.value is None else int(b.value)
    # As products, quotients and remainders, these keep the bounds by which tiles are skipped.
    if known is not None and operation == "and" and known >= 0 and known & (known + 1) == 0:
        return Term(a.expr % (known + 1), dtype, known)
    if known is not None and operation == "rshift" and 0 <= known <= 52:
        return Term(a.expr // 2**known, dtype, a.reach)
    if known is not None and operation == "lshift" and 0 <= known <= 52 and a.reach * 2**known < 2**53:
        return _wrapped(a.expr * 2**known, dtype, a.reach * 2**known)
    if known is not None and operation == "pow" and 0 <= known < 64:
        return _wrapped(dsl.pow(a.expr, known), dtype, math.inf)

    result = _ON_INTEGERS[operation](*(x.expr for x in operands))
    match operation:
        case "add" | "sub":
            return _wrapped(result, dtype, a.reach + b.reach)
        case "mul":
            return _wrapped(result, dtype, a.reach * b.reach)
        case "neg" | "abs" | "invert":
            return _wrapped(result, dtype, a.reach + 1)
        case "pow" | "lshift":
            return _wrapped(result, dtype, math.inf)
    return Term(result, dtype, min(2 * max(a.reach, b.reach), reach_of(dtype)))


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring, which stops at the exponent's highest bit. A negative power is cut to an integer."""
    count, result = abs(exponent), Expr(1)
    square = base
    for bit in range(6):
        result = result * dsl.select(count // 2**bit % 2 == 1, square, 1)
        needed = dsl.select(count >= 2 ** (bit + 1), square, 1)
        square = needed * needed
    return dsl.select((exponent < 0) & (abs(base) != 1), 0, result)


def _real_power(base: Expr, exponent: Expr, known: float | None) -> Expr:
    if known is None or known not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
        return dsl.pow(base, exponent)
    size = dsl.sqrt(base) if abs(known) == 0.5 else math.prod([base] * int(abs(known)), start=Expr(1.0))
    return 1.0 / size if known < 0 else size


def _logarithm(base: float, x: Expr) -> Expr:
    """The nearest whole power is taken out first, so that a power's own logarithm is exact."""
    most = int(math.log(1e38, base))
    whole = dsl.to_real(dsl.clamp(dsl.to_int(dsl.log(x) / math.log(base) + 0.5), -most, most))
    return whole + dsl.log(x / dsl.pow(base, whole)) / math.log(base)


def _floor(x: Expr) -> Expr:
    return dsl.select(abs(x) < 2.0**52, dsl.to_real(dsl.to_int(x)), dsl.stop_gradient(x))


def _trunc(x: Expr) -> Expr:
    return dsl.select(x < 0, -_floor(-x), _floor(x))


def _round(x: Expr) -> Expr:
    """Ties go to the even neighbour."""
    down = _floor(x)
    goes_up = (x - down > 0.5) | ((x - down == 0.5) & (dsl.to_int(x) % 2 == 1))
    return down + dsl.to_real(goes_up)


def _sign(x: Expr) -> Expr:
    return dsl.to_int(x > 0) - dsl.to_int(x < 0)


def _trunc_divide(a: Expr, b: Expr) -> Expr:
    return abs(a) // abs(b) * _sign(a) * _sign(b)


def _same(x: Expr) -> Expr:
    return x


_Table = dict[str, Callable[..., Expr]]
_ON_BITS: _Table = {name: getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "invert")}
_ON_NUMBERS: _Table = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "minimum": dsl.minimum,
    "maximum": dsl.maximum,
    "relu": lambda x: dsl.select(x > 0, x, 0),
    "detach": dsl.stop_gradient,
}
_ON_CONDITIONS: _Table = {
    **_ON_BITS,
    **dict.fromkeys(["add", "maximum"], operator.or_),
    **dict.fromkeys(["mul", "minimum"], operator.and_),
    **dict.fromkeys(["sign", "abs", "relu", "detach", "floor", "ceil", "round", "trunc"], _same),
}
_ON_INTEGERS: _Table = {
    **_ON_BITS,
    **_ON_NUMBERS,
    **dict.fromkeys(["floor", "ceil", "round", "trunc"], _same),
    "sign": _sign,
    "floor_divide": operator.floordiv,
    "trunc_divide": _trunc_divide,
    "remainder": operator.mod,
    "fmod": lambda a, b: a - _trunc_divide(a, b) * b,
    "pow": _integer_power,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
}
_ON_REALS: _Table = {
    **_ON_NUMBERS,
    **{name: getattr(dsl, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "erf")},
    **{name: getattr(dsl, name) for name in ("tanh", "sigmoid", "log_sigmoid")},
    "sign": lambda x: dsl.to_real(_sign(x)),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "round": _round,
    "trunc": _trunc,
    "div": operator.truediv,
    "floor_divide": lambda a, b: _floor(a / b),
    "trunc_divide": lambda a, b: _trunc(a / b),
    "remainder": lambda a, b: a - _floor(a / b) * b,
    "fmod": lambda a, b: a - _trunc(a / b) * b,
    "reciprocal": lambda x: 1.0 / x,
    "rsqrt": lambda x: 1.0 / dsl.sqrt(x),
    "exp2": lambda x: dsl.pow(2.0, x),
    "log2": lambda x: _logarithm(2.0, x),
    "log10": lambda x: _logarithm(10.0, x),
    "silu": lambda x: x * dsl.sigmoid(x),
    "softplus": lambda x, beta, threshold: dsl.select(x * beta > threshold, x, dsl.softplus(x * beta) / beta),
}
