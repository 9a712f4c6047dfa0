"""attnc's speed on a GPU, beside the peers' and the card's ceilings. This runs in a worker's process."""

import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache

import torch
from ceilings import Ceiling
from forms import first_line
from ours import Problem
from report import Figure, Row, duration
from timing import Entry, race
from workloads import Tensors

from gpu import ceilings, ours
from gpu.cases import BY_NAME, BYTES, FLOPS, TOKEN_RATE, Case, Table
from gpu.options import COMPILING_PEERS, FLA, PEERS, TUNE, Options
from gpu.ours import DEFAULT, TUNED
from gpu.recurrences import share_of_autotuning
from gpu.stopwatch import Stopwatch
from gpu.trial import Entrant, Judge, Trial
from gpu.worker import Blame

SCALES = {FLOPS: 1e12, BYTES: 1e9, TOKEN_RATE: 1}
# An entrant that takes longer to compile and run has hung. Some peers also tune themselves.
OUR_SECONDS, PEER_SECONDS = 30, 75


def conditions(_: Blame) -> dict[str, object]:
    card = torch.cuda.get_device_properties(0)
    return {
        "GPU": f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors",
        "PyTorch": f"{torch.__version__}, with cuDNN {torch.backends.cudnn.version()}",
    }


def _start(case: Case) -> Trial:
    gc.collect()  # Freeing the last workload's graphs during a capture would spoil it.
    torch.cuda.empty_cache()
    # Earlier workloads would add guards to compiled calls, and use up the allowance of recompilations.
    torch.compiler.reset()
    torch.manual_seed(0)
    return case.make()


def _our_entrants(table: Table, trial: Trial, options: Options) -> list[Entrant]:
    if not isinstance(trial.ours, Problem):
        return [Entrant(DEFAULT, "", trial.ours)]
    copies = ours.ways_to_copy() if table.compares_copies else {}
    return ours.pinned(trial.ours, {DEFAULT: ""} | copies | trial.schedules | options.numbered_schedules())


def fill_caches(name: str, options: Options, fla_share: tuple[int, int] | None, blame: Blame) -> None:
    """Compiles a workload's kernels, or a share of FLA's. Later processes find them on disk."""
    table, case = BY_NAME[name]
    trial = _start(case)
    wanted = {FLA} if fla_share else set(COMPILING_PEERS)
    peers = [peer for peer in trial.peers if peer.side in wanted.intersection(options.peers)]
    with ExitStack() as stack:
        if fla_share:
            stack.enter_context(share_of_autotuning(*fla_share))
        for entrant in peers if fla_share else peers + _our_entrants(table, trial, options):
            with suppress(Exception):  # It is reported when the workload's turn comes.
                entrant.build().call()
            with blame(entrant.side, OUR_SECONDS):
                torch.cuda.synchronize()


@cache
def _equipment(unit: str) -> tuple[Stopwatch, Ceiling | None]:
    stopwatch = Stopwatch(cold=unit == BYTES)
    measure = {BYTES: ceilings.copy_bandwidth, FLOPS: ceilings.matmul_peak}.get(unit)
    return stopwatch, measure(stopwatch) if measure else None


class _Field:
    """The entrants that give the right output, as entries for a race, and why the rest do not."""

    def __init__(self, trial: Trial, stopwatch: Stopwatch, blame: Blame) -> None:
        self._trial, self._stopwatch, self._blame = trial, stopwatch, blame
        self._judge: Judge = trial.make_judge()
        self.entries: dict[Entrant, Entry] = {}
        self.refusals: dict[Entrant, str] = {}
        self.faults: dict[Entrant, str] = {}

    def enter(self, entrant: Entrant, seconds: float) -> None:
        """An entrant may refuse a workload, but a faulting kernel or a broken capture spoils the process."""
        with self._blame(entrant.side, seconds):
            try:
                contender = entrant.build()
                results = contender.results()
            except Exception as error:  # The peers' exceptions share no narrower base.
                torch.cuda.synchronize()
                self.refusals[entrant] = first_line(error)
                return
            call = contender.call
            if isinstance(self._trial.ours, Problem):
                is_peer = entrant.side in PEERS
                call = (
                    self._stopwatch.capture(call) if is_peer else self._replayed(contender.results, results)
                )
            call()
            torch.cuda.synchronize()
        if fault := self._judge(results):
            self.faults[entrant] = fault
        else:
            self.entries[entrant] = Entry(entrant.name, call)

    def _replayed(self, compute: Callable[[], Tensors], results: Tensors) -> Callable[[], object]:
        """The results of attnc's that are judged are those of the very graph that is timed."""
        replay = self._stopwatch.capture(lambda: results.update(compute()))
        for tensor in results.values():
            tensor.fill_(torch.nan)
        return replay

    def best_of(self, side: str | None) -> tuple[Entrant, float] | None:
        """After the race: a side's fastest entrant, or that of all the peers, with its seconds."""
        sides = [side] if side else PEERS
        timed = [(entrant, entry.seconds) for entrant, entry in self.entries.items() if entrant.side in sides]
        return min(timed, key=lambda pair: pair[1], default=None)


