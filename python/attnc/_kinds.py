"""How each library's tensors reach a kernel and come back."""

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from attnc._core import Export, Kind

# The conversions, the library's thread count or 0, and its current CUDA stream.
Place = tuple[Kind, int, int]

_NUMPY: Place = Kind(Export.NUMPY), 0, 0


def place_of(arguments: Mapping[str, Any]) -> Place:
    """The first tensor decides."""
    for value in arguments.values():
        if (find := _finder(type(value))) is not None:  # type: ignore[arg-type]
            return find(value)
    return _NUMPY


@cache
def _finder(kind: type) -> Callable[[Any], Place] | None:
    if not hasattr(kind, "__dlpack__"):
        return None
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
        from attnc import _torch_kind

        return _torch_kind.place_of
    if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
        return lambda _: _NUMPY
    return _by_array_api


def _by_array_api(tensor: Any) -> Place:
    if hasattr(tensor, "__array_namespace__"):
        library = tensor.__array_namespace__()
    else:
        library = sys.modules.get(type(tensor).__module__.partition(".")[0])
    if not hasattr(library, "from_dlpack"):
        library = importlib.import_module("numpy")
    return Kind(Export.DLPACK, give=library.from_dlpack), 0, 0
