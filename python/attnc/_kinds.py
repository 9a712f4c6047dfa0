"""How each library's tensors reach a kernel and come back."""

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from attnc._core import Export, Kind

# The conversions, the library's thread count or 0, and the CUDA stream on which its tensors are ready.
Place = tuple[Kind, int, int]
# DLPack's numbers for memory on a CUDA GPU, and for managed memory.
_GPU_MEMORY = (2, 13)


def place_of(arguments: Mapping[str, Any], stream: int | None = None) -> Place:
    """The first tensor decides."""
    for value in arguments.values():
        if (find := _finder(type(value))) is not None:  # type: ignore[arg-type]
            return find(value, stream)
    return _NUMPY


def share(stream: int, tensor: Any) -> Any:
    """Has a library make a tensor on a GPU ready for a stream. Anything else stays as it is."""
    if not hasattr(tensor, "__dlpack_device__") or tensor.__dlpack_device__()[0] not in _GPU_MEMORY:
        return tensor
    stream = stream or 1  # DLPack's number for the default stream.
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The library is older than DLPack 1.0.
        return tensor.__dlpack__(stream=stream)


def mark_written(tensor: Any) -> None:
    """Autograd must hear of a write to one of its tensors, whatever the call's other tensors are."""
    if _is_of(type(tensor), "torch", "Tensor"):
        importlib.import_module("attnc._torch_kind").mark_written(tensor)


_NUMPY: Place = Kind(Export.NUMPY, mark_written=mark_written), 0, 0


def _is_of(kind: type, library: str, name: str) -> bool:
    """Whether a type derives from a library's, without importing that library."""
    return library in sys.modules and issubclass(kind, getattr(sys.modules[library], name))


@cache
def _finder(kind: type) -> Callable[[Any, int | None], Place] | None:
    if not hasattr(kind, "__dlpack__") or _is_of(kind, "numpy", "generic"):
        return None
    if _is_of(kind, "torch", "Tensor"):
        from attnc import _torch_kind

        return lambda tensor, _: _torch_kind.place_of(tensor)
    if _is_of(kind, "numpy", "ndarray"):
        return lambda *_: _NUMPY
    return _by_array_api


def _by_array_api(tensor: Any, stream: int | None) -> Place:
    if hasattr(tensor, "__array_namespace__"):
        library = tensor.__array_namespace__()
    else:
        library = sys.modules.get(type(tensor).__module__.partition(".")[0])
    if not hasattr(library, "from_dlpack"):
        library = importlib.import_module("numpy")
    take = partial(share, stream or 0)
    return Kind(Export.DLPACK, take, library.from_dlpack, mark_written=mark_written), 0, stream or 0
