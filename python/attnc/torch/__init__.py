"""attnc's kernels as PyTorch functions, with autograd, autocast and `torch.compile`."""

from attnc.torch._flex import flex_attention
from attnc.torch._function import Function, function
from attnc.torch._ring import ring_attention, zigzag_positions
from attnc.torch._sdpa import scaled_dot_product_attention

__all__ = [
    "Function",
    "flex_attention",
    "function",
    "ring_attention",
    "scaled_dot_product_attention",
    "zigzag_positions",
]
