"""PyTorch's tensors, for plain calls and for the operators of `attnc.torch`."""

from functools import cache
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from attnc._core import Export, Kind

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "fp8": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def dtype_name(name: str, dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise TypeError(f"'{name}' must have the type {', '.join(DTYPES)}, not {dtype}")
    return _NAMES[dtype]


def _take(name: str, tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"'{name}' requires a gradient, which a plain kernel does not give; use attnc.torch.function"
        )
    if tensor.dtype not in _NAMES:
        dtype_name(name, tensor.dtype)
    # DLPack would drop a pending negation.
    return to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)


_ON_CPU = Kind(Export.CAPSULE, _take, torch.from_dlpack)


@cache
def _on_gpu(device: torch.device) -> Kind:
    """PyTorch's allocator knows of its streams and graphs."""
    return Kind(
        Export.CAPSULE,
        _take,
        torch.from_dlpack,
        lambda dtype, shape: torch.empty(shape, dtype=DTYPES[dtype], device=device),
    )


def place_of(tensor: torch.Tensor) -> tuple[Kind, int, int]:
    if tensor.is_cpu:
        return _ON_CPU, torch.get_num_threads(), 0
    if not tensor.is_cuda:
        raise ValueError(f"the tensors are on '{tensor.device}', but they must be on the CPU or a CUDA GPU")
    return _on_gpu(tensor.device), 0, torch.cuda.current_stream(tensor.device).cuda_stream
