"""PyTorch's `scaled_dot_product_attention`, on the spec `sdpa`."""

import math

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

from attnc.torch._function import function

_FULL = function("sdpa")
_CAUSAL = function("sdpa", causal=True)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As in `torch.nn.functional`. With `is_causal`, the first query sees only the first key."""
    for name, x in ("query", query), ("key", key), ("value", value):
        if not isinstance(x, Tensor):
            raise TypeError(f"'{name}' is of type {type(x).__name__}, but it must be a tensor")
        if x.dim() < 2:
            raise ValueError(f"'{name}' has {x.dim()} axes, but it must have at least 2")
    q_offset = 0 if is_causal else None
    if isinstance(attn_mask, CausalBias):
        q_offset = 0 if attn_mask.variant == CausalVariant.UPPER_LEFT else None
        attn_mask, is_causal = None, True

    rank = max(query.dim(), key.dim(), value.dim())
    if attn_mask is not None and attn_mask.dim() > rank:
        raise ValueError(f"'attn_mask' has {attn_mask.dim()} axes, but the scores have {rank}")
    # The number of heads is compiled in, so a lone leading axis is better taken for the batch.
    has_heads = rank > 3 or (rank == 3 and enable_gqa)
    q, k, v = (_with_rank(x, rank, has_heads) for x in (query, key, value))
    q, k, v = _match_heads(q, k, v, enable_gqa)
    batch = _broadcast(q, k, v)
    mask = None if attn_mask is None else _with_rank(attn_mask, rank, has_heads)
    if mask is not None and len(batch) > 1:
        mask = _one_batch_axis(mask, batch)

    is_boolean = mask is not None and mask.dtype == torch.bool
    out = (_CAUSAL if is_causal else _FULL)(
        q=_one_batch_axis(q, batch),
        k=_one_batch_axis(k, batch),
        v=_one_batch_axis(v, batch),
        mask=mask if is_boolean else None,
        bias=None if is_boolean else mask,
        q_offset=q_offset,
        scale=None if scale is None else float(scale),
        dropout=float(dropout_p) if dropout_p != 0 else None,
    )["out"]
    if rank == 4:
        return out
    shape = (*batch, *out.shape[1 if has_heads else 2 :])
    return out.view(shape[len(shape) - rank :])


def _with_rank(x: Tensor, rank: int, has_heads: bool) -> Tensor:
    """As [batch..., heads, length, width], with at least one batch axis."""
    while x.dim() < (max(rank, 4) if has_heads else 3):
        x = x.unsqueeze(0)
    return x if has_heads else x.unsqueeze(1)


def _match_heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    heads = max(q.size(-3), k.size(-3), v.size(-3))
    for name, x in ("query", q), ("key", k), ("value", v):
        count = x.size(-3)
        if count != heads and count != 1 and not (enable_gqa and name != "query" and heads % count == 0):
            hint = "" if enable_gqa or name == "query" else "; for grouped heads, pass enable_gqa=True"
            raise ValueError(f"'{name}' has {count} heads, which do not match {heads}{hint}")
    groups = k.size(-3) if k.size(-3) == v.size(-3) else math.lcm(k.size(-3), v.size(-3))
    return _with_heads(q, heads), _with_heads(k, groups), _with_heads(v, groups)


def _with_heads(x: Tensor, heads: int) -> Tensor:
    if x.size(-3) == heads:
        return x
    return (
        x.expand(*x.shape[:-3], heads, -1, -1)
        if x.size(-3) == 1
        else x.repeat_interleave(heads // x.size(-3), -3)
    )


def _broadcast(q: Tensor, k: Tensor, v: Tensor) -> tuple[int, ...]:
    batch = list(q.shape[:-3])
    for name, x in ("key", k), ("value", v):
        for axis in range(len(batch)):
            if batch[axis] == 1:
                batch[axis] = x.size(axis)
            elif x.size(axis) != 1 and x.size(axis) != batch[axis]:
                raise ValueError(
                    f"'{name}' has {x.size(axis)} on axis {axis}, but the batch has {batch[axis]}"
                )
    return tuple(batch)


def _one_batch_axis(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    if len(batch) == 1 and x.size(0) == batch[0]:
        return x
    return x.expand(*batch, -1, -1, -1).flatten(0, -4)
