"""The most that the card can do, as entries for a race."""

import torch
from ceilings import Ceiling
from timing import Entry

from gpu.stopwatch import Stopwatch

MATRIX_SIDE = 8192
COPY_BYTES = 2**30


def matmul_peak(stopwatch: Stopwatch) -> Ceiling:
    a, b, out = torch.randn(3, MATRIX_SIDE, MATRIX_SIDE, dtype=torch.bfloat16, device="cuda")
    product = stopwatch.capture(lambda: torch.mm(a, b, out=out))
    return Ceiling([Entry("bf16 matmul", product)], 2 * MATRIX_SIDE**3)


def copy_bandwidth(stopwatch: Stopwatch) -> Ceiling:
    """Counts the bytes read and written. A graph may give a plain copy to a slower engine than a kernel's."""
    source, target = torch.rand(2, COPY_BYTES // 4, device="cuda")
    loops = [
        Entry("copy", stopwatch.capture(lambda: target.copy_(source))),
        Entry("copying kernel", stopwatch.capture(lambda: torch.neg(source, out=target))),
    ]
    return Ceiling(loops, 2 * COPY_BYTES)
