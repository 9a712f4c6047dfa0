"""A compiler for attention kernels.

    kernel = attnc.compile("sdpa", causal=True)
    out = kernel(q=q, k=k, v=v)["out"]

`attnc.dsl` is the language for new variants. `attnc.torch` has autograd and the drop-ins for PyTorch,
and `attnc.flash_attn` has those for FlashAttention.
"""

import importlib
from typing import Any

from attnc import _import_hook, dsl
from attnc._core import Variant, __version__, cache_info, clear_cache, specs
from attnc._kernel import Kernel, compile, load

__all__ = ["Kernel", "Variant", "__version__", "cache_info", "clear_cache", "compile", "dsl", "load", "specs"]


def __getattr__(name: str) -> Any:
    """PyTorch is optional and slow to import, so what needs it waits until it is used."""
    if name in ("torch", "flash_attn", "fla"):
        return importlib.import_module(f"attnc.{name}")
    raise AttributeError(f"module 'attnc' has no attribute '{name}'")


_import_hook.after_import("transformers.modeling_utils", "attnc.transformers")
