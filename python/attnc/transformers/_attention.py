"""The attention function that a model's layers call."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.utils.output_capturing import _active_collector

from attnc import dsl
from attnc.torch._function import function
from attnc.transformers._conditions import Conditions
from attnc.transformers._masks import LazyMask
from attnc.transformers._models import is_inert


@dsl.variant
def ranged_attention(s: dsl.Spec) -> None:
    """Attention in which each query may have its own range of keys, and its own sink."""
    a = dsl.PaddedBatch(s)
    b, h, i, j, e = a.b, a.heads.h, a.i, a.j, a.heads.e
    square = [b, h, i, a.kv_len]
    starts = s.optional_input("key_starts", [b, i], types=dsl.INDEX_TYPES, broadcast=True)
    ends = s.optional_input("key_ends", [b, i], types=dsl.INDEX_TYPES, broadcast=True)
    mask = s.optional_input("mask", square, types=["bool"], broadcast=True)
    bias = s.optional_input("bias", square, broadcast=True)
    sinks = s.optional_input("sinks", [b, h, i], broadcast=True)
    scores = a.scores(s)

    visible = scores.visible(True if mask is None else mask[b, h, i, j])
    if starts is not None:
        visible &= j >= starts[b, i]
    if ends is not None:
        visible &= j < ends[b, i]
    score = scores.score(a.product(), None if bias is None else bias[b, h, i, j])
    p = dsl.softmax(j, score, visible, -torch.inf if sinks is None else sinks[b, h, i])
    weight = dsl.with_dropout(s, p, [b, h, i, j])
    # Models want the heads of a token side by side.
    s.output("out", a.q.dtype, [b, i, h, e])[b, i, h, e] = dsl.sum(j, weight * a.value())
    if s.flag("weights"):
        s.output("weights", a.q.dtype, square)[b, h, i, j] = weight


_FUNCTIONS = {
    (causal, weights): function(ranged_attention, causal=causal, weights=weights)
    for causal in (False, True)
    for weights in (False, True)
}


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    output_attentions: bool | None = False,
    sinks: Tensor | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """A mask alone says which keys are visible. With none, a causal layer's prompt starts at the first key.

    `s_aux` has a sink for each head, and `sinks` is broadcast to [batch, heads, queries, 1].
    """
    for name, given in others.items():
        if given is not None:
            _check_argument(module, name, given, query, attention_mask)
    if sinks is not None and (s_aux is not None or sinks.dim() != 4 or sinks.size(3) != 1):
        raise _refusal(module, "'sinks' must be [batch, heads, queries, 1], and cannot come with 's_aux'")

    bias = position_bias
    if attention_mask is None:
        causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        conditions = _unmasked(module, bool(causal), sliding_window, query.size(2), key.size(2))
    elif _is_lazy(attention_mask, query, key):
        conditions = attention_mask.conditions
        if query.requires_grad:
            attention_mask.warn_of_lost_packing(others.get("position_ids"))
    elif attention_mask.dtype == torch.bool:
        conditions = Conditions(mask=attention_mask[..., : key.size(2)])
    else:
        added = attention_mask[..., : key.size(2)]
        added = added if added.is_floating_point() else added.to(query.dtype)
        conditions, bias = Conditions(), added if bias is None else bias + added

    results = _FUNCTIONS[conditions.causal, bool(output_attentions) or _is_recording_attentions()](
        q=query,
        k=key,
        v=value,
        key_starts=conditions.key_starts,
        key_ends=conditions.key_ends,
        mask=conditions.mask,
        bias=bias,
        sinks=sinks[..., 0] if sinks is not None else None if s_aux is None else s_aux.reshape(1, -1, 1),
        q_offset=conditions.q_offset,
        window_left=conditions.window_left,
        window_right=conditions.window_right,
        scale=scaling,
        softcap=softcap,
        dropout=dropout or None,
    )
    return results["out"], results.get("weights")


def _is_lazy(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    return (
        isinstance(mask, LazyMask) and not mask.is_built() and mask.shape[2:] == (query.size(2), key.size(2))
    )


def _unmasked(module: Any, causal: bool, window: int | None, queries: int, keys: int) -> Conditions:
    conditions = Conditions(causal=True, q_offset=0 if queries > 1 else keys - 1) if causal else Conditions()
    if window is None or window >= keys:
        return conditions
    if not causal:  # Models disagree on how far such a window reaches.
        raise _refusal(module, "it gives a two-sided 'sliding_window', but no mask that applies it")
    return replace(conditions, window_left=window - 1)


def _check_argument(module: Any, name: str, given: Any, query: Tensor, mask: Tensor | None) -> None:
    """A few arguments are for kernels that take no mask. Where there is a mask, it says the same."""
    if name in ("indices", "block_indices"):
        is_lost = mask is None
    elif name == "cu_seq_lens_q":
        # The boundaries of packed text also reach a model's vision layers, whose tokens they do not count.
        is_lost = mask is None and len(given) > len(query) + 1 and given[-1] == len(query) * query.size(2)
    elif is_inert(module, name):
        return
    else:
        raise _refusal(module, f"it passes the argument '{name}', which attnc does not know")
    if is_lost:
        raise _refusal(module, f"it selects keys with '{name}', and gives no mask that says the same")


def _refusal(module: Any, cause: str) -> ValueError:
    return ValueError(f"attnc cannot run {type(module).__name__}: {cause}. Use another attn_implementation")


def _is_recording_attentions() -> bool:
    """Some models, such as GPT-2, do not tell their layers about `output_attentions`."""
    recorded = _active_collector.global_var if torch.compiler.is_compiling() else _active_collector.get()
    return recorded is not None and any(name.endswith("attentions") for name in recorded)
