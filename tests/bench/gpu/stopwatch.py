"""Times launches with CUDA events around the replay of a graph, so that nothing of the host's counts."""

from collections.abc import Callable

import torch

# The calls in one graph. Those on a cold cache are short, so they need more.
WARM_CALLS = 2
COLD_CALLS = 8
# How many times the size of the L2 cache is read to empty it.
FLUSH_FACTOR = 4


class Stopwatch:
    """With `cold`, a flush of the L2 cache comes before each call, and the flushes' own time is subtracted.

    A flush reads, since the dirty lines that a write leaves behind would be written back during the call.
    """

    def __init__(self, cold: bool) -> None:
        self._calls = COLD_CALLS if cold else WARM_CALLS
        self._ballast, self._flushes = None, None
        if cold:
            size = FLUSH_FACTOR * torch.cuda.get_device_properties(0).L2_cache_size
            self._ballast = torch.rand(size // 4 // 4096, 4096, device="cuda")
            self._flushes = self.capture(lambda: None)

    def capture(self, call: Callable[[], object]) -> Callable[[], object]:
        """The replay of a graph of such calls, for `turn`."""

        def step() -> None:
            if self._ballast is not None:
                self._ballast.sum(dim=1)
            call()

        step()  # Whatever it compiles or loads, it does so before the capture.
        return _Replay(step, self._calls)

    def turn(self, replay: Callable[[], object], calls: int | None = None) -> float:
        """The seconds of one call. `calls` says how many are in something that `capture` did not make."""
        overhead = _seconds(self._flushes) if self._flushes else 0.0
        return (_seconds(replay) - overhead) / (calls or self._calls)


class _Replay:
    def __init__(self, step: Callable[[], object], count: int) -> None:
        self._step = step  # It owns the memory whose addresses the graph holds.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for _ in range(count):
                step()

    def __call__(self) -> None:
        self._graph.replay()


def _seconds(replay: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    replay()  # Keeps the GPU busy while the host queues the rest.
    start.record()
    replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
