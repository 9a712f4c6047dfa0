"""Times calls in turn, so that a machine whose speed drifts treats them all alike."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

TURN_SECONDS = 0.04
# A rival this many times slower than the best of its group leaves the race after that many rounds.
CUTS = {1: 4.0, 2: 1.5}

# Measures the seconds of a call.
Turn = Callable[[Callable[[], object]], float]


@dataclass
class Entry:
    name: str
    call: Callable[[], object]
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(self.samples)


def fastest(entries: Sequence[Entry]) -> Entry:
    return min(entries, key=lambda entry: entry.seconds)


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(groups: Sequence[Sequence[Entry]], rounds: int, turn: Turn | None = None) -> dict[str, list[float]]:
    """Gives each entry a sample a round, and returns them all. Of a group, only the fastest matters.

    Without `turn`, the host's clock takes the samples.
    """
    samples = {entry.name: entry.samples for group in groups for entry in group}
    for done in range(1, rounds + 1):
        entries = [entry for group in groups for entry in group]
        # Changing direction keeps an entry from always following the same one.
        for entry in entries if done % 2 else reversed(entries):
            entry.samples.append((turn or _take_turn)(entry.call))
        if done in CUTS:
            groups = [_survivors(group, CUTS[done]) for group in groups]
    return samples


def _survivors(group: Sequence[Entry], cut: float) -> list[Entry]:
    return [entry for entry in group if min(entry.samples) <= cut * fastest(group).seconds]


def _take_turn(call: Callable[[], object]) -> float:
    """The median of calls made back to back, which leaves out the waking of a pool and of the caches."""
    _wait_for_idle_pools()
    end = time.perf_counter() + TURN_SECONDS
    times = [seconds_of(call)]
    while time.perf_counter() < end:
        times.append(seconds_of(call))
    return median(times)


def _wait_for_idle_pools() -> None:
    """Workers spin for a while after a call. Forbidding that would slow their owner, so it is waited out."""
    end = time.perf_counter() + 1.0
    while _other_threads_run() and time.perf_counter() < end:
        time.sleep(0.002)


def _other_threads_run() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False
