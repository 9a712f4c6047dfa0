"""The CUDA tests, on the driver and under compute-sanitizer, and those of the Python package."""

import re
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from build import FOLDER
from report import Figure, Row, Section

from gpu import ahead_of_time
from gpu.options import AHEAD_OF_TIME, PYTHON, SANITIZER, TESTS, Options
from gpu.programs import Outcome, run, run_shards

PROGRAM = FOLDER / "tests/cuda_tests"
PYTHON_TESTS = FOLDER / "tests/python/test_gpu.py"
TOOLS = ("memcheck", "racecheck", "synccheck")
# The shares of the whole time. The sanitizer checks as many tests as it can in its share.
TESTS_SHARE, SANITIZER_SHARE = 0.35, 0.12
SANITIZER_FLAGS = ["--error-exitcode", "1", "--report-api-errors", "no", "--require-cuda-init", "no"]
REFUSAL = re.compile(r"Device not supported|Failed to initialize.*|.*not supported on this.*")
# How much of a failure the report quotes. The log has it all.
QUOTED_NAMES, QUOTED_LINES = 8, 12


def section(options: Options, log: TextIO) -> Section:
    cases: dict[str, Callable[[], list[Row]]] = {
        TESTS: partial(_tests, options, log),
        SANITIZER: partial(_sanitizer, options, log),
        PYTHON: partial(_python, options, log),
        AHEAD_OF_TIME: ahead_of_time.check,
    }
    return Section("Tests", "", cases)


def _seconds(options: Options, share: float) -> float:
    """A section's time. One that runs alone has it all."""
    return options.seconds * (share if len(options.sections) > 1 else 1)


def _python(options: Options, log: TextIO) -> list[Row]:
    if not all(map(find_spec, ("pytest", "torch"))):
        return [Row(PYTHON, notes=["left out, since it needs pytest and PyTorch"])]
    start = time.monotonic()
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", str(PYTHON_TESTS)]
    outcome = run(command, start + _seconds(options, TESTS_SHARE))
    log.write(f"# {PYTHON}\n{outcome.output}")
    counts = {word: count for count, word in re.findall(r"(\d+) (passed|failed)", outcome.output)}
    row = Row(PYTHON, {word: counts.get(word, "0") for word in ("passed", "failed")})
    row.cells["time"] = Figure(time.monotonic() - start, "s")
    if outcome.status != 0:
        row.failure = "\n".join(["pytest failed or ran out of time", *_first_complaint(outcome)])
    return [row]


def _tests(options: Options, log: TextIO) -> list[Row]:
    if not PROGRAM.exists():
        return [Row(TESTS, notes=["left out, since the bundle has no cuda_tests"])]
    row = _run(TESTS, [], options.jobs, _seconds(options, TESTS_SHARE), options, log)
    if row.notes and not row.failure:
        row.failure = row.notes.pop()
    return [row]


def _sanitizer(options: Options, log: TextIO) -> list[Row]:
    program = shutil.which("compute-sanitizer")
    if program is None or not PROGRAM.exists():
        return [
            Row(SANITIZER, notes=["left out, since it needs compute-sanitizer on the PATH, and cuda_tests"])
        ]

    def check(tool: str) -> Row:
        shards, seconds = max(1, options.jobs // len(TOOLS)), _seconds(options, SANITIZER_SHARE)
        return _run(tool, [program, "--tool", tool, *SANITIZER_FLAGS], shards, seconds, options, log)

    with ThreadPoolExecutor(len(TOOLS)) as pool:
        return list(pool.map(check, TOOLS))


def _run(name: str, wrapper: list[str], shards: int, seconds: float, options: Options, log: TextIO) -> Row:
    command: list[str | Path] = [*wrapper, PROGRAM, _filter(options.tests, bool(wrapper)), "--gtest_color=no"]
    start = time.monotonic()
    outcomes = run_shards(command, shards, start + seconds)
    output = "".join(outcome.output for outcome in outcomes)
    log.write(f"# {name}\n{output}")
    if refusal := next(filter(None, map(REFUSAL.search, _sanitizer_lines(output))), None):
        return Row(name, notes=[f"compute-sanitizer refused: {refusal[0].strip('= ')}"])

    passed = sum(len(outcome.passed()) for outcome in outcomes)
    failed = [test for outcome in outcomes for test in outcome.failed()]
    row = Row(name, {"passed": str(passed), "failed": str(len(failed))})
    row.cells["time"] = Figure(time.monotonic() - start, "s")
    if any(outcome.status is None for outcome in outcomes):
        row.notes.append(f"stopped after {seconds:.0f} s, before the last tests")
    if bad := next(filter(_went_wrong, outcomes), None):
        row.failure = "\n".join([" ".join(failed[:QUOTED_NAMES]), *_first_complaint(bad)])
    elif not passed and not row.notes:
        row.failure = f"no test matches '{options.tests}'"
    return row


def _filter(chosen: str, sanitized: bool) -> str:
    """Leaves out the tests that need the interpreter, and for the sanitizer those that only compile."""
    wanted, _, unwanted = chosen.partition("-")
    return f"--gtest_filter={wanted or '*'}-Simulated*:{'Builds*:' if sanitized else ''}{unwanted}"


def _sanitizer_lines(output: str) -> list[str]:
    """Without its greeting and its summary."""
    return re.findall(r"^========= (?!COMPUTE-SANITIZER|\w+ SUMMARY)(.+)", output, re.MULTILINE)


def _went_wrong(outcome: Outcome) -> bool:
    return bool(outcome.status or outcome.failed() or _sanitizer_lines(outcome.output))


def _first_complaint(outcome: Outcome) -> list[str]:
    lines = outcome.output.splitlines()
    failures = [number for number, line in enumerate(lines) if line.endswith("Failure")]
    quoted = _sanitizer_lines(outcome.output) or lines[failures[0] if failures else -QUOTED_LINES :]
    return [f"    {line[:200]}" for line in quoted[:QUOTED_LINES]]
