"""PyTorch's tensors, for plain calls and for the operators of `attnc.torch`."""

from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from attnc import _kinds
from attnc._core import Exchange, Export, Kind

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
NESTED = "is a nested tensor, which attnc does not take; pad it, or give its values and offsets to 'varlen'"

# The types that mean nothing beyond their elements.
PLAIN = (torch.Tensor, torch.nn.Parameter)
# PyTorch has the table from version 2.10 on.
_TABLE = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
EXCHANGE = Exchange(_TABLE, PLAIN, torch.Tensor.is_neg, attrgetter("requires_grad")) if _TABLE else None


def dtype_name(name: str, dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise TypeError(f"'{name}' must have the type {', '.join(DTYPES)}, not {dtype}")
    return _NAMES[dtype]


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def current_stream(device: torch.device) -> int:
    """`torch.cuda.current_stream` gives the same handle, but takes as long as a whole short call."""
    return int(torch._C._cuda_getCurrentRawStream(device.index))


def _take(device: torch.device | None, tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor if device is None else _kinds.share(current_stream(device), tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("requires a gradient, which a plain kernel does not give; use attnc.torch.function")
    if has_tangent(tensor):
        raise ValueError("has a tangent, but attnc does not support forward-mode differentiation")
    if tensor.is_nested:
        raise ValueError(NESTED)
    # DLPack would drop a pending negation.
    return to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)


def mark_written(tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        return
    if tensor.is_neg():
        raise ValueError("a tensor with a pending negation cannot be written to; call resolve_neg() on it")
    torch.autograd.graph.increment_version(tensor)


@cache
def _kind(device: torch.device | None, is_checked: bool, may_have_tangents: bool) -> Kind:
    """On a GPU, PyTorch's allocator serves, since it knows of its streams and graphs."""

    def allocate(dtype: str, shape: list[int]) -> torch.Tensor:
        return torch.empty(shape, dtype=DTYPES[dtype], device=device)

    return Kind(
        Export.CAPSULE,
        to_dlpack if is_checked else partial(_take, device),
        torch._C._from_dlpack,
        allocate if device else None,
        mark_written,
        None if may_have_tangents else EXCHANGE,
        is_checked,
    )


def place_of(tensor: torch.Tensor, is_checked: bool = False) -> _kinds.Place:
    """With `is_checked`, the caller has seen to it that DLPack can carry all that its tensors mean."""
    may_have_tangents = forward_ad._current_level >= 0
    if tensor.is_cpu:
        return _kind(None, is_checked, may_have_tangents), torch.get_num_threads(), 0
    device = tensor.device
    if not tensor.is_cuda:
        raise ValueError(f"the tensors are on '{device}', but they must be on the CPU or a CUDA GPU")
    return _kind(device, is_checked, may_have_tangents), 0, current_stream(device)
