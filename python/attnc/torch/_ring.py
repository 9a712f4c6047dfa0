"""Context parallelism: each rank holds a part of the sequence, and the keys and values go round a ring."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from attnc.torch._function import function

_FULL = function("sdpa")
_CAUSAL = function("sdpa", causal=True)
_MERGE = function("merge")


def ring_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    group: Any = None,
) -> Tensor:
    """This rank's rows of attention over the whole sequence. Every rank of `group` calls both passes.

    The tensors are [batch, heads, length, width], and the ranks hold consecutive parts of any lengths, in
    order. With `is_causal`, the first query sees only the first key. No rank holds more than two parts' keys.
    """
    if torch.is_autocast_enabled(query.device.type) and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(query.device.type)) for x in (query, key, value))
    return _RingAttention.apply(query, key, value, _Ring(query, key, value, is_causal, scale, group))


class _Ring:
    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float | None, group: Any
    ) -> None:
        self.is_causal, self.scale, self.group = is_causal, scale, group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        shapes = self._gather_shapes(q, k, v)
        self.key_counts = [k_shape[2] for _, k_shape, _ in shapes]
        self.first_keys = [0, *accumulate(self.key_counts)]
        self.first_query = sum(q_shape[2] for q_shape, _, _ in shapes[: self.rank])

    def _gather_shapes(self, *tensors: Tensor) -> list[list[list[int]]]:
        """Every rank sees them all, so that a mistake stops them together and none is left waiting."""
        own = torch.tensor(
            [list(x.shape) if x.dim() == 4 else [-1] * 4 for x in tensors], device=tensors[0].device
        )
        gathered = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(gathered, own, group=self.group)
        shapes: list[list[list[int]]] = [part.tolist() for part in gathered]
        for rank, (q, k, v) in enumerate(shapes):
            if -1 in q + k + v:
                raise ValueError(f"the tensors of rank {rank} must be [batch, heads, length, width]")
            if k[2] != v[2]:
                raise ValueError(f"rank {rank} has {k[2]} keys, but {v[2]} values")
            if any(
                x[:2] + x[3:] != first[:2] + first[3:] for x, first in zip((q, k, v), shapes[0], strict=True)
            ):
                raise ValueError(
                    f"rank {rank} has {[q, k, v]}, but rank 0 has {shapes[0]}; only lengths may differ"
                )
        return shapes

    def shift(self, tensors: list[Tensor], owner: int) -> tuple[list[Tensor], list[Any]]:
        """Starts to pass on `owner`'s part. Gives the one before, which is there once the requests end."""
        if self.size == 1:
            return tensors, []
        count = self.key_counts[owner - 1]
        arriving = [x.new_empty(*x.shape[:2], count, x.size(3)) for x in tensors]
        operations = [
            dist.P2POp(move, x, group=self.group, group_peer=(self.rank + step) % self.size)
            for move, step, parts in ((dist.isend, 1, tensors), (dist.irecv, -1, arriving))
            for x in parts
            if x.numel() > 0
        ]
        return arriving, dist.batch_isend_irecv(operations) if operations else []

    def parts(self, k: Tensor, v: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each rank's keys and values in turn. The next ones travel while the caller works."""
        held = [k.contiguous(), v.contiguous()]
        for turn in range(self.size):
            owner = (self.rank - turn) % self.size
            arriving, requests = self.shift(held, owner) if turn + 1 < self.size else (held, [])
            yield owner, held[0], held[1]
            _wait(requests)
            held = arriving

    def sees(self, q: Tensor, owner: int) -> bool:
        return not self.is_causal or self.first_query + q.size(2) > self.first_keys[owner]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, owner: int) -> tuple[Tensor, Tensor]:
        offset = self.first_query - self.first_keys[owner] if self.is_causal else None
        part = (_CAUSAL if self.is_causal else _FULL)(q=q, k=k, v=v, scale=self.scale, q_offset=offset)
        return part["out"].to(part["lse"].dtype), part["lse"]


def _wait(requests: list[Any]) -> None:
    for request in requests:
        request.wait()


def _merge(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    with torch.autocast(a[0].device.type, enabled=False):
        joined = _MERGE(
            parts=torch.stack([a[0], b[0]]).flatten(1, 3), parts_lse=torch.stack([a[1], b[1]]).flatten(1)
        )
    return joined["out"].view_as(a[0]), joined["lse"].view_as(a[1])


class _RingAttention(torch.autograd.Function):
    """Autograd alone would keep every rank's keys, so the backward pass sends them round again."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, ring: _Ring) -> Tensor:
        parts = (
            ring.attend(q, keys, values, owner)
            for owner, keys, values in ring.parts(k, v)
            if owner == ring.rank or ring.sees(q, owner)
        )
        out, lse = reduce(_merge, parts)
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.ring = ring
        return out.to(q.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse = ctx.saved_tensors
        ring: _Ring = ctx.ring
        grad_q = torch.zeros_like(q, dtype=out.dtype)
        # A part's gradients follow it round the ring, and take one more step to get home.
        sums = [x.new_zeros(x.shape, dtype=out.dtype) for x in (k, v)]
        for owner, keys, values in ring.parts(k, v):
            if ring.sees(q, owner):
                leaves = [x.detach().requires_grad_() for x in (q, keys, values)]
                with torch.enable_grad():
                    part, part_lse = ring.attend(leaves[0], leaves[1], leaves[2], owner)
                # The part's share of each row, by which the merged row moves with the part and with its lse.
                share = (part_lse - lse).exp().nan_to_num(0.0)
                seeds = share[..., None] * grad_out, share * (grad_out * (part - out)).sum(-1)
                for total, gradient in zip(
                    [grad_q, *sums], torch.autograd.grad((part, part_lse), leaves, seeds), strict=True
                ):
                    total += gradient
            arriving, requests = ring.shift(sums, owner)
            _wait(requests)
            sums = arriving
        return grad_q.to(q.dtype), sums[0].to(k.dtype), sums[1].to(v.dtype), None
