"""PyTorch's `scaled_dot_product_attention`, on the spec `sdpa`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

from attnc._torch_kind import NESTED
from attnc.torch._function import call, function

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
    q_shape, k_shape, v_shape = shape_of("query", query), shape_of("key", key), shape_of("value", value)
    arguments: dict[str, Any] = {"q": query, "k": key, "v": value}
    if attn_mask is not None and isinstance(attn_mask, CausalBias):
        arguments["q_offset"] = _offset_of(attn_mask, q_shape[-2], k_shape[-2], is_causal)
        attn_mask, is_causal = None, True
    elif is_causal:
        arguments["q_offset"] = 0
    if scale is not None:
        arguments["scale"] = float(scale)
    if dropout_p != 0:
        arguments["dropout"] = float(dropout_p)
    if attn_mask is not None:
        arguments[_role_of(attn_mask, max(len(q_shape), len(k_shape), len(v_shape)))] = attn_mask

    attention = _CAUSAL if is_causal else _FULL
    is_as_the_spec_has_it = (
        len(q_shape) == len(k_shape) == len(v_shape) == 4
        and q_shape[0] == k_shape[0] == v_shape[0]
        and k_shape[1] == v_shape[1]
        and (q_shape[1] == k_shape[1] or (enable_gqa and q_shape[1] % k_shape[1] == 0))
    )
    leading = None if is_as_the_spec_has_it else _reshape(arguments, enable_gqa)
    out = call(attention.key, attention.settings, arguments, ("out",))["out"]
    return out if leading is None else out.view(*leading, *out.shape[-2:])


def shape_of(name: str, x: Any, least_rank: int = 2) -> torch.Size:
    if not isinstance(x, Tensor):
        raise TypeError(f"'{name}' is of type {type(x).__name__}, but it must be a tensor")
    if x.is_nested:
        raise TypeError(f"'{name}' {NESTED}")
    shape = x.shape
    if len(shape) < least_rank:
        raise ValueError(f"'{name}' has {len(shape)} axes, but it must have at least {least_rank}")
    return shape


def _offset_of(bias: CausalBias, queries: int, keys: int, is_causal: bool) -> int | None:
    """The key that the first query meets. None leaves the last query to meet the last key."""
    if bias.variant == CausalVariant.UPPER_LEFT or bias.seq_len_q == bias.seq_len_kv:
        return 0
    if is_causal:
        raise ValueError("give a CausalBias or 'is_causal', not both")
    # PyTorch's own back ends disagree on what other lengths mean.
    if bias.seq_len_q != queries or bias.seq_len_kv != keys:
        raise ValueError(
            f"'attn_mask' is a CausalBias for {bias.seq_len_q} queries and {bias.seq_len_kv} keys, "
            f"but there are {queries} and {keys}"
        )
    return None


def _role_of(mask: Tensor, rank: int) -> str:
    if len(shape_of("attn_mask", mask, 0)) > rank:
        raise ValueError(f"'attn_mask' has {mask.dim()} axes, but the scores have {rank}")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise TypeError(f"'attn_mask' has the type {mask.dtype}, but it must be torch.bool or a float type")
    return "mask" if mask.dtype == torch.bool else "bias"


def _reshape(arguments: dict[str, Any], enable_gqa: bool) -> tuple[int, ...] | None:
    """Gives each tensor one batch axis and one of heads, and says what leading axes the result needs."""
    rank = max([arguments[name].dim() for name in "qkv"])
    # The number of heads is compiled in, so a lone leading axis is better taken for the batch.
    has_heads = rank > 3 or (rank == 3 and enable_gqa)
    q, k, v = (_with_rank(arguments[name], rank, has_heads) for name in "qkv")
    q, k, v = _match_heads(q, k, v, enable_gqa)
    batch = _broadcast(q, k, v)
    for name, x in ("q", q), ("k", k), ("v", v):
        arguments[name] = _one_batch_axis(x, batch)
    for name in "mask", "bias":
        if name in arguments:
            mask = _with_rank(arguments[name], rank, has_heads)
            arguments[name] = _one_batch_axis(mask, batch) if len(batch) > 1 else mask
    leading = (*batch, q.size(-3)) if has_heads else batch
    return None if rank == 4 else leading[len(leading) + 2 - rank :]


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
