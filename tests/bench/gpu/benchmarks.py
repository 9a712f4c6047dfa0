"""Runs the chosen workloads, each in its turn on a GPU that nothing else uses."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from build import AttncError
from forms import PeerError
from report import Row, Section

from gpu import speed
from gpu.cases import BY_NAME
from gpu.options import FLEX, Options
from gpu.peers import fill_compiler_cache
from gpu.worker import Worker

# A workload that takes longer, apart from its tuning, has hung.
CASE_SECONDS = 90
# Each of these processes holds one workload's tensors.
MOST_COMPILERS = 12


class Benchmarks:
    """Starts PyTorch and compiles FlexAttention in the background, while the caller does other work."""

    def __init__(self, options: Options, chosen: list[str], deadline: float) -> None:
        self._options, self._deadline = options, deadline
        # If time runs out, it is the workloads without a target that are left out.
        self._chosen = sorted(chosen, key=lambda name: not BY_NAME[name].has_target)
        self._worker = Worker()
        compilers = min(MOST_COMPILERS, options.jobs, len(chosen)) if FLEX in options.peers else 0
        self._pool = ThreadPoolExecutor(1 + compilers)
        self._conditions = self._pool.submit(self._worker.run, speed.conditions, self._limit())
        for index in range(compilers):
            self._pool.submit(self._compile, self._chosen[index::compilers])

    def conditions(self) -> dict[str, object]:
        """Waits for the background work, which would disturb a timing."""
        self._pool.shutdown()
        return self._conditions.result()

    def run(self) -> Iterator[tuple[Section, list[Row]]]:
        """Gives the rows of one workload at a time."""
        for name in self._chosen:
            yield _section_of(name, self._options), self._measure(name, self._options)
        self._worker.stop()

    def _limit(self) -> float:
        return max(0.0, min(CASE_SECONDS + self._options.tune_seconds, self._deadline - time.monotonic()))

    def _compile(self, names: list[str]) -> None:
        """Starts on no workload in the second half of the time, which is kept for timing."""
        worker, halfway = Worker(), self._deadline - self._options.seconds / 2
        for name in names:
            with suppress(AttncError):  # It is reported when the workload's turn comes.
                if time.monotonic() < halfway:
                    worker.run(partial(fill_compiler_cache, BY_NAME[name]), self._limit())
        worker.stop()

    def _measure(self, name: str, options: Options) -> list[Row]:
        start = time.monotonic()
        try:
            if self._limit():
                rows = self._worker.run(_section_of(name, options).cases[name], self._limit())
                print(f"measured {name} in {time.monotonic() - start:.0f} s", file=sys.stderr)
                return rows
        except PeerError as error:
            others = [peer for peer in options.peers if peer != error.peer]
            rows = self._measure(name, replace(options, peers=others))
            rows[0].notes.append(f"{error.peer} is left out, since it broke the process: {error.reason}")
            return rows
        except AttncError as error:
            if self._limit():
                return [Row(name, failure=str(error))]
        return [Row(name, notes=["left out, since the time was up"])]


def _section_of(name: str, options: Options) -> Section:
    return next(section for section in speed.sections(options) if name in section.cases)
