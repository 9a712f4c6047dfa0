"""The steps of a `score_mod` or a `mask_mod`, as text that `_program` reads.

A step is an operation, the type in which PyTorch computes it, and its operands' places. This is plain Python,
which `torch.compile` can run.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

TYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


def plain_number(x: Any) -> Any:
    """NumPy's scalars as Python's. Anything else stays as it is."""
    return x.item() if type(x).__module__ == "numpy" and x.ndim == 0 else x


def refuse(reason: str) -> NoReturn:
    """A tensor's operators would swallow a TypeError."""
    raise ValueError(f"attnc cannot trace this: {reason}")


class Value:
    """One score, index or condition. `is_number` marks one of Python's, which has no type of its own."""

    def __init__(self, trace: "Trace", place: int, dtype: torch.dtype, is_number: bool) -> None:
        self.trace, self.place, self.dtype, self.is_number = trace, place, dtype, is_number


class Part:
    """A captured tensor with its first few indices given."""

    def __init__(self, trace: "Trace", tensor: Tensor, indices: list[Value]) -> None:
        self.trace, self.tensor, self.indices, self.dtype = trace, tensor, indices, tensor.dtype

    def __getitem__(self, more: list[Any]) -> Any:
        return self.trace.read(self.tensor, self.indices + more)


class Trace:
    def __init__(self) -> None:
        self.steps: list[str] = []
        # The tensors and numbers that the functions capture. They are the kernel's run-time arguments.
        self.tensors: list[Tensor] = []
        self.numbers: list[int | float] = []

    def add(
        self,
        operation: str,
        dtype: torch.dtype,
        *operands: Value,
        gives: torch.dtype | None = None,
        is_number: bool = False,
    ) -> Value:
        if dtype not in TYPE_NAMES:
            refuse(f"it has no arithmetic of the type {dtype}")
        self.steps.append(" ".join([operation, TYPE_NAMES[dtype]] + [str(x.place) for x in operands]))
        return Value(self, len(self.steps) - 1, dtype if gives is None else gives, is_number)

    def value(self, x: Any, fixed: bool = False) -> Value:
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
        if not isinstance(x, (int, float, torch.SymInt, torch.SymFloat)):
            refuse(f"a value of type {type(x).__name__} is neither a tensor nor a number")
        is_real = isinstance(x, (float, torch.SymFloat))
        if isinstance(x, bool) or (not -3e38 < x < 3e38 if is_real else fixed):
            return self.constant(guard_scalar(x))
        self.numbers.append(x)
        return self._number(f"number={len(self.numbers) - 1}", torch.float64 if is_real else torch.int64)

    def constant(self, x: bool | int | float) -> Value:
        if isinstance(x, float):
            return self._number(f"constant={x}", torch.float64)
        if abs(x) > 2**53:
            refuse(f"the integer {x} is beyond 2**53, the largest that a kernel takes")
        return self._number(f"constant={int(x)}", torch.bool if isinstance(x, bool) else torch.int64)

    def read(self, tensor: Tensor, indices: list[Any]) -> Any:
        if len(indices) > tensor.dim():
            refuse(f"a captured tensor has {tensor.dim()} axes, but it is given {len(indices)} indices")
        at = [self.value(index, fixed=True) for index in indices]
        if any(index.dtype == torch.bool or index.dtype.is_floating_point for index in at):
            refuse("a captured tensor can be indexed only by integers")
        if len(at) < tensor.dim():
            return Part(self, tensor, at)
        places = [n for n, known in enumerate(self.tensors) if known is tensor]
        if not places:
            places = [len(self.tensors)]
            self.tensors.append(tensor)
        return self.add(f"read={places[0]}", tensor.dtype, *at)

    def _number(self, operation: str, dtype: torch.dtype) -> Value:
        gives = torch.get_default_dtype() if dtype == torch.float64 else dtype
        return self.add(operation, dtype, gives=gives, is_number=True)
