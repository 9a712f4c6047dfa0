"""The steps of a `score_mod` or a `mask_mod`, as text that `_program` reads.

Each step is an operation and its operands' places. This is plain Python, which `torch.compile` can run.
"""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

BOOL, INT, REAL = "bool", "int", "real"


def plain_number(x: Any) -> Any:
    """NumPy's scalars as Python's. Anything else stays as it is."""
    return x.item() if type(x).__module__ == "numpy" and x.ndim == 0 else x


class Trace:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.steps: list[str] = []
        # The tensors and numbers that the functions capture. They are the kernel's run-time arguments.
        self.tensors: list[Tensor] = []
        self.numbers: list[int | float] = []

    def add(self, kind: str, step: str, *operands: "Value") -> "Value":
        self.steps.append(" ".join([step] + [str(operand.place) for operand in operands]))
        return Value(self, len(self.steps) - 1, kind)

    def constant(self, number: Any) -> "Value":
        kind = BOOL if isinstance(number, bool) else INT if isinstance(number, int) else REAL
        return self.add(kind, f"{kind}={int(number) if kind == BOOL else number}")

    def value(self, x: Any, fixed: bool = False) -> "Value":
        """With `fixed`, an integer is compiled in, as a divisor must be for tiles to be skipped."""
        if isinstance(x, Value):
            return x
        if isinstance(x, Part):
            refuse(
                f"a captured tensor has {x.tensor.dim()} axes, but it is used with {len(x.indices)} indices"
            )
        if isinstance(x, Tensor):
            if x.numel() != 1:
                refuse(
                    f"a captured tensor of shape {list(x.shape)} is used whole; index it down to one element"
                )
            element: Value = self.read(x if x.dim() == 0 else x.reshape(()), [])
            return element
        x = plain_number(x)
        if isinstance(x, bool):
            return self.constant(x)
        is_integer = isinstance(x, (int, torch.SymInt))
        if not is_integer and not isinstance(x, (float, torch.SymFloat)):
            refuse(f"a value of type {type(x).__name__} is neither a tensor nor a number")
        if (fixed and is_integer) or (not is_integer and not -3e38 < x < 3e38):
            return self.constant(guard_scalar(x))
        self.numbers.append(x)
        return self.add(
            INT if is_integer else REAL, f"{INT if is_integer else REAL}_param={len(self.numbers) - 1}"
        )

    def read(self, tensor: Tensor, indices: list[Any]) -> Any:
        if len(indices) > tensor.dim():
            refuse(f"a captured tensor has {tensor.dim()} axes, but it is given {len(indices)} indices")
        at = [self.value(index, fixed=True) for index in indices]
        if any(index.kind != INT for index in at):
            refuse("a captured tensor can be indexed only by integers")
        if len(at) < tensor.dim():
            return Part(self, tensor, at)
        places = [n for n, known in enumerate(self.tensors) if known is tensor]
        if not places:
            places = [len(self.tensors)]
            self.tensors.append(tensor)
        kind = BOOL if tensor.dtype == torch.bool else REAL if tensor.is_floating_point() else INT
        return self.add(kind, f"read={places[0]}", *at)


class Part:
    """A captured tensor with its first few indices given."""

    def __init__(self, trace: Trace, tensor: Tensor, indices: list["Value"]) -> None:
        self.trace, self.tensor, self.indices, self.dtype = trace, tensor, indices, tensor.dtype

    def __getitem__(self, more: list[Any]) -> Any:
        return self.trace.read(self.tensor, self.indices + more)


def refuse(reason: str) -> NoReturn:
    """A tensor's operators would swallow a TypeError."""
    raise ValueError(f"attnc cannot trace this: {reason}")


