"""The arguments and results that all of FlashAttention's functions share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Window = Sequence[int]


def score_arguments(
    softmax_scale: float | None, window_size: Window, softcap: float, alibi_slopes: Tensor | None
) -> dict[str, Any]:
    """As the specs take them. What is switched off is left out, so that it is not compiled in."""
    if len(window_size) != 2:
        raise ValueError(f"'window_size' is {window_size}, but it must be a pair (left, right)")
    left, right = window_size
    is_per_batch = isinstance(alibi_slopes, Tensor) and alibi_slopes.dim() == 2
    return {
        "scale": softmax_scale,
        "window_left": left if left >= 0 else None,
        "window_right": right if right >= 0 else None,
        "softcap": softcap if softcap > 0 else None,
        "batch_alibi_slopes" if is_per_batch else "alibi_slopes": alibi_slopes,
    }


def flash_lse(lse: Tensor) -> Tensor:
    """FlashAttention gives +inf for a row that sees no key."""
    return lse.masked_fill(lse == -torch.inf, torch.inf)
