"""The most that the machine can do on the same threads, as entries for a race."""

from dataclasses import dataclass
from functools import cache, partial

import torch
from bridge import library
from timing import Entry, fastest
from torch import Tensor
from workloads import THREADS

# Tens of milliseconds, so that a thread that starts late hardly lowers the peak.
STEPS = 2**23
BUFFER_BYTES = 2**30
# Streams for each thread, and the bytes to prefetch ahead. Which is best depends on the processor.
READ_LOOPS = [(1, 0), (2, 0), (4, 1024), (8, 0)]


@dataclass(frozen=True)
class Ceiling:
    loops: list[Entry]
    work: int  # Flops or bytes in a call of any one loop.

    @property
    def rate(self) -> float:
        return self.work / fastest(self.loops).seconds


def fma_peak() -> Ceiling:
    loop = partial(library().bench_multiply_add, THREADS, STEPS)
    return Ceiling([Entry("f32 multiply-adds", loop)], loop())


def bf16_peak() -> Ceiling | None:
    loop = partial(library().bench_dot_bf16, THREADS, STEPS)
    flops = loop()
    return Ceiling([Entry("bf16 dot products", loop)], flops) if flops else None


def read_bandwidth() -> Ceiling:
    read = partial(library().bench_read, THREADS, _buffer().data_ptr(), BUFFER_BYTES)
    loops = [Entry(f"read, {count} streams", partial(read, count, ahead)) for count, ahead in READ_LOOPS]
    return Ceiling(loops, BUFFER_BYTES)


@cache
def _buffer() -> Tensor:
    """From the allocator of the workloads' tensors, so that its pages are the same size."""
    return torch.rand(BUFFER_BYTES // 4)
