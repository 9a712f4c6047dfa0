"""The gated delta rule at Qwen3-Next's widths, beside the two PyTorch forms in transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import ceilings
import gradients
import torch
from comparison import compare, share
from forms import Form, Peers
from isolation import in_new_process
from ours import Problem, Setup
from reference import Reference
from report import Figure, Row, Section, duration
from resident import MIB, peak_rise
from timing import Entry, race
from torch import Tensor
from torch.nn.functional import normalize
from workloads import Contender, Tensors

KEY_HEADS, HEADS, WIDTH = 16, 32, 128
LENGTHS = 2048, 8192, 20480
LEARNED = "q", "k", "v", "gate", "beta", "state"


@dataclass(frozen=True)
class Delta:
    name: str
    tokens: int
    speedup: float
    percent: float | None = None
    learned: tuple[str, ...] = ()


WORKLOADS = [
    Delta("delta-prefill", 2048, 3.0, 52),
    Delta("delta-step", 1, 4.0),
    Delta("delta-train", 2048, 5.0, learned=LEARNED),
]


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Gated delta rule",
            "At 7·D·E flops for each token and head, and three times that in training. The peers get their"
            " key heads repeated beforehand, except in training, where the gradients must be summed again.",
            {w.name: partial(_compare, setup, w) for w in WORKLOADS},
        ),
        Section(
            "Gated delta rule as it grows",
            "Extra memory is the rise in peak resident memory over a call in a new process, less outputs.",
            {"delta-growth": partial(_grow, setup)},
        ),
        Section(
            "Gated delta rule's memory in training",
            "The workspace of one kernel that runs both passes, so it has all that the first one keeps.",
            {"delta-train-growth": partial(_grow_in_training, setup)},
        ),
    ]


def _inputs(tokens: int) -> Tensors:
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, tokens, heads, WIDTH) for heads in (KEY_HEADS, KEY_HEADS, HEADS))
    gate, beta, state = (
        -torch.rand(1, tokens, HEADS) / 4,
        torch.rand(1, tokens, HEADS),
        torch.randn(1, HEADS, WIDTH, WIDTH),
    )
    return {"q": q, "k": k, "v": v, "gate": gate, "beta": beta, "state": state}


def _pose(inputs: Tensors, learned: tuple[str, ...] = ()) -> Problem:
    seed = {"grad_out": _grad_out(inputs)} if learned else {}
    return Problem("linear_attention", inputs | seed, lambda out: out, {"l2norm": True}, learned)


def _grad_out(inputs: Tensors) -> Tensor:
    return inputs["v"].flip(1)


def _for_each_head(x: Tensor) -> Tensor:
    return x.repeat_interleave(HEADS // KEY_HEADS, 2)


def _formula(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor, state: Tensor) -> Tensor:
    """It solves for 64 tokens' writes at once, since autograd would otherwise keep a state for each token."""
    q, k = (_for_each_head(normalize(x, dim=-1)) for x in (q, k))
    outs = []
    chunks = (x.transpose(1, 2).split(64, 2) for x in (q, k, v, gate[..., None], beta[..., None]))
    for q, k, v, gate, beta in zip(*chunks, strict=True):
        total = gate.cumsum(2)
        decays = (total - total.mT).tril().exp().tril()
        missing = beta * (v - total.exp() * k @ state)
        writes = torch.linalg.solve_triangular(
            beta * decays * (k @ k.mT), missing, upper=False, unitriangular=True
        )
        outs.append(total.exp() * q @ state + decays * (q @ k.mT) @ writes)
        state = total[:, :, -1:].exp() * state + k.mT @ (decays[:, :, -1:].mT * writes)
    out: Tensor = torch.cat(outs, 2).transpose(1, 2) / WIDTH**0.5
    return out


def _reference(w: Delta, inputs: Tensors) -> Reference:
    wide = {name: x.double() for name, x in inputs.items()}
    seed = _grad_out(wide) if w.learned else None
    return Reference(gradients.contender(_formula, wide, w.learned, seed).results(), "f32")


def _peer(rule: Callable[..., tuple[Tensor, Tensor]], w: Delta, x: Tensors) -> Contender:
    def attend(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor, state: Tensor) -> Tensor:
        if w.learned:
            q, k = _for_each_head(q), _for_each_head(k)
        settings = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        return rule(q, k, v, g=gate, beta=beta, initial_state=state, **settings)[0]

    if w.learned:
        return gradients.contender(attend, x, w.learned, _grad_out(x))
    return gradients.contender(attend, x | {name: _for_each_head(x[name]) for name in "qk"}, (), None)


def _forms(w: Delta) -> list[Form[Delta, Tensors]]:
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    rules = {"chunked": qwen.torch_chunk_gated_delta_rule}
    # In training, the other form keeps several states for each token, which no memory here holds.
    if not w.learned:
        rules["recurrent"] = qwen.torch_recurrent_gated_delta_rule
    return [Form("transformers", name, partial(_peer, rule)) for name, rule in rules.items()]


def _compare(setup: Setup, w: Delta) -> list[Row]:
    inputs = _inputs(w.tokens)
    answer = _reference(w, inputs)
    ours = Entry("attnc", _pose(inputs, w.learned).checked_call(setup, answer))
    peers = Peers(_forms(w), w, inputs, answer) if setup.peers else None
    fma = ceilings.fma_peak()
    row = Row(w.name, samples=race([[ours], fma.loops, peers.entries if peers else []], setup.rounds))
    flops = 7 * WIDTH * WIDTH * HEADS * w.tokens * (3 if w.learned else 1)
    compare(row, ours, peers, flops, "GFLOP/s", w.speedup)
    row.cells["of the FMA peak"] = share(flops / ours.seconds, fma, "GFLOP/s", w.percent)
    return [row]


def _grow(setup: Setup) -> list[Row]:
    entries = [Entry(f"T = {tokens}", _pose(_inputs(tokens)).compile(setup).run) for tokens in LENGTHS]
    race([[entry] for entry in entries], min(setup.rounds, 3))
    extras = [in_new_process(partial(_extra_memory, setup, tokens)) for tokens in LENGTHS]
    rows = []
    for tokens, entry, extra in zip(LENGTHS, entries, extras, strict=True):
        row = Row(
            entry.name,
            {"a token": duration(entry.seconds / tokens), "extra memory": Figure(extra / MIB, "MiB")},
        )
        if tokens != LENGTHS[0]:
            row.cells["over the shortest's"] = Figure(
                entry.seconds / tokens / (entries[0].seconds / LENGTHS[0]), "×", at_most=1.2
            )
            row.cells["growth"] = Figure((extra - extras[0]) / MIB, "MiB", at_most=1)
        rows.append(row)
    return rows


def _grow_in_training(setup: Setup) -> list[Row]:
    rows = []
    for tokens in LENGTHS:
        problem = _pose(_inputs(tokens), LEARNED)
        workspace = problem.compile(setup).workspace_size()
        given = sum(x.nbytes for x in problem.inputs.values())
        cells = {
            "workspace": Figure(workspace / MIB, "MiB"),
            "a token": Figure(workspace / tokens / 1024, "KiB"),
            "over the inputs": Figure(workspace / given, "×", at_most=4),
        }
        rows.append(Row(f"T = {tokens}", dict(cells)))
    return rows


def _extra_memory(setup: Setup, tokens: int) -> int:
    kernel = _pose(_inputs(tokens)).compile(setup)
    return peak_rise(kernel.run) - sum(int(output.nbytes) for output in kernel.outputs().values())
