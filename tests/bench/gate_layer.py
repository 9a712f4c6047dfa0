"""AlphaFold's gated attention layer as a workload: its data, its work and its float64 answer."""

from dataclasses import dataclass

import torch
from gradients import contender
from ours import Problem
from reference import Reference
from torch import Tensor
from workloads import BACKWARD_FLOPS, FORWARD_FLOPS, Tensors, each

# All but `src_mask`, which describes the data.
LEARNED = ("query", "qkv_weight", "nonbatched_bias", "gate_weight", "gate_bias", "out_weight", "out_bias")


@dataclass(frozen=True)
class Layer:
    """In f32, with merged projections, both biases and the gate."""

    name: str
    learned: tuple[str, ...] = ()
    batch: int = 1
    sequences: int = 128
    residues: int = 128
    features: int = 128
    heads: int = 4
    width: int = 32

    def flops(self) -> int:
        """Those of the five projections and of attention. A projection's backward pass is two more."""
        rows = self.batch * self.sequences * self.residues * self.heads * self.width
        projections, attention = 5 * 2 * rows * self.features, rows * self.residues
        if self.learned:
            return 3 * projections + (FORWARD_FLOPS + BACKWARD_FLOPS) * attention
        return projections + FORWARD_FLOPS * attention


@dataclass(frozen=True)
class LayerData:
    inputs: Tensors
    grad_out: Tensor | None

    @staticmethod
    def random(layer: Layer) -> "LayerData":
        """Weights are scaled as a model's are at first, which keeps the softmax and the gate unsaturated."""
        b, m, r, a, h, c = (
            layer.batch,
            layer.sequences,
            layer.residues,
            layer.features,
            layer.heads,
            layer.width,
        )
        generator = torch.Generator().manual_seed(0)

        def normal(*shape: int, fan_in: int = 1) -> Tensor:
            return torch.empty(shape).normal_(std=fan_in**-0.5, generator=generator)

        inputs = {
            "query": normal(b, m, r, a),
            "qkv_weight": normal(3, h, c, a, fan_in=a),
            "src_mask": normal(b, m, 1, 1, r),
            "nonbatched_bias": normal(b, 1, h, r, r),
            "gate_weight": normal(a, h, c, fan_in=a),
            "gate_bias": normal(h, c),
            "out_weight": normal(h, c, a, fan_in=h * c),
            "out_bias": normal(a),
        }
        return LayerData(inputs, normal(b, m, r, a) if layer.learned else None)


def pose(layer: Layer, data: LayerData) -> Problem:
    inputs = data.inputs if data.grad_out is None else data.inputs | {"grad_out": data.grad_out}
    return Problem("gate_attention", inputs, lambda out: out, learned=layer.learned)


def reference(layer: Layer, data: LayerData) -> Reference:
    grad_out = None if data.grad_out is None else data.grad_out.double()
    exact = contender(_definition, each(Tensor.double, data.inputs), layer.learned, grad_out)
    return Reference(exact.results(), "f32")


def _definition(**t: Tensor) -> Tensor:
    q, k, v = torch.einsum("bmra,thca->tbmhrc", t["query"], t["qkv_weight"])
    scores = q @ k.mT / q.shape[-1] ** 0.5 + t["src_mask"] + t["nonbatched_bias"]
    mixed = torch.einsum("bmhrn,bmhnc->bmrhc", torch.softmax(scores, dim=-1), v)
    gate = torch.sigmoid(torch.einsum("bmra,ahc->bmrhc", t["query"], t["gate_weight"]) + t["gate_bias"])
    return torch.einsum("bmrhc,hca->bmra", gate * mixed, t["out_weight"]) + t["out_bias"]
