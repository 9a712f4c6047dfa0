"""The wait for a first result: compiling a new variant, and starting a process that finds it cached."""

import importlib
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from build import ATTNC, execute
from isolation import in_new_process
from ours import Setup, definitions, pose, require_right
from reference import Reference
from report import Figure, Row, Section, duration
from safetensors.torch import load_file, save_file
from timing import Entry, race, seconds_of
from workloads import BY_NAME, Data, Workload

SMALL = [
    Workload("startup-sdpa", 4, 4, 64, 64, 64, causal=True),
    Workload("startup-decode", 8, 2, 1, 256, 64, dtype="f16"),
]


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Compile time",
            "From a spec to a loaded kernel, once each, in one new process with an empty cache. The first"
            " also sets up LLVM.",
            {"compile": partial(in_new_process, partial(_compile_all, setup))},
        ),
        Section(
            "A new process",
            "The whole of `attnc run` on small inputs, from its start to its exit.",
            {w.name: partial(_startup, setup, w) for w in SMALL},
        ),
    ]


def _compile_all(setup: Setup) -> list[Row]:
    rows = []
    with TemporaryDirectory() as cache:
        os.environ["ATTNC_CACHE_DIR"] = cache
        importlib.import_module("package")
        for w in BY_NAME.values():
            seconds = seconds_of(partial(pose(w, Data.unset(w)).compile, setup))
            rows.append(Row(w.name, {"empty cache": Figure(seconds * 1e3, "ms", at_most=500)}))
    return rows


def _startup(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    problem = pose(w, data)
    with TemporaryDirectory() as scratch:
        inputs, outputs, cache = (
            Path(scratch, name) for name in ("in.safetensors", "out.safetensors", "cache")
        )
        save_file(problem.inputs, inputs)
        flags = [*definitions(problem.options), *setup.flags(), "--threads", str(setup.threads)]
        run = partial(execute, ATTNC, "run", problem.spec, "-i", inputs, "-o", outputs, *flags, cache=cache)
        cold = seconds_of(run)
        require_right(problem.results(load_file(outputs)), Reference.of(w, data))
        warm = Entry("warm cache", run)
        row = Row(w.name, samples=race([[warm]], setup.rounds))
    row.cells["empty cache"] = duration(cold)
    row.cells["warm cache"] = Figure(warm.seconds * 1e3, "ms", at_most=100)
    return [row]
