"""Decode from quantised pages, beside pages of f16."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from ours import Setup, pose
from reference import Reference
from report import Figure, Row, Section, duration
from timing import Entry, race
from torch import Tensor
from workloads import BY_NAME, FP8, Data

WORKLOAD = BY_NAME["paged-f16"]
SPEEDUP = 1.25
SCALE = 0.25
NIBBLES_PER_SCALE = 32


def _nibbles(whole: Tensor) -> Tensor:
    pairs = whole.to(torch.int8).unflatten(-1, (-1, 2))
    return (pairs[..., 0] & 15) | (pairs[..., 1] << 4)


# How each format stores whole numbers from -7 to 7, which all of them hold exactly.
FORMATS: dict[str, Callable[[Tensor], Tensor]] = {
    "i8": lambda whole: whole.to(torch.int8),
    "e4m3": lambda whole: whole.to(FP8),
    "e5m2": lambda whole: whole.to(torch.float8_e5m2),
    "4-bit": _nibbles,
}


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Quantised pages",
            "The paged-f16 workload with the same numbers in fewer bits. Each row of 8 bits has a scale, and"
            " so has each run of 32 elements of 4 bits.",
            {f"paged-{name}": partial(_compare, setup, name) for name in FORMATS},
        )
    ]


def _compare(setup: Setup, name: str) -> list[Row]:
    data = Data.random(WORKLOAD)
    for tensor in data.k, data.v:
        tensor.div_(SCALE).round_().clamp_(-7, 7).mul_(SCALE)
    reference, plain = Reference.of(WORKLOAD, data), pose(WORKLOAD, data)
    inputs = dict(plain.inputs)
    for pool in "kv":
        pages = inputs[f"{pool}_pages"]
        runs = (WORKLOAD.width // NIBBLES_PER_SCALE,) if name == "4-bit" else ()
        inputs[f"{pool}_pages"] = FORMATS[name](pages / SCALE)
        inputs[f"{pool}_scale"] = torch.full((*pages.shape[:-1], *runs), SCALE)
    problem = replace(plain, inputs=inputs, options={"page_bits": 4} if name == "4-bit" else {})
    ours = Entry("quantised", problem.checked_call(setup, reference))
    halves = Entry("f16", plain.checked_call(setup, reference))
    row = Row(f"paged-{name}", samples=race([[ours], [halves]], setup.rounds))
    for entry in ours, halves:
        row.cells[entry.name] = duration(entry.seconds)
    row.cells["over f16"] = Figure(halves.seconds / ours.seconds, "×", SPEEDUP)
    return [row]
