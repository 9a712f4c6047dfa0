"""The functions of the package `flash_attn`, with its arguments and layouts, on a CPU or a GPU.

Causal masks and windows align the last query with the last key. `deterministic` changes nothing, since every
result can be repeated, and the kernels have no need of `max_seqlen`.
"""

from typing import Any

from torch import Tensor

from attnc.flash_attn._kvcache import flash_attn_with_kvcache
from attnc.flash_attn._options import Window, flash_lse, score_arguments
from attnc.flash_attn._specs import flash_batch, flash_varlen
from attnc.torch._function import Function, call, function

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

_BATCH = {causal: function(flash_batch, causal=causal) for causal in (False, True)}
_VARLEN = {causal: function(flash_varlen, causal=causal) for causal in (False, True)}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention over [batch, length, heads, width]."""
    arguments = {"q": q, "k": k, "v": v} | score_arguments(softmax_scale, window_size, softcap, alibi_slopes)
    return _run(_BATCH[bool(causal)], dropout_p, return_attn_probs, arguments)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func`, with `kv` as [batch, length, 2, heads, width]."""
    return flash_attn_func(q, *_unpack("kv", kv, 5), *args, **kwargs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func`, with `qkv` as [batch, length, 3, heads, width]."""
    return flash_attn_func(*_unpack("qkv", qkv, 5), *args, **kwargs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Attention over [tokens, heads, width], where the sequences lie end to end from the `cu_seqlens`.

    With `block_table`, `k` and `v` are [blocks, block size, heads, width].
    """
    keys = (
        {"cu_seqlens_k": cu_seqlens_k}
        if block_table is None
        else {"seqlens_k": cu_seqlens_k.diff(), "block_table": block_table}
    )
    scores = score_arguments(softmax_scale, window_size, softcap, alibi_slopes)
    arguments = {"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q} | keys | scores
    return _run(_VARLEN[bool(causal)], dropout_p, return_attn_probs, arguments)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_varlen_func`, with `kv` as [tokens, 2, heads, width]."""
    return flash_attn_varlen_func(q, *_unpack("kv", kv, 4), *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    """`flash_attn_varlen_func`, with `qkv` as [tokens, 3, heads, width]."""
    q, k, v = _unpack("qkv", qkv, 4)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def _unpack(name: str, packed: Tensor, rank: int) -> tuple[Any, ...]:
    """The name has a letter for each part."""
    if packed.dim() != rank or packed.size(-3) != len(name):
        tokens = "batch, length" if rank == 5 else "tokens"
        raise ValueError(
            f"'{name}' is {list(packed.shape)}, but it must be [{tokens}, {len(name)}, heads, width]"
        )
    return tuple(packed.unbind(-3))


def _run(attend: Function, dropout_p: float, return_attn_probs: bool, arguments: dict[str, Any]) -> Any:
    if return_attn_probs and dropout_p != 0:
        raise ValueError(
            "attnc cannot honour 'return_attn_probs' with dropout: 'S_dmask' holds the inner state of "
            "FlashAttention's own kernel"
        )
    if dropout_p != 0:
        arguments["dropout"] = dropout_p
    results = call(attend.key, attend.settings, arguments, None if return_attn_probs else ("out",))
    out = results["out"]
    # Without dropout, FlashAttention too gives an empty `S_dmask`.
    return (out, flash_lse(results["lse"]), out.new_empty(0)) if return_attn_probs else out
