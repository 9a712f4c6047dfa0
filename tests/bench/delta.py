"""The gated delta rule at Qwen3-Next's widths, beside the two PyTorch forms in transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import ceilings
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


@dataclass(frozen=True)
class Delta:
    name: str
    tokens: int
    speedup: float
    percent: float | None = None


WORKLOADS = [Delta("delta-prefill", 2048, 3.0, 45), Delta("delta-step", 1, 4.0)]


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Gated delta rule",
            "At 7·D·E flops for each token and head. The peers get their key heads repeated beforehand.",
            {w.name: partial(_compare, setup, w) for w in WORKLOADS},
        ),
        Section(
            "Gated delta rule as it grows",
            "Extra memory is the rise in peak resident memory over a call in a new process, less outputs.",
            {"delta-growth": partial(_grow, setup)},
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


def _pose(inputs: Tensors) -> Problem:
    return Problem("linear_attention", inputs, lambda out: out, {"l2norm": True})


def _for_each_head(x: Tensor) -> Tensor:
    return x.repeat_interleave(HEADS // KEY_HEADS, 2)


def _reference(inputs: Tensors) -> Reference:
    q, k, v, gate, beta, state = (x.double() for x in inputs.values())
    q, k = (_for_each_head(normalize(x, dim=-1))[..., None, :] for x in (q, k))
    out = torch.empty_like(v)
    for t in range(v.size(1)):
        state *= gate[:, t, :, None, None].exp()
        state.addcmul_(k[:, t].mT, beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t] @ state))
        out[:, t] = (q[:, t] @ state)[:, :, 0] / WIDTH**0.5
    return Reference({"out": out}, "f32")


def _peer(rule: Callable[..., tuple[Tensor, Tensor]], w: Delta, x: Tensors) -> Contender:
    call = partial(
        rule,
        _for_each_head(x["q"]),
        _for_each_head(x["k"]),
        x["v"],
        g=x["gate"],
        beta=x["beta"],
        initial_state=x["state"],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return Contender(call, lambda: {"out": call()[0]})


def _forms() -> list[Form[Delta, Tensors]]:
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    rules = {"chunked": qwen.torch_chunk_gated_delta_rule, "recurrent": qwen.torch_recurrent_gated_delta_rule}
    return [Form("transformers", name, partial(_peer, rule)) for name, rule in rules.items()]


def _compare(setup: Setup, w: Delta) -> list[Row]:
    inputs = _inputs(w.tokens)
    answer = _reference(inputs)
    ours = Entry("attnc", _pose(inputs).checked_call(setup, answer))
    peers = Peers(_forms(), w, inputs, answer) if setup.peers else None
    fma = ceilings.fma_peak()
    row = Row(w.name, samples=race([[ours], fma.loops, peers.entries if peers else []], setup.rounds))
    flops = 7 * WIDTH * WIDTH * HEADS * w.tokens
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


def _extra_memory(setup: Setup, tokens: int) -> int:
    kernel = _pose(_inputs(tokens)).compile(setup)
    return peak_rise(kernel.run) - sum(int(output.nbytes) for output in kernel.outputs().values())
