"""attnc's speed beside the peers' and the machine's ceilings."""

from dataclasses import replace
from functools import partial

import ceilings
from forms import Peers
from ours import Setup, pose
from peers import PEERS, forms
from report import Figure, Row, Section, duration
from timing import Entry, fastest, race
from workloads import DECODE, PAGED, PREFILL, THREADS, Data, Reference, Workload

# Keys and values of less than this stay in a cache, where the bandwidth of memory is no ceiling.
CACHED_BYTES = 2**24


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Prefill",
            "Only visible scores count as work. Each peer is shown in its fastest form.",
            {w.name: partial(_prefill, setup, w) for w in PREFILL},
        ),
        Section(
            "Decode",
            "The rate counts keys and values once. Times include the call from Python, for which attnc and"
            " ONNX Runtime have their tensors bound beforehand.",
            {w.name: partial(_decode, setup, w) for w in DECODE},
        ),
        Section(
            "Paged decode",
            "The decode-gqa workload in shuffled pages of 16 slots, against `decode` on contiguous memory.",
            {w.name: partial(_paged, setup, w) for w in PAGED},
        ),
    ]


def _prefill(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference = Reference(w, data)
    ours = Entry("attnc", pose(w, data).checked_call(setup, reference))
    peers = Peers(forms(w), w, data, reference) if setup.peers else None
    fma = ceilings.fma_peak()
    bf16 = ceilings.bf16_peak() if w.dtype == "bf16" else None
    groups = [[ours], fma.loops, bf16.loops if bf16 else [], peers.entries if peers else []]
    row = Row(w.name, samples=race(groups, setup.rounds))

    flops = w.flops()
    _compare(row, w, ours, peers, flops, "GFLOP/s")
    row.cells["of the FMA peak"] = _share(flops / ours.seconds, fma, "GFLOP/s", w.percent)
    if bf16:
        row.cells["of the bf16 peak"] = _share(flops / ours.seconds, bf16, "GFLOP/s")
    return [row]


def _decode(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference, problem = Reference(w, data), pose(w, data)
    ours = Entry("attnc", problem.checked_call(setup, reference))
    peers = Peers(forms(w), w, data, reference) if setup.peers else None
    memory = ceilings.read_bandwidth() if w.cache_bytes() > CACHED_BYTES else None
    alone = None
    if w.scaling:
        alone = Entry("attnc, 1 thread", problem.checked_call(replace(setup, threads=1), reference))
    groups = [
        [ours],
        [alone] if alone else [],
        memory.loops if memory else [],
        peers.entries if peers else [],
    ]
    row = Row(w.name, samples=race(groups, setup.rounds))

    _compare(row, w, ours, peers, w.cache_bytes(), "GB/s")
    if memory:
        row.cells["of the bandwidth"] = _share(w.cache_bytes() / ours.seconds, memory, "GB/s", w.percent)
    if alone:
        row.cells[f"{THREADS} threads over 1"] = Figure(alone.seconds / ours.seconds, "×", w.scaling)
    return [row]


def _paged(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference = Reference(w, data)
    paged = Entry("paged", pose(w, data).checked_call(setup, reference))
    decode = Entry("decode", pose(replace(w, page_size=0), data).checked_call(setup, reference))
    row = Row(w.name, samples=race([[paged], [decode]], setup.rounds))
    for entry in paged, decode:
        row.cells[entry.name] = Figure(w.cache_bytes() / entry.seconds / 1e9, "GB/s")
    row.cells["time over decode's"] = Figure(paged.seconds / decode.seconds, "×", at_most=1.1)
    return [row]


def _compare(row: Row, w: Workload, ours: Entry, peers: Peers | None, work: int, unit: str) -> None:
    row.cells["time"] = duration(ours.seconds)
    row.cells["attnc"] = Figure(work / ours.seconds / 1e9, unit)
    if not peers:
        return
    for peer in PEERS:
        if best := peers.best_form(peer):
            form, seconds = best
            row.cells[peer] = Figure(work / seconds / 1e9, unit, remark=form.detail)
        else:
            row.cells[peer] = "cannot run"
    if peers.entries:
        row.cells["over the fastest peer"] = Figure(
            fastest(peers.entries).seconds / ours.seconds, "×", w.speedup
        )
    row.notes = peers.notes()


def _share(rate: float, ceiling: ceilings.Ceiling, unit: str, target: float | None = None) -> Figure:
    return Figure(100 * rate / ceiling.rate, "%", target, remark=f"of {Figure(ceiling.rate / 1e9, unit)}")
