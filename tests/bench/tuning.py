"""How close the untuned and the tuned schedule come to the best of an exhaustive sweep."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from build import ATTNC, execute
from ours import Setup, description, pose
from reference import Reference
from report import Figure, Row, Section, duration
from timing import Entry, race, seconds_of
from workloads import Data, Workload

WORKLOADS = [
    Workload("tuning-decode-gqa", 32, 8, 1, 8192, 128),
    Workload("tuning-decode-mqa", 8, 1, 1, 32768, 128, dtype="f16"),
    Workload("tuning-prefill", 12, 12, 256, 256, 64),
    Workload("tuning-prefill-causal", 8, 2, 512, 512, 128, causal=True),
]


@dataclass(frozen=True)
class Search:
    schedule: str
    trials: int
    seconds: float

    def __str__(self) -> str:
        return f"`{self.schedule}`, from {self.trials} candidates in {self.seconds:.1f} s"


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Tuning",
            "The time of the untuned choice and of `attnc tune`'s, over that of `attnc tune --exhaustive`'s."
            " All three are timed again here, in turn.",
            {w.name: partial(_compare, setup, w) for w in WORKLOADS},
        )
    ]


def _compare(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference, problem = Reference.of(w, data), pose(w, data)
    arguments = [*description(w, problem), *setup.flags(), "--threads", str(setup.threads)]
    quick, sweep = _tune(arguments), _tune([*arguments, "--exhaustive"])
    # Two searches that agree share an entry, so that noise cannot tell them apart.
    choices = setup.pins, quick.schedule, sweep.schedule
    entries = {
        pins: Entry(pins or "untuned", problem.checked_call(replace(setup, pins=pins), reference))
        for pins in choices
    }
    row = Row(w.name, samples=race([[entry] for entry in entries.values()], setup.rounds))
    untuned, tuned, best = (entries[pins] for pins in choices)
    row.cells["exhaustive"] = duration(best.seconds)
    row.cells["tuned"] = Figure(tuned.seconds / best.seconds, "×", at_most=1.1)
    row.cells["untuned"] = Figure(untuned.seconds / best.seconds, "×", at_most=1.25)
    row.notes = [f"tuned is {quick}", f"exhaustive is {sweep}"]
    return [row]


def _tune(arguments: list[str]) -> Search:
    """Searches in a cache of its own, so that nothing else sees the result."""
    with TemporaryDirectory() as cache:
        seconds = seconds_of(partial(execute, ATTNC, "tune", *arguments, cache=Path(cache)))
        [record] = json.loads(Path(cache, "tuning.json").read_text())["records"]
    return Search(record["schedule"], len(record["trials"]), seconds)
