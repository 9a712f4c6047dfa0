"""A whole model in transformers, with "attnc" and with "sdpa" as its attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from build import AttncError
from ours import Setup
from report import Figure, Row, Section
from timing import Entry, race
from torch import Tensor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 4096
IMPLEMENTATIONS = "attnc", "sdpa"
# Attention is a small part of a decoding step, so it takes many turns to tell the two apart.
DECODE_TURNS = 6


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "A whole model",
            f"{MODEL} in f32: a prompt of {CONTEXT} tokens, and one more token after it.",
            {"model": partial(_compare, setup)},
        )
    ]


def _compare(setup: Setup) -> list[Row]:
    import attnc  # noqa: F401
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    prompt = torch.randint(model.config.vocab_size, (1, CONTEXT), generator=torch.Generator().manual_seed(0))
    cache: Any = None

    def prefill() -> Any:
        nonlocal cache
        results = model(prompt, logits_to_keep=1)
        cache = results.past_key_values
        return results.logits

    def decode() -> Any:
        logits = model(prompt[:, :1], past_key_values=cache).logits
        cache.crop(-1)
        return logits

    return [
        compare_step("prefill", model, prefill, CONTEXT, min(setup.rounds, 2)),
        compare_step("decode", model, decode, 1, DECODE_TURNS * setup.rounds, target=1.0),
    ]


def compare_step(
    name: str, model: Any, step: Callable[[], Tensor], tokens: int, rounds: int, target: float | None = None
) -> Row:
    def run(implementation: str) -> Tensor:
        model.config._attn_implementation = implementation
        return step()

    ours, theirs = (Entry(implementation, partial(run, implementation)) for implementation in IMPLEMENTATIONS)
    if not torch.allclose(*map(run, IMPLEMENTATIONS), atol=2e-3):
        raise AttncError(f"the results of {name} differ from those with sdpa")
    row = Row(name, samples=race([[ours], [theirs]], rounds))
    for entry in ours, theirs:
        row.cells[entry.name] = Figure(tokens / entry.seconds, "tokens/s")
    row.cells["over sdpa"] = Figure(theirs.seconds / ours.seconds, "×", target)
    return row
