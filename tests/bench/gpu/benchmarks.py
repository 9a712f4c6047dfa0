"""Runs the chosen workloads, each in its turn on a GPU that nothing else uses."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from build import AttncError
from report import Row, Section

from gpu import speed
from gpu.cases import BY_NAME, SCANS
from gpu.options import FLA, Options
from gpu.ours import DEFAULT
from gpu.worker import EntrantError, Worker

# A workload that takes longer, apart from its tuning, has hung.
CASE_SECONDS = 120
# Each of these processes holds one workload's tensors.
MOST_COMPILERS = 14
FLA_SHARES = 6
# The share of the whole time after which compilation stops. The rest is kept for timing.
COMPILING_SHARE = 0.5
# A peer or a pinned schedule that breaks the process this often sits out the remaining workloads.
MOST_BREAKS = 2


class Benchmarks:
    """Starts PyTorch and compiles every contender in the background, while the caller does other work."""

    def __init__(self, options: Options, chosen: list[str], deadline: float) -> None:
        self._options, self._deadline = options, deadline
        # If time runs out, it is the workloads without a target that are left out.
        self._chosen = sorted(chosen, key=lambda name: not BY_NAME[name][1].has_target)
        self._breaks: Counter[str] = Counter()
        self._worker = Worker()
        self._jobs: SimpleQueue[tuple[list[str], tuple[int, int] | None]] = SimpleQueue()
        scans = [case.name for case in SCANS if case.name in chosen and FLA in options.peers]
        for index in range(FLA_SHARES if scans else 0):
            self._jobs.put((scans, (index, FLA_SHARES)))
        # The later tables have the slowest compilers.
        for name in reversed(chosen):
            self._jobs.put(([name], None))
        compilers = min(MOST_COMPILERS, options.jobs, self._jobs.qsize())
        self._pool = ThreadPoolExecutor(1 + compilers)
        self._conditions = self._pool.submit(self._worker.run, speed.conditions, self._limit())
        for _ in range(compilers):
            self._pool.submit(self._compile)

    def conditions(self) -> dict[str, object]:
        """Waits for the background work, which would disturb a timing."""
        self._pool.shutdown()
        return self._conditions.result()

    def run(self) -> Iterator[tuple[Section, list[Row]]]:
        """Gives the rows of one workload at a time."""
        legend = [f"{name} is `{pins}`." for name, pins in self._options.numbered_schedules().items()]
        for name in self._chosen:
            table, start = BY_NAME[name][0], time.monotonic()
            row = self._measure(name, {side for side, count in self._breaks.items() if count >= MOST_BREAKS})
            print(f"{name} took {time.monotonic() - start:.1f} s", file=sys.stderr)
            yield Section(table.title, " ".join([table.explanation, *legend]), {}), [row]
        self._worker.stop()

    def _limit(self) -> float:
        return max(0.0, min(CASE_SECONDS + self._options.tune_seconds, self._deadline - time.monotonic()))

    def _compile(self) -> None:
        """Gives way to the tests, which have a time limit of their own."""
        worker, end = Worker(niceness=5), self._deadline - self._options.seconds * (1 - COMPILING_SHARE)
        with suppress(Empty):
            while time.monotonic() < end:
                names, share = self._jobs.get_nowait()
                for name in names:
                    with suppress(AttncError):  # It is reported when the workload's turn comes.
                        if (seconds := end - time.monotonic()) > 0:
                            worker.run(partial(speed.fill_caches, name, self._options, share), seconds)
        worker.stop()

    def _measure(self, name: str, left_out: set[str]) -> Row:
        try:
            if self._limit():
                return self._worker.run(partial(speed.measure, name, self._options, left_out), self._limit())
        except EntrantError as error:
            if self._limit():
                return self._measure_without(name, left_out, error)
        except AttncError as error:
            if self._limit():
                return Row(name, failure=str(error))
        return Row(name, notes=["left out, since the time was up"])

    def _measure_without(self, name: str, left_out: set[str], error: EntrantError) -> Row:
        self._breaks[error.side] += error.side != DEFAULT
        row = self._measure(name, left_out | {error.side})
        complaint = f"{error.side} broke the process: {error}"
        if self._breaks[error.side] == MOST_BREAKS:
            complaint += "; it sits out the remaining workloads"
        if error.side in self._options.peers:
            row.notes.append(complaint)
        else:
            row.failure = "; ".join(filter(None, [complaint, row.failure]))
        return row
