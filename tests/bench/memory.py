"""The memory that a call needs as its sequences grow."""

from dataclasses import dataclass, replace
from functools import partial

from isolation import in_new_process
from ours import Setup, pose
from report import Figure, Row, Section
from resident import MIB, peak_rise
from workloads import QKV, Data, Workload

SHORT, LONG = 4096, 40960
WORKLOADS = [
    Workload("memory-prefill", 2, 1, SHORT, SHORT, 64, causal=True),
    Workload("memory-decode", 32, 8, 1, SHORT, 128),
]
TRAINING_LENGTHS = 2048, 8192, 20480
TRAINING = Workload("memory-train", 4, 4, 0, 0, 64, causal=True, learned=QKV)


@dataclass(frozen=True)
class Usage:
    """In bytes."""

    workspace: int
    outputs: int
    peak: int  # The rise in resident memory, outputs included.


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Extra memory",
            "The workspace that a kernel asks for, and the rise in peak resident memory over its first call"
            " in a new process, less its outputs.",
            {w.name: partial(_compare, setup, w) for w in WORKLOADS},
        ),
        Section(
            "Memory in training",
            "The rise in peak resident memory over a forward and a backward pass in a new process, the"
            " gradients included. It is linear in N if a token's share does not grow.",
            {TRAINING.name: partial(_train, setup)},
        ),
    ]


def _compare(setup: Setup, w: Workload) -> list[Row]:
    row, resident = Row(w.name), {}
    for length in SHORT, LONG:
        sized = replace(w, q_len=1 if w.is_decode else length, kv_len=length)
        usage = in_new_process(partial(_measure, setup, sized))
        resident[length] = usage.peak - usage.outputs
        row.cells[f"workspace, N = {length}"] = Figure(usage.workspace / MIB, "MiB")
        row.cells[f"resident, N = {length}"] = Figure(resident[length] / MIB, "MiB")
    # Linux counts resident pages in batches, so this allows a little. The scores would take gigabytes.
    row.cells["growth"] = Figure((resident[LONG] - resident[SHORT]) / MIB, "MiB", at_most=1)
    return [row]


def _train(setup: Setup) -> list[Row]:
    rows = []
    per_token: list[float] = []
    for length in TRAINING_LENGTHS:
        usage = in_new_process(partial(_measure, setup, replace(TRAINING, q_len=length, kv_len=length)))
        per_token.append(usage.peak / length)
        row = Row(f"N = {length}")
        row.cells["outputs"] = Figure(usage.outputs / MIB, "MiB")
        row.cells["workspace"] = Figure(usage.workspace / MIB, "MiB")
        row.cells["peak"] = Figure(usage.peak / MIB, "MiB")
        row.cells["a token"] = Figure(per_token[-1] / 1024, "KiB")
        if len(per_token) > 1:
            # A tenth is allowed for the way in which Linux counts. Kept scores would multiply it as N does.
            row.cells["over the shortest's"] = Figure(per_token[-1] / per_token[0], "×", at_most=1.1)
        rows.append(row)
    return rows


def _measure(setup: Setup, w: Workload) -> Usage:
    kernel = pose(w, Data.random(w)).compile(setup)
    peak = peak_rise(kernel.run)
    return Usage(kernel.workspace_size(), sum(output.nbytes for output in kernel.outputs().values()), peak)
