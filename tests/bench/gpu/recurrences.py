"""The gated delta rule, and KDA with its decay for each channel, beside FLA."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from gradients import contender
from ours import Problem
from torch import Tensor
from torch.nn.functional import logsigmoid

from gpu.options import FLA
from gpu.trial import Entrant, Judge, Trial, judge_whole

LEARNED = ("q", "k", "v", "gate", "beta")
CHUNK = 64


@dataclass(frozen=True)
class Recurrence:
    batch: int
    length: int
    per_channel: bool = False
    trains: bool = False
    heads: int = 32
    width: int = 128
    device: str = "cuda"


def trial(w: Recurrence) -> Trial:
    """A single step counts its states' bytes, read and written. The others count tokens."""
    tokens, learned = (w.batch, w.length, w.heads), LEARNED if w.trains else ()
    with torch.device(w.device):
        inputs = {name: torch.randn(*tokens, w.width, dtype=torch.bfloat16) for name in ("q", "k", "v")}
        inputs["gate"] = logsigmoid(torch.randn(*tokens, *[w.width] * w.per_channel) + 3)
        inputs["beta"] = torch.rand(tokens, dtype=torch.bfloat16)
        if w.length == 1:
            inputs["state"] = torch.randn(w.batch, w.heads, w.width, w.width)
    grad_out = torch.randn_like(inputs["v"]) if w.trains else None

    def make_judge() -> Judge:
        """Heads are independent, so the last stands for all."""
        exact = {name: (x[:, -1] if name == "state" else x[:, :, -1]).double() for name, x in inputs.items()}
        pull = None if grad_out is None else grad_out[:, :, -1].double()
        return judge_whole(contender(_definition, exact, learned, pull).results(), lambda x: x[:, :, -1])

    def peer(detail: str, function: Callable[..., Tensor]) -> Entrant:
        return Entrant(FLA, detail, partial(contender, function, inputs, learned, grad_out))

    peers = [peer("", _fla_step if w.length == 1 else _fla_kda if w.per_channel else _fla_gated_delta)]
    if w.trains and not w.per_channel:
        # With some versions of Triton, FLA refuses the backward pass of the plain rule on Hopper.
        peers.append(peer("as KDA", _fla_kda))
    ours = inputs if grad_out is None else inputs | {"grad_out": grad_out}
    work = 2 * inputs["state"].nbytes if w.length == 1 else w.batch * w.length
    return Trial(
        Problem("linear_attention", ours, lambda out: out, {"l2norm": True}, learned), peers, make_judge, work
    )


def _fla(family: str, name: str, **arguments: Any) -> Tensor:
    out: Tensor = getattr(import_module(f"fla.ops.{family}"), name)(
        **arguments, use_qk_l2norm_in_kernel=True
    )[0]
    return out


def _fla_gated_delta(gate: Tensor, **inputs: Tensor) -> Tensor:
    return _fla("gated_delta_rule", "chunk_gated_delta_rule", g=gate, **inputs)


def _fla_kda(gate: Tensor, **inputs: Tensor) -> Tensor:
    channels = gate if gate.dim() == 4 else gate[..., None].expand(inputs["k"].shape).contiguous()
    return _fla("kda", "chunk_kda", g=channels, **inputs)


def _fla_step(gate: Tensor, state: Tensor, **inputs: Tensor) -> Tensor:
    name = "fused_recurrent_gated_delta_rule"
    return _fla("gated_delta_rule", name, g=gate, initial_state=state, output_final_state=True, **inputs)


@contextmanager
def share_of_autotuning(index: int, shares: int) -> Iterator[None]:
    """Triton compiles FLA's hundreds of candidates in turn. This lets several processes each take a share."""
    autotuner = import_module("triton.runtime.autotuner").Autotuner
    prune = autotuner.prune_configs

    def some(self: object, arguments: object) -> Any:
        candidates = prune(self, arguments)
        return candidates[index::shares] or candidates[:1]

    with patch.object(autotuner, "prune_configs", some):
        yield


def _definition(
    q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor, state: Tensor | None = None
) -> Tensor:
    """For one head, as [batch, token, channel]. The updates of a chunk solve a triangular system."""
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    gate = gate.reshape(*beta.shape, -1).expand(k.shape)
    state = q.new_zeros(len(q), k.shape[-1], v.shape[-1]) if state is None else state
    outs = []
    chunks = (x.split(CHUNK, 1) for x in (q, k, v, gate, beta[..., None]))
    for queries, keys, values, gates, rates in zip(*chunks, strict=True):
        total = gates.cumsum(1)
        faded = (total[:, :, None] - total[:, None]).clamp(max=0).exp() * keys[:, None]
        overlaps, scores = ((x[:, :, None] * faded).sum(-1) for x in (keys, queries))
        surprises = rates * (values - keys * total.exp() @ state)
        updates = torch.linalg.solve_triangular(
            (rates * overlaps).tril(-1), surprises, upper=False, unitriangular=True
        )
        outs.append(queries * total.exp() @ state + scores.tril() @ updates)
        state = total[:, -1, :, None].exp() * state + faded[:, -1].mT @ updates
    out: Tensor = torch.cat(outs, 1) * q.shape[-1] ** -0.5
    return out
