"""PyTorch's SDPA and compiled FlexAttention. Masks and biases are built here, outside the timing."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from workloads import Contender, Data, Workload


def sdpa(w: Workload, data: Data) -> Contender:
    if w.softcap:
        raise NotImplementedError("it has no softcap")
    q, k, v, bias, grouped = data.q, data.k, data.v, w.whole_bias(), w.heads != w.kv_heads
    causal = w.causal and bias is None

    def call() -> Tensor:
        return scaled_dot_product_attention(q, k, v, bias, is_causal=causal, enable_gqa=grouped)

    return Contender(call, call)


def _score_mod(w: Workload) -> Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor] | None:
    cap, slopes = w.softcap, w.slopes()
    if cap:
        return lambda score, b, h, i, j: cap * torch.tanh(score / cap)
    if w.alibi:
        return lambda score, b, h, i, j: score - slopes[h] * (i - j)
    return None


def _block_mask(w: Workload) -> BlockMask | None:
    lengths, sizes = w.lengths(), (w.q_len, w.kv_len)
    if w.mixed:
        return create_block_mask(lambda b, h, i, j: j < lengths[b], w.batch, None, *sizes, w.device)
    if w.causal:
        return create_block_mask(lambda b, h, i, j: w.visible(i, j), None, None, *sizes, w.device)
    return None


def flex(w: Workload, data: Data) -> Contender:
    q, k, v, score_mod, grouped = data.q, data.k, data.v, _score_mod(w), w.heads != w.kv_heads
    blocks = _block_mask(w)
    # Earlier workloads would add guards to each call, and use up the allowance of recompilations.
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)

    def call() -> Tensor:
        out: Tensor = compiled(q, k, v, score_mod, blocks, enable_gqa=grouped)
        return out

    return Contender(call, call)
