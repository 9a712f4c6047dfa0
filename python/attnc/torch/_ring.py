"""Context parallelism: each rank holds a part of the sequence, and the keys and values go round a ring."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from attnc._core import Variant, block_of
from attnc._kernel import Spec, load
from attnc.torch._function import Function, function

_MERGE = function("merge")

# `out` in the type of the sums, and `lse`.
_Rows = tuple[Tensor, Tensor]


def ring_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    group: Any = None,
    zigzag: bool = False,
    spec: Spec = "sdpa",
    **arguments: Any,
) -> Tensor:
    """This rank's rows of attention over the whole sequence. Every rank of `group` calls both passes.

    The tensors are [batch, heads, length, width]. The ranks hold consecutive parts of any lengths, in order,
    or with `zigzag` the tokens that `zigzag_positions` names. With `is_causal`, the first query sees only the
    first key. `arguments` are the other inputs and options of `spec`, as they are for the whole sequence.
    """
    if is_causal and ("causal" in arguments or "q_offset" in arguments):
        raise ValueError("'is_causal' sets 'causal' and 'q_offset', so it cannot be given with them")
    arguments |= {"scale": scale} | ({"causal": True, "q_offset": 0} if is_causal else {})
    if torch.is_autocast_enabled(query.device.type) and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(query.device.type)) for x in (query, key, value))
    ring = _Ring(query, key, value, group, zigzag)
    inputs = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    switches: dict[str, Any] = {name: x for name, x in arguments.items() if isinstance(x, (bool, str))}
    numbers = {name: x for name, x in arguments.items() if name not in inputs and name not in switches}
    for name, runs in ("all_queries", ring.queries), ("all_keys", ring.keys):
        length = sum(run.count for own in runs for run in own)
        inputs[name] = query.new_zeros((), dtype=torch.bool).expand(length)
    blocks = _Blocks(function(_block_of(spec), **switches), numbers, list(inputs), is_causal)
    return _RingAttention.apply(ring, blocks, query, key, value, *inputs.values())


def zigzag_positions(length: int, group: Any = None) -> Tensor:
    """The positions that this rank holds of a sequence of `length` tokens, in order.

    The sequence is cut into two runs for each rank. The first rank has the first and the last, the second
    rank the next two inward, and so on, which gives each the same work under a causal mask.
    """
    size = dist.get_world_size(group)
    counts = [(length + rank) // size for rank in range(size)]
    runs = _runs(counts, zigzag=True)[dist.get_rank(group)]
    return torch.cat([torch.arange(run.position, run.position + run.count) for run in runs])


@lru_cache(maxsize=64)
def _cut(whole: Variant | str) -> Variant:
    return block_of(load(whole))


def _block_of(spec: Spec) -> Variant:
    """A file may change between calls, so only a name or a variant is remembered."""
    whole = load(spec)
    return _cut(whole.name if spec == whole.name else whole)


@dataclass(frozen=True)
class _Run:
    """Consecutive tokens: where they start in the whole sequence and in their rank's tensor."""

    position: int
    place: int
    count: int

    def of(self, x: Tensor) -> Tensor:
        return x.narrow(2, self.place, self.count)


def _runs(counts: Sequence[int], zigzag: bool) -> list[list[_Run]]:
    """Each rank's, given how many tokens each holds."""
    runs, front, back = [], 0, sum(counts)
    for count in counts:
        early = count // 2 if zigzag else count
        back -= count - early
        runs.append([_Run(front, 0, early), *([_Run(back, early, count - early)] if zigzag else [])])
        front += early
    return runs


@dataclass
class _Transfer:
    arriving: list[Tensor]
    requests: list[Any]

    def wait(self) -> list[Tensor]:
        for request in self.requests:
            request.wait()
        return self.arriving


