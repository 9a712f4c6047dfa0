"""PyTorch's SDPA, FlexAttention and plain operators. Masks and biases are built here, outside the timing."""

from collections.abc import Callable

import torch
from gradients import compiled, contender
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from workloads import Contender, Data, Workload


def _with_bias(w: Workload, data: Data, attend: Callable[..., Tensor], fixed: Tensor | None) -> Contender:
    """A learned bias takes in the fixed one beforehand, which leaves its gradient the same."""
    inputs = data.inputs()
    if fixed is not None:
        inputs["bias"] = fixed if data.bias is None else data.bias + fixed
    return contender(attend, inputs, w.learned, data.grad_out)


def sdpa(w: Workload, data: Data) -> Contender:
    if w.softcap:
        raise NotImplementedError("it has no softcap")
    fixed, grouped = w.whole_bias(), w.heads != w.kv_heads
    causal = w.causal and fixed is None

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        return scaled_dot_product_attention(q, k, v, bias, is_causal=causal, enable_gqa=grouped)

    return _with_bias(w, data, attend, fixed)


def _formula(w: Workload) -> Callable[..., Tensor]:
    """With as few passes over the scores as the operators allow."""
    cap, scale = w.softcap, w.width**-0.5

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        if cap:
            scores = torch.add(bias, (q * (scale / cap) @ k.mT).tanh_(), alpha=cap)
        else:
            scores = (q * scale @ k.mT).add_(bias)
        return torch.softmax(scores, dim=-1) @ v

    return attend


def eager_formula(w: Workload, data: Data) -> Contender:
    return _with_bias(w, data, _formula(w), w.bias(w.indices(w.q_len)))


def compiled_formula(w: Workload, data: Data) -> Contender:
    return _with_bias(w, data, compiled(_formula(w)), w.bias(w.indices(w.q_len)))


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
        visible = w.mask()
        return create_block_mask(lambda b, h, i, j: visible(i, j), None, None, *sizes, w.device)
    return None


def flex(w: Workload, data: Data) -> Contender:
    if w.learned and w.device == "cpu":
        raise NotImplementedError("it has no backward pass on a CPU")
    score_mod, blocks, grouped = _score_mod(w), _block_mask(w), w.heads != w.kv_heads
    function = compiled(flex_attention)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return function(q, k, v, score_mod, blocks, enable_gqa=grouped)

    return contender(attend, data.inputs(), w.learned, data.grad_out)
