"""What a call through attnc.torch costs when there is next to nothing to compute."""

from functools import partial

import torch
from build import AttncError
from ours import Setup
from report import Figure, Row, Section, duration
from timing import Entry, race

SHAPE = 1, 2, 4, 16
MOST_EXTRA_MICROSECONDS = 10
CASES = {"torch-call": False, "torch-call-autograd": True}


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "A tiny call from PyTorch",
            f"The forward pass on tensors of shape {SHAPE}. With autograd, they require gradients.",
            {name: partial(_compare, setup, name) for name in CASES},
        )
    ]


def _compare(setup: Setup, name: str) -> list[Row]:
    from attnc.torch import scaled_dot_product_attention

    inputs = [torch.randn(SHAPE, requires_grad=CASES[name]) for _ in "qkv"]
    our_call = partial(scaled_dot_product_attention, *inputs)
    their_call = partial(torch.nn.functional.scaled_dot_product_attention, *inputs)
    if not torch.allclose(our_call(), their_call(), atol=1e-5):
        raise AttncError("the result differs from SDPA's")
    ours, theirs = Entry("attnc", our_call), Entry("SDPA", their_call)
    row = Row(name, samples=race([[ours], [theirs]], setup.rounds))
    for entry in ours, theirs:
        row.cells[entry.name] = duration(entry.seconds)
    row.cells["more"] = Figure((ours.seconds - theirs.seconds) * 1e6, "µs", at_most=MOST_EXTRA_MICROSECONDS)
    return [row]