class _Ring:
    def __init__(self, q: Tensor, k: Tensor, v: Tensor, group: Any, zigzag: bool) -> None:
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        shapes = self._gather_shapes(q, k, v)
        self.key_counts = [k_shape[2] for _, k_shape, _ in shapes]
        self.queries = _runs([q_shape[2] for q_shape, _, _ in shapes], zigzag)
        self.keys = _runs(self.key_counts, zigzag)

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

    def shift(self, tensors: list[Tensor], owner: int) -> _Transfer:
        """Starts to pass on `owner`'s part, and to receive that of the rank before it."""
        if self.size == 1:
            return _Transfer(tensors, [])
        count = self.key_counts[owner - 1]
        arriving = [x.new_empty(*x.shape[:2], count, x.size(3)) for x in tensors]
        operations = [
            dist.P2POp(move, x, group=self.group, group_peer=(self.rank + step) % self.size)
            for move, step, parts in ((dist.isend, 1, tensors), (dist.irecv, -1, arriving))
            for x in parts
            if x.numel() > 0
        ]
        return _Transfer(arriving, dist.batch_isend_irecv(operations) if operations else [])

    def parts(self, k: Tensor, v: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each rank's keys and values in turn. The next ones travel while the caller works."""
        held = [k.contiguous(), v.contiguous()]
        for turn in range(self.size):
            owner = (self.rank - turn) % self.size
            transfer = self.shift(held, owner) if turn + 1 < self.size else _Transfer(held, [])
            yield owner, held[0], held[1]
            held = transfer.wait()


@dataclass(frozen=True)
class _Blocks:
    """The spec, as it applies to one run of queries and one of keys."""

    block: Function
    numbers: dict[str, Any]
    names: list[str]
    is_causal: bool

    def needed(self, ring: _Ring, owner: int) -> Iterator[tuple[_Run, _Run, bool]]:
        """This rank's blocks with `owner`'s keys, and whether each is the first of its queries."""
        for rows in ring.queries[ring.rank]:
            for n, columns in enumerate(ring.keys[owner]):
                is_first = owner == ring.rank and n == 0
                if is_first or not self.is_causal or rows.position + rows.count > columns.position:
                    yield rows, columns, is_first

    def attend(self, rows: _Run, columns: _Run, is_first: bool, tensors: Sequence[Tensor]) -> _Rows:
        part = self.block(
            **dict(zip(["q", "k", "v", *self.names], tensors, strict=True)),
            **self.numbers,
            first_query=rows.position,
            first_key=columns.position,
            with_sink=int(is_first),
        )
        return part["out"].to(part["lse"].dtype), part["lse"]


def _merge(a: _Rows, b: _Rows) -> _Rows:
    with torch.autocast(a[0].device.type, enabled=False):
        joined = _MERGE(
            parts=torch.stack([a[0], b[0]]).flatten(1, 3), parts_lse=torch.stack([a[1], b[1]]).flatten(1)
        )
    return joined["out"].view_as(a[0]), joined["lse"].view_as(a[1])


def _generators(device: torch.device) -> list[torch.Generator]:
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


class _RingAttention(torch.autograd.Function):
    """Autograd alone would keep every rank's keys, so the backward pass sends them round again."""

    @staticmethod
    def forward(
        ctx: Any, ring: _Ring, blocks: _Blocks, q: Tensor, k: Tensor, v: Tensor, *others: Tensor
    ) -> Tensor:
        ctx.ring, ctx.blocks = ring, blocks
        ctx.random_states = [generator.get_state() for generator in _generators(q.device)]
        sums: dict[_Run, _Rows] = {}
        for owner, keys, values in ring.parts(k, v):
            for rows, columns, is_first in blocks.needed(ring, owner):
                tensors = rows.of(q), columns.of(keys), columns.of(values), *others
                part = blocks.attend(rows, columns, is_first, tensors)
                sums[rows] = part if is_first else _merge(sums[rows], part)
        out, lse = (torch.cat([sums[rows][n] for rows in ring.queries[ring.rank]], 2) for n in (0, 1))
        ctx.save_for_backward(out, lse, q, k, v, *others)
        return out.to(q.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        out, lse, *inputs = ctx.saved_tensors
        # The blocks are computed again in the same order, and must drop the same weights.
        with torch.random.fork_rng([out.device] if out.is_cuda else []):
            for generator, state in zip(_generators(out.device), ctx.random_states, strict=True):
                generator.set_state(state)
            learned = [True, True, True, *ctx.needs_input_grad[5:]]
            found = _gradients(ctx.ring, ctx.blocks, inputs, learned, (out, lse), grad_out)
        return (
            None,
            None,
            *(x if x is None else x.to(like.dtype) for x, like in zip(found, inputs, strict=True)),
        )


def _gradients(
    ring: _Ring, blocks: _Blocks, inputs: list[Tensor], learned: list[bool], merged: _Rows, grad_out: Tensor
) -> list[Tensor | None]:
    """Those of a part's keys and values follow it round the ring a turn behind, and so end at home."""

    def zeros(x: Tensor) -> Tensor:
        return x.new_zeros(x.shape, dtype=merged[0].dtype)

    q, k, v, *others = inputs
    grad_q = zeros(q)
    grad_others = [zeros(x) if wanted else None for x, wanted in zip(others, learned[3:], strict=True)]
    transfer = None
    for owner, keys, values in ring.parts(k, v):
        sums = [zeros(keys), zeros(values)]
        for rows, columns, is_first in blocks.needed(ring, owner):
            tensors = rows.of(q), columns.of(keys), columns.of(values), *others
            leaves = [x.detach().requires_grad_(wanted) for x, wanted in zip(tensors, learned, strict=True)]
            with torch.enable_grad():
                part = blocks.attend(rows, columns, is_first, leaves)
            seeds = _seeds(part, (rows.of(merged[0]), rows.of(merged[1])), rows.of(grad_out))
            totals = rows.of(grad_q), columns.of(sums[0]), columns.of(sums[1]), *grad_others
            wanted = [(x, total) for x, total in zip(leaves, totals, strict=True) if total is not None]
            found = torch.autograd.grad(part, [x for x, _ in wanted], seeds, materialize_grads=True)
            for (_, total), gradient in zip(wanted, found, strict=True):
                total += gradient
        if transfer:
            sums = [own.add_(earlier) for own, earlier in zip(sums, transfer.wait(), strict=True)]
        transfer = ring.shift(sums, owner)
    assert transfer
    return [grad_q, *transfer.wait(), *grad_others]


def _seeds(part: _Rows, merged: _Rows, grad_out: Tensor) -> _Rows:
    """A merged row moves with a part, and with the part's `lse`, by the part's share of its weight."""
    share = (part[1] - merged[1]).exp().nan_to_num(0.0)
    return share[..., None] * grad_out, share * (grad_out * (part[0] - merged[0])).sum(-1)
