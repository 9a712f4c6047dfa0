"""attnc's kernels in this process, through bridge.cpp."""

import ctypes
import math
import weakref
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from functools import cache

import torch
from build import BRIDGE, AttncError
from torch import Tensor

MAX_RANK = 8
DTYPE_NUMBERS = {torch.float32: 1, torch.float16: 3, torch.bfloat16: 4, torch.int32: 7}


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )

    @staticmethod
    def of(tensor: Tensor) -> "CTensor":
        shape, strides = tuple(tensor.shape), tensor.stride()
        return CTensor(tensor.data_ptr(), DTYPE_NUMBERS[tensor.dtype], tensor.dim(), shape, strides)

    def view(self) -> Tensor:
        """The same memory, which must be row-major."""
        dtype = next(dtype for dtype, number in DTYPE_NUMBERS.items() if number == self.dtype)
        shape = self.shape[: self.rank]
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self.data)
        return torch.frombuffer(memory, dtype=dtype).view(shape)


# Each function's result, then its arguments.
SIGNATURES: dict[str, list[type | None]] = {
    "bench_new": [c_void_p],
    "bench_delete": [None, c_void_p],
    "bench_add_option": [None, c_void_p, c_char_p, c_char_p],
    "bench_add_input": [c_char_p, c_void_p, c_char_p, POINTER(CTensor)],
    "bench_compile": [c_char_p, c_void_p, c_char_p, c_char_p, c_char_p, c_int],
    "bench_workspace_size": [c_char_p, c_void_p, POINTER(c_size_t)],
    "bench_run": [c_char_p, c_void_p],
    "bench_reuse_outputs": [None, c_void_p],
    "bench_output": [c_char_p, c_void_p, c_int, POINTER(CTensor)],
    "bench_multiply_add": [c_int64, c_int, c_int64],
    "bench_dot_bf16": [c_int64, c_int, c_int64],
    "bench_read": [None, c_int, c_void_p, c_int64, c_int, c_int],
}


@cache
def library() -> ctypes.CDLL:
    """PyTorch is loaded by now, so the bridge shares its OpenMP runtime and threads."""
    bridge = ctypes.CDLL(str(BRIDGE))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(bridge, name)
        function.restype, function.argtypes = result, arguments
    return bridge


def _check(message: bytes | None) -> None:
    if message is not None:
        raise AttncError(message.decode())


class Kernel:
    """A compiled kernel, bound to its inputs."""

    def __init__(
        self,
        spec: str,
        options: Mapping[str, object],
        inputs: Mapping[str, Tensor],
        *,
        pins: str,
        target: str,
        threads: int,
    ) -> None:
        self._inputs = inputs  # The bridge holds bare addresses.
        self._bridge = library()
        self._handle = self._bridge.bench_new()
        weakref.finalize(self, self._bridge.bench_delete, self._handle)
        for name, value in options.items():
            self._bridge.bench_add_option(self._handle, name.encode(), str(value).encode())
        for name, tensor in inputs.items():
            _check(self._bridge.bench_add_input(self._handle, name.encode(), CTensor.of(tensor)))
        _check(
            self._bridge.bench_compile(self._handle, spec.encode(), pins.encode(), target.encode(), threads)
        )

    def run(self) -> None:
        _check(self._bridge.bench_run(self._handle))

    def outputs(self) -> dict[str, Tensor]:
        """Views of the last run's outputs, which the next run frees unless they are reused."""
        views: dict[str, Tensor] = {}
        tensor = CTensor()
        while name := self._bridge.bench_output(self._handle, len(views), tensor):
            views[name.decode()] = tensor.view()
        return views

    def reuse_outputs(self) -> None:
        self._bridge.bench_reuse_outputs(self._handle)

    def workspace_size(self) -> int:
        size = c_size_t()
        _check(self._bridge.bench_workspace_size(self._handle, size))
        return size.value
