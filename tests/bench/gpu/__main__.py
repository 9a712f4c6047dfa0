"""Runs the sections of `./dev gpu-check`, and reports."""

import os
import sys
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from build import AttncError
from report import Row, Section, markdown, summary, to_json
from selection import choose

from gpu import correctness
from gpu.options import AHEAD_OF_TIME, PYTHON, SPEED, TUNE, Options, make_parser, read_options

if TYPE_CHECKING:
    from gpu.benchmarks import Benchmarks


class Report:
    """Rewrites its files at each result, so that a run that is killed leaves what it has found."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sections: dict[str, Section] = {}
        self._results: dict[str, list[Row]] = {}
        self.conditions: dict[str, object] = {}

    def add(self, section: Section, rows: list[Row]) -> None:
        self._sections[section.title] = section
        self._results.setdefault(section.title, []).extend(rows)
        (self._folder / "results.json").write_text(to_json(self.conditions, self._results))
        (self._folder / "report.md").write_text(str(self))

    def rows(self) -> list[Row]:
        return [row for rows in self._results.values() for row in rows]

    def __str__(self) -> str:
        tables = [markdown(self._sections[title], rows) for title, rows in self._results.items()]
        facts = "".join(f"- {name}: {value}\n" for name, value in self.conditions.items())
        return "\n".join(filter(None, [*tables, facts, summary(self.rows()) + "\n"]))


def chosen_workloads(parser: ArgumentParser, options: Options) -> list[str]:
    from gpu.cases import BY_NAME

    return choose(parser, list(BY_NAME), options.only)


def start_benchmarks(parser: ArgumentParser, options: Options) -> "Benchmarks | None":
    """None without PyTorch, which the tests do not need."""
    deadline = time.monotonic() + options.seconds
    if find_spec("torch") is None:
        return None
    from gpu.benchmarks import Benchmarks

    return Benchmarks(options, chosen_workloads(parser, options), deadline)


def finish_benchmarks(benchmarks: "Benchmarks | None", report: Report) -> None:
    try:
        if benchmarks is None:
            raise AttncError("it is not installed")
        report.conditions |= benchmarks.conditions()
    except AttncError as error:
        note = f"left out, since it needs PyTorch on a GPU: {error}"
        report.add(Section("Speed", "", {}), [Row(SPEED, notes=[note])])
        return
    for section, rows in benchmarks.run():
        report.add(section, rows)


def check(parser: ArgumentParser, options: Options, folder: Path) -> Report:
    report = Report(folder)
    timed = TUNE in options.sections or SPEED in options.sections
    benchmarks = start_benchmarks(parser, options) if timed else None
    with (folder / "log.txt").open("w", buffering=1) as log, ThreadPoolExecutor() as pool:
        tests = correctness.section(options, log)
        chosen = [name for name in tests.cases if name in options.sections]
        # These two use few cores, so they run beside the others.
        aside = {name: pool.submit(tests.measure, name) for name in chosen if name in (PYTHON, AHEAD_OF_TIME)}
        for name in chosen:
            print(f"running {name}", file=sys.stderr)
            report.add(tests, aside[name].result() if name in aside else tests.measure(name))
    if timed:
        finish_benchmarks(benchmarks, report)
    return report


def main() -> int:
    parser = make_parser()
    options = read_options(parser)
    if options.list_cases:
        if find_spec("torch") is None:
            parser.error("--list needs PyTorch")
        print("\n".join(chosen_workloads(parser, options)))
        return 0
    with TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot make the folder '{folder}': {error.strerror}")
        # With no tuning results at hand, attnc is measured as a new user finds it.
        os.environ["ATTNC_CACHE_DIR"] = f"{scratch}/cache"
        # Workloads compile side by side, so none needs a pool of its own.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
        report = check(parser, options, folder)
    print(report, end="")
    return int(any(row.failure for row in report.rows()))


if __name__ == "__main__":
    sys.exit(main())
