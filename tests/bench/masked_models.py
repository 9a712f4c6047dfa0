"""Whole models whose masks hide most keys, with "attnc" and with "sdpa" as their attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from isolation import in_new_process
from model import CONTEXT, compare_step
from ours import Setup
from report import Figure, Row, Section
from resident import MIB, peak_rise
from torch import Tensor

# A sixth of SmolLM2-135M's layers and vocabulary, which keeps the shares of its work and takes less time.
SIZES = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 5,
    "vocab_size": 8192,
}
WINDOW = 1024
# As shares of the context.
DOCUMENTS = 0.31, 0.07, 0.22, 0.12, 0.04, 0.24
MASK_LENGTHS = 8192, 32768
TARGET = 1.3

Step = Callable[[Any], Tensor]


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Whole models with masks",
            f"Five layers of SmolLM2's shape with random weights, in f32, at {CONTEXT} tokens. The padded"
            f" batch has one whole prompt and one of half that length. The window is {WINDOW} keys."
            f" Fine-tuning is a forward and a backward pass over {len(DOCUMENTS)} packed documents.",
            {
                "model-padded": partial(_compare, setup, "left-padded batch", 2, None, _padded),
                "model-window": partial(_compare, setup, "sliding window", 1, WINDOW, _windowed),
                "model-packed": partial(_compare, setup, "packed fine-tuning", 1, None, _packed),
            },
        ),
        Section(
            "Memory for masks",
            "The rise in peak resident memory over a whole model of one small layer, in a new process, with a"
            " sliding window and padding or packing. It is linear in N if a token's share does not grow.",
            {"model-masks": _mask_memory},
        ),
    ]


def _model(window: int | None, **sizes: int) -> Any:
    import attnc  # noqa: F401
    from transformers import MistralConfig, MistralForCausalLM

    torch.manual_seed(0)
    config = MistralConfig(
        **SIZES | sizes, sliding_window=window, use_cache=False, attn_implementation="attnc"
    )
    return MistralForCausalLM(config)


def _tokens(batch: int, length: int) -> Tensor:
    return torch.randint(256, (batch, length), generator=torch.Generator().manual_seed(0))


def _padded(model: Any, length: int = CONTEXT) -> Any:
    real = torch.arange(length) >= torch.tensor([[0], [length // 2]])
    with torch.no_grad():
        return model(_tokens(2, length), attention_mask=real, logits_to_keep=1).logits


def _windowed(model: Any) -> Any:
    with torch.no_grad():
        return model(_tokens(1, CONTEXT), logits_to_keep=1).logits


def _packed(model: Any, length: int = CONTEXT) -> Any:
    positions = torch.cat([torch.arange(int(share * length) + 1) for share in DOCUMENTS])[None, :length]
    tokens = _tokens(1, length)
    model.zero_grad()
    model(tokens, position_ids=positions, labels=tokens.masked_fill(positions == 0, -100)).loss.backward()
    gradient = model.model.layers[0].self_attn.k_proj.weight.grad
    return gradient / gradient.abs().max()


def _compare(setup: Setup, name: str, batch: int, window: int | None, step: Step) -> list[Row]:
    model = _model(window)
    return [compare_step(name, model, partial(step, model), batch * CONTEXT, min(setup.rounds, 3), TARGET)]


def _mask_memory() -> list[Row]:
    rows = []
    for name, step in ("left-padded batch", _padded), ("packed fine-tuning", _packed):
        peaks = {length: in_new_process(partial(_peak, step, length)) for length in MASK_LENGTHS}
        row = Row(name, {f"N = {length}": Figure(peak / MIB, "MiB") for length, peak in peaks.items()})
        short, long = (peak / length for length, peak in peaks.items())
        # A tenth is allowed for the way in which Linux counts. A dense mask would multiply it as N does.
        row.cells["a token, over the shorter's"] = Figure(long / short, "×", at_most=1.1)
        rows.append(row)
    return rows


def _peak(step: Callable[[Any, int], Tensor], length: int) -> int:
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = _model(WINDOW, hidden_size=64, intermediate_size=64, num_hidden_layers=1, vocab_size=256, **heads)
    return peak_rise(partial(step, model, length), warm=True)
