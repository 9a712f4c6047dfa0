"""Softmax attention, beside PyTorch's back ends in every form that suits a workload."""

from dataclasses import replace
from functools import partial

import torch
import torch_peers
from forms import AttentionForm, Form, batched, folded
from ours import Problem, pose
from reference import Reference
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import FP8, QKV, Contender, Data, Tensors, Workload

from gpu import ours
from gpu.options import BF16, CUDNN, EFFICIENT, FLASH, FLEX
from gpu.trial import Entrant, Trial, entrants


def trial(w: Workload) -> Trial:
    data = Data.random(w)
    return trial_of(w, data, replace(pose(w, data), learned=w.learned))


def trial_of(w: Workload, data: Data, problem: Problem) -> Trial:
    work = w.cache_bytes() if w.is_decode else w.flops()
    return Trial(problem, entrants(_forms(w), w, data), lambda: Reference.of(w, data).fault, work)


def fp8(w: Workload) -> Trial:
    """The peer is attnc itself, on the same numbers in bf16."""
    data = Data.random(w)
    wide = pose(w, data)
    inputs = {name: wide.inputs[name].to(FP8) for name in QKV}
    inputs |= {f"{name}_scale": torch.ones(w.batch, w.kv_heads, device=w.device) for name in QKV}
    schedules = {"": ""} | ours.ways_to_copy()
    peers = [Entrant(BF16, way, partial(ours.contender, wide, pins)) for way, pins in schedules.items()]
    return Trial(
        replace(wide, inputs=inputs),
        peers,
        lambda: replace(Reference.of(w, data), dtype="fp8").fault,
        w.flops(),
        {"fp8 weights": "copies=bulk fp8_weights=true"} if ours.ways_to_copy() else {},
    )


def _forms(w: Workload) -> list[AttentionForm]:
    """FlexAttention takes long to compile, so it runs only where the other back ends fall short."""
    flash = _sdpa(FLASH, SDPBackend.FLASH_ATTENTION)
    cudnn = _sdpa(CUDNN, SDPBackend.CUDNN_ATTENTION)
    flex = Form(FLEX, "", torch_peers.flex)
    if w.fp8:
        return []
    if w.dtype == "f32":
        return [folded(_sdpa(EFFICIENT, SDPBackend.EFFICIENT_ATTENTION))]
    if w.mixed:
        return [folded(Form(FLASH, "packed", _flash_packed)), folded(cudnn), flex]
    if w.is_decode:
        return [flash, folded(flash), cudnn, folded(cudnn)]
    if w.documents > 1:
        return [batched(flash), batched(cudnn), flex]
    return [flex] if w.window or w.softcap or w.alibi or w.pattern else [flash, cudnn]


def _sdpa(peer: str, backend: SDPBackend) -> AttentionForm:
    def build(w: Workload, data: Data) -> Contender:
        inner = torch_peers.sdpa(w, data)

        def call() -> Tensors:
            with sdpa_kernel(backend):
                return inner.results()

        return Contender(call, call)

    return Form(peer, "", build)


def _flash_packed(w: Workload, data: Data) -> Contender:
    """FlashAttention takes no mask, but it takes sequences of any length, end to end."""
    q = data.q.transpose(1, 2).contiguous().flatten(0, 1)
    k, v = (tensor.transpose(1, 2)[w.present()[:, 0, 0]] for tensor in (data.k, data.v))
    q_offsets = w.indices(w.batch + 1).int() * w.q_len
    kv_offsets = torch.nn.functional.pad(w.lengths().cumsum(0), (1, 0)).int()

    def call() -> Tensor:
        arguments = q, k, v, q_offsets, kv_offsets, w.q_len, w.kv_len
        out: Tensor = torch.ops.aten._flash_attention_forward(*arguments, 0.0, False, False)[0]
        return out

    return Contender(call, lambda: {"out": call().unflatten(0, (w.batch, w.q_len)).transpose(1, 2)})
