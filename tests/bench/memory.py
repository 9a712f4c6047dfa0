"""The memory that a call needs beyond its inputs and outputs, at two lengths."""

import ctypes
from dataclasses import replace
from functools import partial
from pathlib import Path

from isolation import in_new_process
from ours import Setup, pose
from report import Figure, Row, Section
from workloads import Data, Workload

MIB = 2**20
SHORT, LONG = 4096, 40960
WORKLOADS = [
    Workload("memory-prefill", 2, 1, SHORT, SHORT, 64, causal=True),
    Workload("memory-decode", 32, 8, 1, SHORT, 128),
]


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Extra memory",
            "The workspace that a kernel asks for, and the rise in peak resident memory over its first call"
            " in a new process, less its outputs.",
            {w.name: partial(_compare, setup, w) for w in WORKLOADS},
        )
    ]


def _compare(setup: Setup, w: Workload) -> list[Row]:
    row, resident = Row(w.name), {}
    for length in SHORT, LONG:
        sized = replace(w, q_len=1 if w.is_decode else length, kv_len=length)
        workspace, resident[length] = in_new_process(partial(_measure, setup, sized))
        row.cells[f"workspace, N = {length}"] = Figure(workspace / MIB, "MiB")
        row.cells[f"resident, N = {length}"] = Figure(resident[length] / MIB, "MiB")
    # Linux counts resident pages in batches, so this allows a little. The scores would take gigabytes.
    row.cells["growth"] = Figure((resident[LONG] - resident[SHORT]) / MIB, "MiB", at_most=1)
    return [row]


def _measure(setup: Setup, w: Workload) -> tuple[int, int]:
    kernel = pose(w, Data.random(w)).compile(setup)
    # What the compiler has freed stays resident, and would hide the call's allocations.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak_resident_bytes()
    kernel.run()
    rise = _peak_resident_bytes() - before
    return kernel.workspace_size(), rise - sum(output.nbytes for output in kernel.outputs().values())


def _peak_resident_bytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
