"""attnc's speed on a GPU, beside the peers' and the card's ceilings."""

import gc
from functools import cache, partial

import torch
from ceilings import Ceiling
from forms import Peers
from ours import pose
from reference import Reference
from report import Figure, Row, Section, duration
from timing import fastest, race
from workloads import Data, Workload

from gpu import ceilings
from gpu.cases import DECODE, PREFILL, TRAINING, VARIANTS
from gpu.options import FLASH, FLEX, Options
from gpu.ours import ESTIMATED, TUNED, Ours, legend
from gpu.peers import captured, forms
from gpu.stopwatch import Stopwatch


def sections(options: Options) -> list[Section]:
    def section(title: str, explanation: str, workloads: list[Workload], rival: str | None) -> Section:
        cases = {w.name: partial(_measure, w, rival, options) for w in workloads}
        return Section(title, " ".join([explanation, *legend(options)]), cases)

    return [
        section("Prefill", "TFLOP/s of visible scores, in batches of 16k tokens.", PREFILL, FLASH),
        section("Variants", "TFLOP/s of visible scores. All are causal.", VARIANTS, FLEX),
        section("Decode", "GB/s of keys and values, on a cold L2. No peer's cache is paged.", DECODE, None),
        section("Training", "TFLOP/s of both passes, at 14·D flops a visible score.", TRAINING, FLEX),
    ]


def conditions() -> dict[str, object]:
    card = torch.cuda.get_device_properties(0)
    return {
        "GPU": f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors",
        "PyTorch": f"{torch.__version__}, with cuDNN {torch.backends.cudnn.version()}",
    }


@cache
def _equipment(decode: bool) -> tuple[Stopwatch, Ceiling]:
    stopwatch = Stopwatch(cold=decode)
    return stopwatch, (ceilings.copy_bandwidth if decode else ceilings.matmul_peak)(stopwatch)


def _measure(w: Workload, rival: str | None, options: Options) -> list[Row]:
    """`rival` is the peer that attnc is held against, or None for the fastest."""
    gc.collect()  # Freeing the last workload's graphs during a capture would spoil it.
    stopwatch, ceiling = _equipment(w.is_decode)
    for loop in ceiling.loops:
        loop.samples = []
    data = Data.random(w)
    reference = Reference.of(w, data)
    ours = Ours(pose(w, data), reference, stopwatch, options)
    chosen = [captured(form, stopwatch) for form in forms(w) if form.peer in options.peers]
    peers = Peers(chosen, w, data, reference)
    groups = [[entry] for entry in ours.entries + peers.entries] + [ceiling.loops]

    row = Row(w.name, samples=race(groups, options.rounds, stopwatch.turn))
    _tabulate(row, w, ours, peers, options)
    if ours.entries:
        _compare(row, w, ours, peers, rival, ceiling)
    row.notes = [_schedules(ours), *ours.refusals, *peers.notes()]
    row.failure = "; ".join(ours.faults) or None
    return [row]


def _rate(w: Workload, per_second: float, remark: str = "") -> Figure:
    scale, unit = (1e9, "GB/s") if w.is_decode else (1e12, "TFLOP/s")
    return Figure(per_second / scale, unit, remark=remark)


def _work(w: Workload) -> int:
    return w.cache_bytes() if w.is_decode else w.flops()


def _tabulate(row: Row, w: Workload, ours: Ours, peers: Peers[Workload, Data], options: Options) -> None:
    work = _work(w)
    for entry in ours.entries:
        if entry.name == ESTIMATED:
            row.cells["time"] = duration(entry.seconds)
        row.cells[entry.name] = _rate(w, work / entry.seconds)
    for peer in options.peers:
        if best := peers.best_form(peer):
            form, seconds = best
            row.cells[peer] = _rate(w, work / seconds, form.detail)


def _compare(
    row: Row, w: Workload, ours: Ours, peers: Peers[Workload, Data], rival: str | None, ceiling: Ceiling
) -> None:
    """Of attnc's best entry."""
    best = fastest(ours.entries)
    if len(ours.entries) > 1:
        row.cells["best"] = best.name
    if rival is None and peers.entries:
        row.cells["over peers"] = Figure(fastest(peers.entries).seconds / best.seconds, "×", w.speedup)
    elif rival and (form := peers.best_form(rival)):
        row.cells[f"over {rival}"] = Figure(form[1] / best.seconds, "×", w.speedup)
    row.cells["ceiling"] = _rate(w, ceiling.rate)
    row.cells["of it"] = Figure(100 * _work(w) / best.seconds / ceiling.rate, "%", w.percent)


def _schedules(ours: Ours) -> str:
    """The estimated schedule, and the choices in which the tuned one differs."""
    estimated = ours.schedules.get(ESTIMATED, "no schedule")
    if TUNED not in ours.schedules:
        return estimated
    changes = [choice for choice in ours.schedules[TUNED].split() if choice not in estimated.split()]
    return f"{estimated}; tuned: {' '.join(changes) or 'the same'}"
