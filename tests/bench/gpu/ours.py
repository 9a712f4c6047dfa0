"""attnc's entries in a race on a GPU: its estimated schedule, and any others that the command line adds."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import torch
from bridge import Kernel
from build import BRIDGE, AttncError
from ours import Problem, Setup, require_right
from reference import Reference
from timing import Entry

from gpu.options import TUNE, Options
from gpu.stopwatch import Stopwatch

ESTIMATED, TUNED = "attnc", "tuned"

Value = TypeVar("Value")


class Ours:
    """The kernels that give the right output, as entries for a race, and why the rest do not."""

    def __init__(
        self, problem: Problem, reference: Reference, stopwatch: Stopwatch, options: Options
    ) -> None:
        self._problem, self._reference, self._stopwatch = problem, reference, stopwatch
        self.entries: list[Entry] = []
        self.schedules: dict[str, str] = {}
        self.refusals: list[str] = []
        self.faults: list[str] = []

        setups = _setups(options)
        kernels = self._compile(setups, options.jobs)
        for name, kernel in kernels.items():
            with self._blaming(name):
                self._enter(name, kernel)
        if TUNE in options.sections and ESTIMATED in self.schedules:
            self._tune(kernels[ESTIMATED], setups[ESTIMATED], options.tune_seconds)

    def _compile(self, setups: dict[str, Setup], jobs: int) -> dict[str, Kernel]:
        # A new thread gets PyTorch's context with its first call to CUDA.
        with ThreadPoolExecutor(jobs, initializer=torch.cuda.synchronize) as pool:
            futures = {name: pool.submit(self._problem.bind, setup) for name, setup in setups.items()}
        kernels = {}
        for name, future in futures.items():
            try:
                kernels[name] = future.result()
            except AttncError as error:
                (self.refusals if setups[name].pins else self.faults).append(f"{name}: {error}")
        return kernels

    def _tune(self, estimated: Kernel, setup: Setup, seconds: float) -> None:
        with self._blaming(TUNED):
            self._enter(TUNED, self._problem.bind(replace(setup, pins=estimated.tune(seconds))))

    def _enter(self, name: str, kernel: Kernel) -> None:
        """The output that is checked is that of the very graph that is timed."""
        outputs = kernel.bind_memory()
        replay = self._stopwatch.capture(lambda: kernel.run(torch.cuda.current_stream().cuda_stream))
        for output in outputs.values():
            output.fill_(torch.nan)
        replay()
        results = self._problem.results(outputs)
        if spoilt := [f"'{output}'" for output, tensor in results.items() if tensor.isnan().any()]:
            raise AttncError(f"part of {', '.join(spoilt)} is unwritten or NaN")
        require_right(results, self._reference)
        self.schedules[name] = kernel.schedule()
        self.entries.append(Entry(name, replay))

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        """Notes a fault and goes on, unless it has left the GPU unusable."""
        try:
            try:
                yield
            except AttncError as error:
                self.faults.append(f"{name}: {error}")
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise AttncError(f"{name}: {error}") from error


def _numbered(letter: str, values: list[Value]) -> dict[str, Value]:
    return {f"{letter}{number}": value for number, value in enumerate(values, 1)}


def legend(options: Options) -> list[str]:
    extras = _numbered("B", options.bridges) | _numbered("S", options.schedules)
    return [f"{name} is `{value}`." for name, value in extras.items()]


def _setups(options: Options) -> dict[str, Setup]:
    """Every build with every schedule."""
    builds = {"": BRIDGE} | _numbered("B", options.bridges)
    schedules = {"": ""} | _numbered("S", options.schedules)
    return {
        f"{build} {schedule}".strip() or ESTIMATED: Setup(
            options.rounds, bool(options.peers), "cuda", pins, bridge=bridge
        )
        for build, bridge in builds.items()
        for schedule, pins in schedules.items()
    }
