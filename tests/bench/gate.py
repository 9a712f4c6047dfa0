"""`gate_attention` beside PyTorch, in time and in peak memory."""

from functools import partial

import ceilings
import gate_peers
import torch
from comparison import compare, share
from forms import Form, Peers
from gate_layer import LEARNED, Layer, LayerData, pose, reference
from isolation import in_new_process
from ours import Setup
from report import Figure, Row, Section
from resident import MIB, peak_rise
from timing import Entry, race

LAYERS = [Layer("gate"), Layer("gate-train", LEARNED)]
SPEEDUP, TRAINING_SPEEDUP = 1.4, 1.2


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Gated attention",
            "AlphaFold's whole layer, projections included. Training adds the gradients of the query and of"
            " every weight and bias. A peak is the rise in resident memory over a call in a new process,"
            " outputs included: attnc's first call, and the second of each peer's fastest form.",
            {layer.name: partial(_compare, setup, layer) for layer in LAYERS},
        )
    ]


def _compare(setup: Setup, layer: Layer) -> list[Row]:
    data = LayerData.random(layer)
    answer = reference(layer, data)
    ours = Entry("attnc", pose(layer, data).checked_call(setup, answer))
    peers = Peers(gate_peers.forms(), layer, data, answer) if setup.peers else None
    fma = ceilings.fma_peak()
    row = Row(layer.name, samples=race([[ours], fma.loops, peers.entries if peers else []], setup.rounds))
    compare(row, ours, peers, layer.flops(), "GFLOP/s", TRAINING_SPEEDUP if layer.learned else SPEEDUP)
    row.cells["of the FMA peak"] = share(layer.flops() / ours.seconds, fma, "GFLOP/s")

    forms = [best[0] for peer in peers.names if (best := peers.best_form(peer))] if peers else []
    peak = in_new_process(partial(_our_peak, setup, layer))
    peaks = {form.peer: in_new_process(partial(_peer_peak, setup, layer, form)) for form in forms}
    for name, size in ({"attnc": peak} | peaks).items():
        row.cells[f"peak, {name}"] = Figure(size / MIB, "MiB")
    if peaks:
        row.cells["over the lowest peak"] = Figure(peak / min(peaks.values()), "×", at_most=1)
    return [row]


def _our_peak(setup: Setup, layer: Layer) -> int:
    """Of the first call, since a kernel may keep its workspace for the next."""
    return peak_rise(pose(layer, LayerData.random(layer)).compile(setup).run)


def _peer_peak(setup: Setup, layer: Layer, form: Form[Layer, LayerData]) -> int:
    """Of the second call, since the first compiles and loads libraries."""
    torch.set_num_threads(setup.threads)
    return peak_rise(form.build(layer, LayerData.random(layer)).call, warm=True)
