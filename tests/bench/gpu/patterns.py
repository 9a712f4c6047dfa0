"""Attention that a table or a list shapes, beside FlexAttention."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from gradients import compiled, contender
from ours import Problem
from reference import MOST_SCORES, Reference
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from workloads import Contender, Data, Tensors, Workload

from gpu import attention
from gpu.options import FLEX
from gpu.trial import Entrant, Judge, Trial, answers_by_rows

BLOCK, BLOCKS_KEPT = 128, 0.1
BUCKETS, FARTHEST = 32, 128
LISTED_KEYS = 512


@dataclass(frozen=True)
class BlockSparse(Workload):
    """Each block of queries sees its own block of keys, and others at random."""

    def table(self) -> Tensor:
        blocks = self.kv_len // BLOCK
        draws = torch.rand(blocks, blocks, generator=torch.Generator().manual_seed(0)).fill_diagonal_(1)
        return draws.topk(math.ceil(BLOCKS_KEPT * blocks)).indices.sort().values.to(self.device)

    def mask(self) -> Callable[[Tensor, Tensor], Tensor]:
        table = self.table()
        kept = table.new_zeros(len(table), len(table), dtype=torch.bool).scatter_(1, table, True)
        return lambda i, j: kept[i // BLOCK, j // BLOCK]


def block_sparse(w: BlockSparse) -> Trial:
    data, table = Data.random(w), w.table().int().expand(w.batch, w.kv_heads, -1, -1)
    lists = {"block_table": table, "block_counts": torch.full_like(table[..., 0], table.shape[-1])}
    problem = Problem(
        "block_sparse", data.tensors() | lists, lambda out: out, {"block_size": BLOCK}, w.learned
    )
    return attention.trial_of(w, data, problem)


def _judge(w: Workload, attend: Callable[..., Tensor], problem: Problem, axis: int) -> Judge:
    rows = w.indices(w.q_len).split(max(1, MOST_SCORES // (w.batch * w.heads * w.kv_len)))
    return Reference(answers_by_rows(attend, problem.inputs, problem.learned, rows, axis), w.dtype).fault


def _flex(attend: Callable[..., Tensor], problem: Problem) -> Contender:
    """`attend` takes the compiled function first."""
    inputs = dict(problem.inputs)
    grad_out = inputs.pop("grad_out", None)
    return contender(partial(attend, compiled(flex_attention)), inputs, problem.learned, grad_out)


def relative_table(w: Workload) -> Trial:
    """T5's causal attention, with a learned bias for each head and each bucket of distances."""
    distances, exact, scale = w.indices(w.kv_len), BUCKETS // 2, w.width**-0.5
    far = exact + (distances.clamp(min=exact).double() / exact).log() / math.log(FARTHEST / exact) * exact
    buckets = torch.where(distances < exact, distances, far.long().clamp(max=BUCKETS - 1))
    inputs = Data.random(w).tensors() | {"bias_table": torch.randn(BUCKETS, w.heads, device=w.device)}
    options = {"causal": True, "scale": scale, "max_distance": FARTHEST}
    learned = (*w.learned, "bias_table") if w.learned else ()
    problem = Problem("t5_attention", inputs, lambda out: out, options, learned)

    def definition(queries: Tensor, q: Tensor, k: Tensor, v: Tensor, bias_table: Tensor) -> Tensor:
        behind = queries[:, None] - distances
        # Summing a gradient into a row for each distance first keeps the additions from queueing.
        bias = bias_table[buckets].T[:, behind.clamp(min=0)].masked_fill(behind < 0, -torch.inf)
        k, v = (x.repeat_interleave(w.heads // w.kv_heads, 1) for x in (k, v))
        return (q[:, :, queries] @ k.mT * scale + bias).softmax(-1) @ v

    def build_flex() -> Contender:
        blocks = create_block_mask(lambda b, h, i, j: j <= i, None, None, w.q_len, w.kv_len, w.device)

        def attend(
            flex: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, bias_table: Tensor
        ) -> Tensor:
            diagonals = bias_table[buckets].T.contiguous()
            return flex(
                q, k, v, lambda s, b, h, i, j: s + diagonals[h, (i - j).abs()], blocks, enable_gqa=True
            )

        return _flex(attend, problem)

    return Trial(
        problem, [Entrant(FLEX, "", build_flex)], partial(_judge, w, definition, problem, 2), w.flops()
    )


def top_k(w: Workload) -> Trial:
    """Each query of one sequence lists itself and earlier keys at random. A key is its own value."""
    positions = w.indices(w.kv_len)
    draws = torch.rand(w.q_len, w.kv_len, device=w.device).add_(1).fill_diagonal_(2).tril_()
    drawn, indices = draws.topk(min(LISTED_KEYS, w.kv_len))
    listed = torch.zeros_like(draws, dtype=torch.bool).scatter_(1, indices, drawn > 0)
    data = Data.random(replace(w, kv_heads=1))
    inputs: Tensors = {
        name: x[0].transpose(0, 1).contiguous() for name, x in data.tensors().items() if name != "v"
    }
    inputs |= {"kv": inputs.pop("k"), "indices": indices.masked_fill(drawn == 0, -1).int()[:, None]}
    problem = Problem(
        "sparse_attention", inputs, lambda out: out, {"value_dim": w.width}, ("q", "kv") if w.learned else ()
    )

    def definition(queries: Tensor, q: Tensor, kv: Tensor, indices: Tensor) -> Tensor:
        scores = q[queries] @ kv[:, 0].T * w.width**-0.5
        return scores.masked_fill(~listed[queries, None], -torch.inf).softmax(-1) @ kv[:, 0]

    def build_flex() -> Contender:
        blocks = create_block_mask(lambda b, h, i, j: listed[i, j], None, None, w.q_len, w.kv_len, w.device)

        def attend(flex: Callable[..., Tensor], q: Tensor, kv: Tensor, indices: Tensor) -> Tensor:
            q, k, v = (x.transpose(0, 1)[None] for x in (q, kv, kv))
            return flex(q, k, v, None, blocks, enable_gqa=True)[0].transpose(0, 1)

        return _flex(attend, problem)

    work = replace(w, causal=False, q_len=1, kv_len=int((positions + 1).clamp(max=LISTED_KEYS).sum())).flops()
    return Trial(problem, [Entrant(FLEX, "", build_flex)], partial(_judge, w, definition, problem, 0), work)
