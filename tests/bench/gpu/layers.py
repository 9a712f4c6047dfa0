"""Attention with what surrounds it: AlphaFold's gated layer, and a whole model on a padded batch."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gate_layer
import gate_peers
import torch
from gate_layer import Layer, LayerData
from torch import Tensor
from workloads import Contender, Tensors, each

from gpu.options import SDPA
from gpu.trial import Entrant, Trial, entrants, judge_whole


def gate(layer: Layer, device: str = "cuda") -> Trial:
    def move(tensor: Tensor) -> Tensor:
        return tensor.to(device, torch.bfloat16)

    drawn = LayerData.random(layer)
    data = LayerData(each(move, drawn.inputs), None if drawn.grad_out is None else move(drawn.grad_out))
    peers = entrants(gate_peers.forms(), layer, data)
    return Trial(
        gate_layer.pose(layer, data),
        peers,
        lambda: judge_whole(gate_layer.reference(layer, data).answers),
        layer.flops(),
    )


@dataclass(frozen=True)
class PaddedModel:
    """Layers like SmolLM2-135M's, with random weights. The prompts shorten evenly from `length`."""

    batch: int = 8
    length: int = 4096
    layers: int = 8
    device: str = "cuda"


def padded_model(w: PaddedModel) -> Trial:
    from transformers import LlamaConfig, LlamaModel

    shape = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = LlamaConfig(
        **shape, num_hidden_layers=w.layers, vocab_size=1024, max_position_embeddings=w.length
    )
    with torch.device(w.device):
        model = LlamaModel(config).eval().requires_grad_(False).bfloat16()
        tokens = torch.randint(config.vocab_size, (w.batch, w.length))
        present = torch.arange(w.length) >= torch.arange(w.batch)[:, None] * (w.length // w.batch)
    mask = present.long()

    def run(model: Any, implementation: str) -> Tensors:
        model.config._attn_implementation = implementation
        return {"out": model(tokens, attention_mask=mask, use_cache=False).last_hidden_state}

    def build(implementation: str) -> Contender:
        call = partial(run, model, implementation)
        return Contender(call, call)

    def unpadded(states: Tensor) -> Tensor:
        return states[present]

    return Trial(
        partial(build, "attnc"),
        [Entrant(SDPA, "", partial(build, "sdpa"))],
        lambda: judge_whole(each(unpadded, run(deepcopy(model).float(), "sdpa")), unpadded),
        int(present.sum()),
    )
