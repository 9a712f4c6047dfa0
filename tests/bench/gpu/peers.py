"""PyTorch's back ends on a GPU, in every form that suits a workload."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torch_peers
from forms import AttentionForm, Form, PeerError, batched, first_line, folded
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import Contender, Data, Tensors, Workload

from gpu.options import CUDNN, EFFICIENT, FLASH, FLEX
from gpu.stopwatch import Stopwatch


def forms(w: Workload) -> list[AttentionForm]:
    flash = _sdpa(FLASH, SDPBackend.FLASH_ATTENTION)
    cudnn = _sdpa(CUDNN, SDPBackend.CUDNN_ATTENTION)
    flex = Form(FLEX, "", torch_peers.flex)
    if w.fp8:
        return []
    if w.dtype == "f32":
        return [folded(_sdpa(EFFICIENT, SDPBackend.EFFICIENT_ATTENTION)), flex]
    if w.mixed:
        return [folded(Form(FLASH, "packed", _flash_packed)), folded(cudnn), flex]
    if w.is_decode:
        return [flash, folded(flash), cudnn, folded(cudnn), flex]
    if w.documents > 1:
        return [batched(flash), batched(cudnn), flex]
    return [flex] if w.window or w.softcap or w.alibi else [flash, cudnn, flex]


def captured(form: AttentionForm, stopwatch: Stopwatch) -> AttentionForm:
    """A peer may refuse a workload. A kernel that faults or a capture that breaks spoils the process."""

    def build(w: Workload, data: Data) -> Contender:
        try:
            inner = form.build(w, data)
            inner.call()
        finally:
            with _fatal(form.peer):
                torch.cuda.synchronize()
        with _fatal(form.peer):
            replay = stopwatch.capture(inner.call)
            replay()
            torch.cuda.synchronize()
        return Contender(replay, inner.results)

    return replace(form, build=build)


@contextmanager
def _fatal(peer: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # PyTorch's exceptions share no narrower base.
        raise PeerError(peer, first_line(error)) from error


def fill_compiler_cache(w: Workload) -> None:
    """Compiles FlexAttention, which later processes then find in PyTorch's cache on disk."""
    torch.compiler.reset()
    for form in forms(w):
        if form.peer == FLEX:
            form.build(w, Data.unset(w)).call()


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
