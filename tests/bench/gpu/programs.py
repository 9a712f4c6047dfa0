"""Runs the test programs, in as many shards as there are cores."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    output: str
    status: int | None  # None if the program ran out of time.

    def passed(self) -> list[str]:
        return re.findall(r"^\[       OK \] (\S+)", self.output, re.MULTILINE)

    def failed(self) -> list[str]:
        """The tests that failed, and the one that the program crashed in."""
        ended = re.findall(r"^\[ *(?:OK|SKIPPED) *\] (\S+)", self.output, re.MULTILINE)
        started = re.findall(r"^\[ RUN      \] (\S+)", self.output, re.MULTILINE)
        return [name for name in (started[:-1] if self.status is None else started) if name not in ended]


def run(
    command: Sequence[str | Path], deadline: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Runs a program until it ends, or until `time.monotonic()` reaches the deadline."""
    with subprocess.Popen(
        command,
        env={**os.environ, **(variables or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            return Outcome(process.communicate(timeout=deadline - time.monotonic())[0], process.returncode)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # The sanitizer's child goes with it.
            return Outcome(process.communicate()[0], None)


def run_shards(command: Sequence[str | Path], shards: int, deadline: float) -> list[Outcome]:
    def shard(index: int) -> Outcome:
        return run(command, deadline, {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)})

    with ThreadPoolExecutor(shards) as pool:
        return list(pool.map(shard, range(shards)))