def measure(name: str, options: Options, left_out: set[str], blame: Blame) -> Row:
    table, case = BY_NAME[name]
    trial = _start(case)
    stopwatch, ceiling = _equipment(table.unit)
    field, row = _Field(trial, stopwatch, blame), Row(name)
    entrants = _our_entrants(table, trial, options) + [
        peer for peer in trial.peers if peer.side in options.peers
    ]
    for entrant in entrants:
        if entrant.side not in left_out:
            field.enter(entrant, PEER_SECONDS if entrant.side in PEERS else OUR_SECONDS)
    if isinstance(trial.ours, Problem) and entrants[0] in field.entries:
        row.notes.append(ours.schedule_of(trial.ours))
        if TUNE in options.sections and TUNED not in left_out:
            with blame(TUNED, OUR_SECONDS + options.tune_seconds):
                pins = ours.schedule_of(trial.ours, options.tune_seconds)
            row.notes.append(
                f"tuned: {' '.join(x for x in pins.split() if x not in row.notes[0].split()) or 'the same'}"
            )
            field.enter(ours.pinned(trial.ours, {TUNED: pins})[0], OUR_SECONDS)

    loops = ceiling.loops if ceiling else []
    for loop in loops:
        loop.samples = []
    groups = [[entry] for entry in field.entries.values()] + [loops]
    calls = None if isinstance(trial.ours, Problem) else 1
    row.samples = race(groups, options.rounds, lambda call: stopwatch.turn(call, calls))
    _tabulate(row, table, case, trial.work, field, ceiling)
    _explain(row, field)
    return row


def _tabulate(row: Row, table: Table, case: Case, work: int, field: _Field, ceiling: Ceiling | None) -> None:
    """The targets are for the schedule that a user gets without asking."""
    default, rival = field.best_of(DEFAULT), field.best_of(table.rival)
    if default:
        row.cells["time"] = duration(default[1])
    for side in dict.fromkeys(entrant.side for entrant in field.entries):
        if best := field.best_of(side):
            entrant, seconds = best
            is_pinned = side not in (*PEERS, DEFAULT)
            remark = str(Figure(rival[1] / seconds, "×")) if rival and is_pinned else entrant.detail
            target = case.rate if side == DEFAULT else None
            row.cells[side] = Figure(work / seconds / SCALES[table.unit], table.unit, target, remark=remark)
    if default and rival:
        row.cells[f"over {table.rival or 'peers'}"] = Figure(rival[1] / default[1], "×", case.speedup)
    if default and ceiling:
        row.cells["ceiling"] = Figure(ceiling.rate / SCALES[table.unit], table.unit)
        row.cells["of it"] = Figure(100 * work / default[1] / ceiling.rate, "%", case.percent)


def _explain(row: Row, field: _Field) -> None:
    """A wrong output of attnc's is a failure, and so is a refusal with nothing pinned."""
    failures: list[str] = []
    for entrant, reason in (field.faults | field.refusals).items():
        fails = entrant.side not in PEERS if entrant in field.faults else entrant.side == DEFAULT
        (failures if fails else row.notes).append(f"{entrant.name}: {reason}")
    row.failure = "; ".join(failures) or None
