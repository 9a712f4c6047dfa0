"""The command line of `./dev gpu-check`."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

DESCRIPTION = """Tests attnc on this machine's GPU, and times it beside PyTorch and the card's ceilings.

The exit status is 1 if attnc fails or gives a wrong output. A missed target is only reported."""

TESTS, SANITIZER, PYTHON, AHEAD_OF_TIME, SPEED, TUNE = SECTIONS = (
    "tests",
    "sanitizer",
    "python",
    "ahead-of-time",
    "speed",
    "tune",
)
FLASH, CUDNN, EFFICIENT, FLEX, FLA, EAGER, COMPILED, SDPA, BF16 = PEERS = (
    "flash",
    "cudnn",
    "efficient",
    "flex",
    "fla",
    "eager",
    "compiled",
    "sdpa",
    "bf16",
)
# Those that keep their kernels on disk, apart from FLA.
COMPILING_PEERS = FLEX, COMPILED, BF16


@dataclass(frozen=True)
class Options:
    sections: list[str]
    only: list[str]
    list_cases: bool
    tests: str
    peers: list[str]
    schedules: list[str]
    rounds: int
    tune_seconds: float
    seconds: float
    jobs: int
    out: Path | None

    def numbered_schedules(self) -> dict[str, str]:
        return {f"S{number}": pins for number, pins in enumerate(self.schedules, 1)}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=DESCRIPTION)
    add = parser.add_argument
    add(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all but tune)"
    )
    add("--only", action="append", default=[], metavar="GLOB", help="time these; 'paged' matches 'paged-*'")
    add("--list", dest="list_cases", action="store_true", help="print the names of the workloads")
    add("--tests", default="*", metavar="FILTER", help="a GoogleTest filter, for the sanitizer too")
    add("--peer", dest="peers", action="append", choices=PEERS, help="time only these peers")
    add("--no-peers", dest="peers", action="store_const", const=[], help="time only attnc and the ceilings")
    add("--schedule", dest="schedules", action="append", default=[], metavar="PINS", help="time this one too")
    add("--rounds", type=_count, default=5, help="turns for each contender (default: %(default)s)")
    add("--tune-seconds", type=_count, default=3, help="for each workload (default: %(default)s)")
    add("--seconds", type=_count, default=350, help="stop by then, and report (default: %(default)s)")
    add("--jobs", type=_count, default=len(os.sched_getaffinity(0)), help="(default: the processor's cores)")
    add("--out", type=Path, metavar="FOLDER", help="also write report.md, results.json and log.txt there")
    return parser


def read_options(parser: argparse.ArgumentParser) -> Options:
    args = parser.parse_intermixed_args()
    for section in args.sections:
        if section not in SECTIONS:
            parser.error(f"there is no section '{section}'; there are: {', '.join(SECTIONS)}")
    args.sections = args.sections or [section for section in SECTIONS if section != TUNE]
    args.peers = list(PEERS) if args.peers is None else args.peers
    return Options(**vars(args))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"it is '{text}', but it must be a whole number of at least 1")
    return int(text)
