"""attnc's speed beside the peers' and the machine's ceilings."""

from dataclasses import replace
from functools import partial

import ceilings
from comparison import compare, share
from forms import Peers
from ours import Setup, check, pose
from peers import forms
from reference import Reference
from report import Figure, Row, Section
from timing import Entry, race
from workloads import DECODE, PAGED, PATTERNS, PREFILL, THREADS, TRAINING, Data, Workload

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
            "Masks",
            "FlexAttention's block mask is built beforehand, outside the timing. attnc has no such step.",
            {w.name: partial(_prefill, setup, w) for w in PATTERNS},
        ),
        Section(
            "Decode",
            "The rate counts keys and values once. Times include the call from Python. ONNX Runtime has its"
            " arrays bound beforehand. attnc takes NumPy's arrays at each call, or PyTorch's for bf16.",
            {w.name: partial(_decode, setup, w) for w in DECODE},
        ),
        Section(
            "Paged decode",
            "The decode-gqa workload in shuffled pages of 16 slots, against `decode` on contiguous memory.",
            {w.name: partial(_paged, setup, w) for w in PAGED},
        ),
        Section(
            "Training",
            "The forward and the backward pass, at 14·D flops for each visible score. All are causal. Plain"
            " PyTorch is the formula in matmuls and a softmax, over every score.",
            {w.name: partial(_prefill, setup, w) for w in TRAINING},
        ),
    ]


def _prefill(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference = Reference.of(w, data)
    ours = Entry("attnc", pose(w, data).checked_call(setup, reference))
    peers = Peers(forms(w), w, data, reference) if setup.peers else None
    fma = ceilings.fma_peak()
    bf16 = ceilings.bf16_peak() if w.dtype == "bf16" else None
    groups = [[ours], fma.loops, bf16.loops if bf16 else [], peers.entries if peers else []]
    row = Row(w.name, samples=race(groups, setup.rounds))

    flops = w.flops()
    compare(row, ours, peers, flops, "GFLOP/s", w.speedup)
    row.cells["of the FMA peak"] = share(flops / ours.seconds, fma, "GFLOP/s", w.percent)
    if bf16:
        row.cells["of the bf16 peak"] = share(flops / ours.seconds, bf16, "GFLOP/s")
    return [row]


def _decode(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference, problem = Reference.of(w, data), pose(w, data)
    kernel = problem.compile(setup)
    if w.dtype != "bf16":
        kernel.use_numpy()
    ours = Entry("attnc", check(problem.contender(kernel), reference))
    peers = Peers(forms(w), w, data, reference) if setup.peers else None
    memory = ceilings.read_bandwidth() if w.cache_bytes() > CACHED_BYTES else None
    fma = ceilings.fma_peak() if w.arithmetic else None
    alone = None
    if w.scaling:
        alone = Entry("attnc, 1 thread", problem.checked_call(replace(setup, threads=1), reference))
    groups = [
        [ours],
        [alone] if alone else [],
        memory.loops if memory else [],
        fma.loops if fma else [],
        peers.entries if peers else [],
    ]
    row = Row(w.name, samples=race(groups, setup.rounds))

    compare(row, ours, peers, w.cache_bytes(), "GB/s", w.speedup)
    if memory:
        row.cells["of the bandwidth"] = share(w.cache_bytes() / ours.seconds, memory, "GB/s", w.percent)
    if fma:
        row.cells["of the FMA peak"] = share(w.flops() / ours.seconds, fma, "GFLOP/s", w.arithmetic)
    if alone:
        row.cells[f"{THREADS} threads over 1"] = Figure(alone.seconds / ours.seconds, "×", w.scaling)
    return [row]


def _paged(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference = Reference.of(w, data)
    paged = Entry("paged", pose(w, data).checked_call(setup, reference))
    decode = Entry("decode", pose(replace(w, page_size=0), data).checked_call(setup, reference))
    row = Row(w.name, samples=race([[paged], [decode]], setup.rounds))
    for entry in paged, decode:
        row.cells[entry.name] = Figure(w.cache_bytes() / entry.seconds / 1e9, "GB/s")
    row.cells["time over decode's"] = Figure(paged.seconds / decode.seconds, "×", at_most=1.15)
    return [row]