class Value:
    """One score, index or condition. Its methods are those of a tensor that can be traced."""

    def __init__(self, trace: Trace, place: int, kind: str) -> None:
        self.trace, self.place, self.kind = trace, place, kind
        self.dtype = torch.bool if kind == BOOL else torch.int64 if kind == INT else trace.dtype

    def _as(self, kind: str) -> "Value":
        if kind == self.kind:
            return self
        if kind == BOOL:
            return self != self.trace.constant(0)
        if kind == INT and self.kind == REAL:  # PyTorch rounds toward zero.
            return self.floor().where(self >= 0.0, self.ceil())._step(INT, "to_int")
        return self._step(kind, f"to_{kind}")

    def _number(self) -> "Value":
        return self._as(INT) if self.kind == BOOL else self

    def _step(self, kind: str, step: str, *others: "Value") -> "Value":
        return self.trace.add(kind, step, self, *others)

    def _arithmetic(self, step: str, other: Any, fixed: bool = False) -> "Value":
        a, b = self._number(), self.trace.value(other, fixed)._number()
        return a._step(INT if a.kind == INT and b.kind == INT else REAL, step, b)

    def _compare(self, step: str, other: Any) -> "Value":
        return self._number()._step(BOOL, step, self.trace.value(other)._number())

    def _logic(self, step: str, other: Any) -> "Value":
        b = self.trace.value(other)
        if self.kind != BOOL or b.kind != BOOL:
            refuse("&, | and ^ join only conditions, and & takes only the low bits of an integer")
        return self._step(BOOL, step, b)

    def _real(self, step: str) -> "Value":
        return self._as(REAL)._step(REAL, step)

    def _is_logic(self, other: Any) -> bool:
        return self.kind == BOOL and isinstance(other, Value) and other.kind == BOOL

    def add(self, other: Any, alpha: float = 1) -> "Value":
        if self._is_logic(other):
            return self.bitwise_or(other)
        return self._arithmetic("add", other if alpha == 1 else self.trace.value(other) * alpha)

    def sub(self, other: Any, alpha: float = 1) -> "Value":
        return self._arithmetic("sub", other if alpha == 1 else self.trace.value(other) * alpha)

    def mul(self, other: Any) -> "Value":
        return (
            self.bitwise_and(other) if self._is_logic(other) else self._arithmetic("mul", other, fixed=True)
        )

    def div(self, other: Any, rounding_mode: str | None = None) -> "Value":
        if rounding_mode == "floor":
            return self.floor_divide(other)
        if rounding_mode == "trunc":
            b = self.trace.value(other, fixed=True)
            return (self.abs() // b.abs()) * self.sign() * b.sign()
        return self._as(REAL)._arithmetic("truediv", other)

    def floor_divide(self, other: Any) -> "Value":
        return self._arithmetic("floordiv", other, fixed=True)

    def remainder(self, other: Any) -> "Value":
        a, b = self._number(), self.trace.value(other, fixed=True)._number()
        return a._arithmetic("mod", b) if a.kind == INT and b.kind == INT else a - (a // b) * b

    def pow(self, exponent: Any) -> "Value":
        if not isinstance(exponent, (Value, Tensor)) and exponent % 1 == 0 and abs(exponent) <= 16:
            result = self.trace.constant(1) if exponent == 0 else self
            for _ in range(abs(int(exponent)) - 1):
                result = result * self
            result = result._as(REAL) if isinstance(exponent, float) else result
            return result.reciprocal() if exponent < 0 else result
        e, zero, one = self.trace.value(exponent)._number(), self.trace.constant(0), self.trace.constant(1)
        # The logarithm is kept from 0, where its slope would spoil the gradients.
        size = (one.where(self == zero, self.abs()).log() * e).exp()
        sign = (one - e % 2 * 2).where(e == e.floor(), self.trace.constant(math.nan)).where(self < zero, one)
        of_zero = zero.where(e > zero, one.where(e == zero, self.trace.constant(math.inf)))
        result = of_zero.where(self == zero, size * sign)
        return result.round()._as(INT) if self.kind == INT and e.kind == INT else result

    def _exponent_of(self, base: Any) -> "Value":
        """An integer exponent is taken bit by bit, so that its powers are exact."""
        if isinstance(base, Tensor) or self.kind != INT:
            return self.trace.value(base).pow(self)
        square, one, count = guard_scalar(base), self.trace.constant(1), self.abs()
        result, reach = one, 1
        while reach < 64 and abs(square) <= (2**53 if isinstance(square, int) else 3e38):
            result = result * self.trace.constant(square).where(count // reach % 2 == one, one)
            square, reach = square * square, 2 * reach
        if result.kind == INT:
            return result
        return (
            result.reciprocal().where(self < 0, result).where(count < reach, self.trace.value(base).pow(self))
        )

    def round(self) -> "Value":
        """Ties go to the even neighbour."""
        up = (self + self.trace.constant(0.5)).floor()
        return (up - up % 2).where(up - self == self.trace.constant(0.5), up) if self.kind == REAL else self

    def neg(self) -> "Value":
        return self._number()._step(self._number().kind, "neg")

    def abs(self) -> "Value":
        return self._number()._step(self._number().kind, "abs")

    def sign(self) -> "Value":
        return ((self > 0) - (self < 0))._as(self._number().kind)

    def floor(self) -> "Value":
        return self._step(INT, "to_int")._as(REAL) if self.kind == REAL else self

    def ceil(self) -> "Value":
        return -(-self).floor()

    def minimum(self, other: Any) -> "Value":
        return self._arithmetic("minimum", other)

    def maximum(self, other: Any) -> "Value":
        return self._arithmetic("maximum", other)

    def clamp(self, min: Any = None, max: Any = None) -> "Value":
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def where(self, condition: Any, other: Any) -> "Value":
        a, b = self, self.trace.value(other)
        if a.kind != b.kind:
            a, b = a._number(), b._number()
        return self.trace.add(
            a.kind if a.kind == b.kind else REAL, "select", self.trace.value(condition)._as(BOOL), a, b
        )

    def masked_fill(self, mask: Any, value: Any) -> "Value":
        return self.trace.value(value).where(mask, self)

    def to(self, *targets: Any, dtype: torch.dtype | None = None, **ignored: Any) -> "Value":
        """Reals keep the kernel's precision."""
        for target in targets:
            if isinstance(target, (Value, Tensor, torch.dtype)):
                dtype = target if isinstance(target, torch.dtype) else target.dtype
        if dtype is None:
            return self
        return self._as(BOOL if dtype == torch.bool else REAL if dtype.is_floating_point else INT)

    def new_full(
        self, size: Any, fill_value: Any, dtype: torch.dtype | None = None, **ignored: Any
    ) -> "Value":
        if dtype == torch.bool:
            return self.trace.constant(bool(fill_value))
        return self.trace.value(fill_value).to(dtype or self.dtype)

    def exp(self) -> "Value":
        return self._real("exp")

    def log(self) -> "Value":
        return self._real("log")

    def tanh(self) -> "Value":
        return self._real("tanh")

    def sqrt(self) -> "Value":
        return self._real("sqrt")

    def sin(self) -> "Value":
        return self._real("sin")

    def cos(self) -> "Value":
        return self._real("cos")

    def sigmoid(self) -> "Value":
        return self._real("sigmoid")

    def exp2(self) -> "Value":
        return self._exponent_of(2.0)

    def log2(self) -> "Value":
        return self.log() / self.trace.constant(math.log(2))

    def log1p(self) -> "Value":
        return (self + self.trace.constant(1.0)).log()

    def reciprocal(self) -> "Value":
        return self.trace.constant(1.0) / self

    def rsqrt(self) -> "Value":
        return self.sqrt().reciprocal()

    def square(self) -> "Value":
        return self * self

    def relu(self, inplace: bool = False) -> "Value":
        return self.where(self > 0, self.trace.constant(0))

    def lt(self, other: Any) -> "Value":
        return self._compare("lt", other)

    def le(self, other: Any) -> "Value":
        return self._compare("le", other)

    def gt(self, other: Any) -> "Value":
        return self._compare("gt", other)

    def ge(self, other: Any) -> "Value":
        return self._compare("ge", other)

    def eq(self, other: Any) -> "Value":
        return self._compare("eq", other)

    def ne(self, other: Any) -> "Value":
        return self._compare("ne", other)

    def logical_and(self, other: Any) -> "Value":
        return self._as(BOOL) & self.trace.value(other)._as(BOOL)

    def logical_or(self, other: Any) -> "Value":
        return self._as(BOOL) | self.trace.value(other)._as(BOOL)

    def logical_not(self) -> "Value":
        return self._as(BOOL)._step(BOOL, "invert")

    def bitwise_and(self, other: Any) -> "Value":
        is_low_bits = self.kind == INT and isinstance(other, int) and other >= 0 and other & (other + 1) == 0
        return self % (other + 1) if is_low_bits else self._logic("and", other)

    def __lshift__(self, bits: Any) -> "Value":
        return self * (2**bits if isinstance(bits, int) else self.trace.value(bits)._exponent_of(2))

    def __rlshift__(self, other: Any) -> "Value":
        return self.trace.value(other, fixed=True) << self

    def __rshift__(self, bits: Any) -> "Value":
        return self // (2**bits if isinstance(bits, int) else self.trace.value(bits)._exponent_of(2))

    def softplus(self) -> "Value":
        return self.where(self > 20, self.exp().log1p())

    def silu(self, inplace: bool = False) -> "Value":
        return self * self.sigmoid()

    def clone(self) -> "Value":
        return self

    def bitwise_or(self, other: Any) -> "Value":
        return self._logic("or", other)

    def bitwise_xor(self, other: Any) -> "Value":
        return self.bitwise_or(other) & ~self.bitwise_and(other)

    def bitwise_not(self) -> "Value":
        return self.logical_not() if self.kind == BOOL else -self - 1

    def clamp_max(self, max: Any) -> "Value":
        return self.minimum(max)

    def new_ones(self, size: Any, **options: Any) -> "Value":
        return self.new_full(size, 1, **options)

    def new_zeros(self, size: Any, **options: Any) -> "Value":
        return self.new_full(size, 0, **options)

    def full_like(self, fill_value: Any, **options: Any) -> "Value":
        return self.new_full((), fill_value, **options)

    def ones_like(self, **options: Any) -> "Value":
        return self.new_full((), 1, **options)

    def zeros_like(self, **options: Any) -> "Value":
        return self.new_full((), 0, **options)

    def double(self) -> "Value":
        return self._as(REAL)

    def long(self) -> "Value":
        return self._as(INT)

    def _truth(self) -> "Value":
        return self._as(BOOL)

    def __rsub__(self, other: Any) -> "Value":
        return self.trace.value(other) - self

    def __rtruediv__(self, other: Any) -> "Value":
        return self.trace.value(other) / self

    def __rfloordiv__(self, other: Any) -> "Value":
        return self.trace.value(other) // self

    def __rmod__(self, other: Any) -> "Value":
        return self.trace.value(other) % self

    def __rpow__(self, other: Any) -> "Value":
        return self._exponent_of(other)

    __add__ = __radd__ = add
    __sub__ = subtract = sub
    __mul__ = __rmul__ = multiply = mul
    __rdiv__ = __rtruediv__
    __truediv__ = __div__ = true_divide = divide = div
    __floordiv__ = floor_divide
    __mod__ = remainder
    __pow__ = pow
    __neg__ = negative = neg
    __abs__ = abs
    __lt__, __le__, __gt__, __ge__ = lt, le, gt, ge
    __eq__, __ne__ = eq, ne  # type: ignore[assignment]
    __and__ = __rand__ = bitwise_and
    __or__ = __ror__ = bitwise_or
    __xor__ = __rxor__ = bitwise_xor
    __invert__ = bitwise_not
    min, max, clamp_min, clip, type_as = minimum, maximum, maximum, clamp, to
    # These come last, since they hide the types of the same names.
    float, int, bool = double, long, _truth
