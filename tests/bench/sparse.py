"""Training with a tenth of the blocks, beside dense training."""

from functools import partial

import torch
from gradients import step
from ours import Problem, Setup, pose
from reference import Reference
from report import Figure, Row, Section, duration
from timing import Entry, race
from torch import Tensor
from workloads import QKV, Data, Workload, each

BLOCK, LISTED = 64, 6
DENSE = Workload("train-block-sparse", 4, 4, 10 * LISTED * BLOCK, 10 * LISTED * BLOCK, 64, learned=QKV)
SPEEDUP = 6.0


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Sparse training",
            "Each block of 64 queries attends to a random tenth of the blocks of keys. Both passes are timed,"
            " beside those of `sdpa` with no mask.",
            {DENSE.name: partial(_compare, setup, DENSE)},
        )
    ]


def _attend(table: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    def blocks(x: Tensor) -> Tensor:
        return x[0].unflatten(1, (-1, BLOCK))

    def listed(x: Tensor) -> Tensor:
        return blocks(x)[torch.arange(len(table))[:, None, None], table].flatten(2, 3)

    weights = (blocks(q) @ listed(k).mT / q.shape[-1] ** 0.5).softmax(-1)
    return (weights @ listed(v)).flatten(1, 2)[None]


def _compare(setup: Setup, w: Workload) -> list[Row]:
    data, count = Data.random(w), w.q_len // BLOCK
    assert data.grad_out is not None
    draws = torch.rand(w.heads, count, count, generator=torch.Generator().manual_seed(0))
    table = draws.topk(LISTED).indices
    lists = {"block_table": table[None].int(), "block_counts": torch.full((1, w.heads, count), LISTED).int()}
    problem = Problem("block_sparse", data.tensors() | lists, lambda out: out, {"block_size": BLOCK}, QKV)
    answers = step(partial(_attend, table), each(Tensor.double, data.inputs()), QKV, data.grad_out.double())
    sparse = Entry("block_sparse", problem.checked_call(setup, Reference(answers, w.dtype)))
    dense = Entry("sdpa", pose(w, data).checked_call(setup, Reference.of(w, data)))
    row = Row(w.name, samples=race([[sparse], [dense]], setup.rounds))
    for entry in sparse, dense:
        row.cells[entry.name] = duration(entry.seconds)
    row.cells["over dense"] = Figure(dense.seconds / sparse.seconds, "×", SPEEDUP)
    return [row]
