"""The resident memory of a call. It is measured in a process of its own, whose allocator this changes."""

import ctypes
from collections.abc import Callable
from pathlib import Path

MIB = 2**20
M_MMAP_THRESHOLD = -3
# glibc's own starting value, which it raises as large blocks are freed.
MAPPED_BYTES = 2**17


def peak_rise(call: Callable[[], object], *, warm: bool = False) -> int:
    """How many bytes the peak rises over a call. With `warm`, a first call is left out."""
    libc = ctypes.CDLL(None)
    # Each tensor then goes back to the system when it is freed, so holes in the heap do not count.
    libc.mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES)
    if warm:
        call()
    # What a compiler has freed stays resident, and would hide the call's allocations.
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak_bytes()
    call()
    return _peak_bytes() - before


def _peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
