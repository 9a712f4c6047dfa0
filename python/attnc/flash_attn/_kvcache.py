"""`flash_attn_with_kvcache`: one kernel appends to the cache, and a second attends to it."""

from functools import cache
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from attnc._kernel import Kernel, compile
from attnc.flash_attn._options import Window, flash_lse, score_arguments
from attnc.flash_attn._specs import flash_append, flash_kvcache
from attnc.torch._function import Function, call, function

# By `causal` and `num_splits`.
_ATTEND = {(causal, 0): function(flash_kvcache, causal=causal) for causal in (False, True)}


def _attend_function(causal: bool, splits: int) -> Function:
    if (causal, splits) in _ATTEND:
        return _ATTEND[causal, splits]
    made = function(flash_kvcache, causal=causal, schedule={"splits": splits})
    # A change to the table would make the compiler trace the caller again.
    return made if torch.compiler.is_compiling() else _ATTEND.setdefault((causal, splits), made)


def _attend(attend: Function, arguments: dict[str, Any], gives_lse: bool) -> dict[str, Tensor]:
    only = None if gives_lse else ("out",)
    if not torch._C._is_any_autocast_enabled():
        return call(attend.key, attend.settings, arguments, only)
    # A cache keeps its type under autocast, which would copy all of it.
    with torch.autocast(arguments["q"].device.type, enabled=False):
        return call(attend.key, attend.settings, arguments, only)


@cache
def _append_kernel(queries_advance: bool, rotary_interleaved: bool) -> Kernel:
    return compile(flash_append, queries_advance=queries_advance, rotary_interleaved=rotary_interleaved)


def _append(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor,
    v: Tensor,
    rotary_cos: Tensor | None,
    rotary_sin: Tensor | None,
    cache_seqlens: Tensor,
    cache_batch_idx: Tensor | None,
    block_table: Tensor | None,
    queries_advance: bool,
    rotary_interleaved: bool,
) -> Tensor:
    """Gives the turned queries, or an empty tensor if there are no rotary tables. Autograd must be off."""
    has_rotary = rotary_cos is not None
    results = _append_kernel(has_rotary and queries_advance, has_rotary and rotary_interleaved)(
        q=q,
        k=k,
        v=v,
        k_cache=k_cache,
        v_cache=v_cache,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        cache_seqlens=cache_seqlens,
        cache_batch_idx=cache_batch_idx,
        block_table=block_table,
    )
    return results["turned_q"] if has_rotary else q.new_empty(0)


_append_operator = torch.library.custom_op(
    "attnc::flash_append", _append, mutates_args=("k_cache", "v_cache")
)


@_append_operator.register_fake
def _fake_append(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor,
    v: Tensor,
    rotary_cos: Tensor | None,
    *rest: object,
) -> Tensor:
    return q.new_empty(0 if rotary_cos is None else q.shape)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Writes `k` and `v` into the caches at `cache_seqlens`, and attends to the caches. It has no gradients.

    The caches are [batch, length, heads, width], or [blocks, block size, heads, width] with `block_table`.
    """
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("'k' must be given with 'v', and 'rotary_cos' with 'rotary_sin'")
    if k is None and rotary_cos is not None:
        raise ValueError("'rotary_cos' turns the keys that are appended, so it needs 'k' and 'v'")
    if block_table is not None and cache_batch_idx is not None:
        raise ValueError("'block_table' and 'cache_batch_idx' both say where a sequence lies; give one")
    if isinstance(cache_seqlens, (Integral, torch.SymInt)):
        cache_seqlens = torch.full((q.size(0),), cache_seqlens, dtype=torch.int32, device=q.device)
    scores = score_arguments(softmax_scale, window_size, softcap, alibi_slopes)
    attend = _attend_function(bool(causal), max(num_splits, 0))

    if k is not None and v is not None:
        if cache_seqlens is None:
            raise ValueError("'k' and 'v' are written at 'cache_seqlens', so that must be given")
        # Outside the compiler, the dispatcher would only slow a short call.
        turned = (_append_operator if torch.compiler.is_compiling() else _append)(
            *(q, k_cache, v_cache, k, v, rotary_cos, rotary_sin, cache_seqlens, cache_batch_idx, block_table),
            bool(causal) or window_size[0] >= 0 or window_size[1] >= 0,
            bool(rotary_interleaved),
        )
        q = q if rotary_cos is None else turned
    arguments = {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "cache_seqlens": cache_seqlens,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
        "block_table": block_table,
        "appended": None if k is None else k.size(1),
    }
    results = _attend(attend, arguments | scores, return_softmax_lse)
    return (results["out"], flash_lse(results["lse"])) if return_softmax_lse else results["out"]
