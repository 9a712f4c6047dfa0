"""attnc's kernels in this process, through bridge.cpp."""

import ctypes
import math
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from functools import cache

import torch
from build import BRIDGE, AttncError
from torch import Tensor

MAX_RANK = 8
DTYPE_NUMBERS = {
    torch.float32: 1,
    torch.float16: 3,
    torch.bfloat16: 4,
    torch.float8_e4m3fn: 5,
    torch.int32: 7,
}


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

    def form(self) -> tuple[list[int], torch.dtype]:
        dtype = next(dtype for dtype, number in DTYPE_NUMBERS.items() if number == self.dtype)
        return self.shape[: self.rank], dtype

    def view(self) -> Tensor:
        """The same memory, which must be the host's and row-major."""
        shape, dtype = self.form()
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self.data)
        return torch.frombuffer(memory, dtype=dtype).view(shape)


# Each function's result, then its arguments.
SIGNATURES: dict[str, list[type | None]] = {
    "bench_new": [c_void_p],
    "bench_delete": [None, c_void_p],
    "bench_add_option": [None, c_void_p, c_char_p, c_char_p],
    "bench_add_input": [c_char_p, c_void_p, c_char_p, POINTER(CTensor)],
    "bench_add_output": [c_char_p, c_void_p, c_char_p, POINTER(CTensor)],
    "bench_set_workspace": [None, c_void_p, c_void_p, c_size_t],
    "bench_compile": [c_char_p, c_void_p, c_char_p, c_char_p, c_char_p, c_int, c_char_p],
    "bench_workspace_size": [c_char_p, c_void_p, POINTER(c_size_t)],
    "bench_run": [c_char_p, c_void_p],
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
    """A compiled kernel, bound to its inputs. If any is learned, a run includes the backward pass."""

    def __init__(
        self,
        spec: str,
        options: Mapping[str, object],
        inputs: Mapping[str, Tensor],
        *,
        learned: Sequence[str],
        pins: str,
        target: str,
        threads: int,
    ) -> None:
        self._tensors = list(inputs.values())  # The bridge holds bare addresses.
        self._bridge = library()
        self._handle = self._bridge.bench_new()
        weakref.finalize(self, self._bridge.bench_delete, self._handle)
        for name, value in options.items():
            self._bridge.bench_add_option(self._handle, name.encode(), str(value).encode())
        for name, tensor in inputs.items():
            _check(self._bridge.bench_add_input(self._handle, name.encode(), CTensor.of(tensor)))
        settings = pins.encode(), target.encode(), threads
        _check(self._bridge.bench_compile(self._handle, spec.encode(), *settings, " ".join(learned).encode()))

    def run(self) -> None:
        _check(self._bridge.bench_run(self._handle))

    def outputs(self) -> dict[str, Tensor]:
        """Views of the last run's outputs on the host, which the next run frees."""
        return {name: tensor.view() for name, tensor in self._outputs().items()}

    def bind_memory(self) -> dict[str, Tensor]:
        """Gives later runs PyTorch's tensors as their outputs and workspace, and returns the outputs."""
        self.run()  # To learn their shapes.
        outputs = {}
        for name, tensor in self._outputs().items():
            shape, dtype = tensor.form()
            outputs[name] = torch.empty(shape, dtype=dtype)
            _check(self._bridge.bench_add_output(self._handle, name.encode(), CTensor.of(outputs[name])))
        workspace = torch.empty(self.workspace_size(), dtype=torch.uint8)
        self._bridge.bench_set_workspace(self._handle, workspace.data_ptr(), workspace.nbytes)
        self._tensors += [*outputs.values(), workspace]
        return outputs

    def workspace_size(self) -> int:
        size = c_size_t()
        _check(self._bridge.bench_workspace_size(self._handle, size))
        return size.value

    def _outputs(self) -> dict[str, CTensor]:
        outputs: dict[str, CTensor] = {}
        while name := self._bridge.bench_output(self._handle, len(outputs), tensor := CTensor()):
            outputs[name.decode()] = tensor
        return outputs
