"""The gated attention layer in PyTorch: eager and compiled, each with SDPA and with the plain formula."""

from collections.abc import Callable
from functools import partial

import torch
from forms import Form
from gate_layer import Layer, LayerData
from gradients import compiled, contender
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from workloads import Contender

# Takes q, k and v as [B, M, H, R, C] and the two biases, and gives the shape of q.
Attention = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def forms() -> list[Form[Layer, LayerData]]:
    return [
        Form(peer, detail, partial(_build, attention, peer == "compiled"))
        for peer in ("eager", "compiled")
        for detail, attention in (("SDPA", _sdpa), ("formula", _formula))
    ]


def _sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
    """Its fused kernel takes four axes and one bias."""
    out: Tensor = scaled_dot_product_attention(*(t.flatten(0, 1) for t in (q, k, v, mask + bias)))
    return out.view(q.shape)


def _formula(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
    scores = (q * q.shape[-1] ** -0.5 @ k.mT).add_(mask).add_(bias)
    return torch.softmax(scores, dim=-1) @ v


def _build(attention: Attention, compiles: bool, layer: Layer, data: LayerData) -> Contender:
    def mix(t: dict[str, Tensor]) -> Tensor:
        """Apart, so that q, k and v are freed before the gate is computed."""
        qkv = linear(t["query"], t["qkv_weight"].flatten(0, 2)).unflatten(-1, t["qkv_weight"].shape[:3])
        q, k, v = (part.transpose(2, 3) for part in qkv.unbind(3))
        return attention(q, k, v, t["src_mask"], t["nonbatched_bias"]).transpose(2, 3).flatten(3)

    def forward(**t: Tensor) -> Tensor:
        mixed = mix(t)
        gate = torch.addmm(t["gate_bias"].flatten(), t["query"].flatten(0, 2), t["gate_weight"].flatten(1))
        gated = gate.sigmoid_() * mixed.flatten(0, 2)
        return torch.addmm(t["out_bias"], gated, t["out_weight"].flatten(0, 1)).view(t["query"].shape)

    return contender(compiled(forward) if compiles else forward, data.inputs, layer.learned, data.grad_out)
