"""Registers `attn_implementation="attnc"` with Hugging Face transformers. `import attnc` sees to that."""

from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.modeling_utils import AttentionInterface

from attnc.torch._function import function

# Models want the heads of a token side by side, and this layout writes them so.
_FUNCTIONS = {
    (causal, weights): function("sdpa", layout="bshd", causal=causal, weights=weights)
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
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Padding and windows come in the mask. With none, a prompt is causal from its first key on."""
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = bool(is_causal and attention_mask is None and query.size(2) > 1)
    mask, bias = None, position_bias
    if attention_mask is not None:
        attention_mask = attention_mask[..., : key.size(2)]
        if attention_mask.dtype == torch.bool:
            mask = attention_mask
        else:
            bias = attention_mask if bias is None else bias + attention_mask
    results = _FUNCTIONS[causal, bool(output_attentions)](
        q=query.transpose(1, 2),
        k=key.transpose(1, 2),
        v=value.transpose(1, 2),
        mask=mask,
        bias=bias,
        sinks=s_aux,
        scale=scaling,
        softcap=softcap,
        dropout=dropout or None,
        q_offset=0 if causal else None,
    )
    return results["out"], results.get("weights")


AttentionInterface.register("attnc", attention)
AttentionMaskInterface.register("attnc", sdpa_mask)
