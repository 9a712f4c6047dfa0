"""The problems that are timed, and their data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

THREADS = 2
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
FP8 = torch.float8_e4m3fn
# For each visible score and each unit of width. The backward pass is counted as recomputing the scores.
FORWARD_FLOPS, BACKWARD_FLOPS = 4, 10

# The patterns: a prefix's length, and an image's width and the reach of its square window.
PREFIX, IMAGE_WIDTH, RADIUS = 1024, 64, 6

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Workload:
    name: str
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    width: int
    batch: int = 1
    dtype: str = "f32"
    causal: bool = False
    window: int = 0  # The keys that a query sees, its own included.
    softcap: float = 0.0
    alibi: bool = False
    documents: int = 1  # Of equal length, end to end.
    pattern: str = ""  # The spec whose mask stands in for the causal one.
    page_size: int = 0
    fp8: bool = False  # Whether the pages, or else q, k and v, are quantised.
    mixed: bool = False  # Whether the sequences of a decode batch differ in length, up to kv_len.
    # The inputs whose gradients a backward pass gives. With "bias" there is one, of [1, H, M, N].
    learned: tuple[str, ...] = ()
    device: str = "cpu"
    # The targets: speed over the fastest peer's, percentage of the ceiling, and speed over one thread's.
    speedup: float | None = None
    percent: float | None = None
    scaling: float | None = None
    value_width: int = 0  # If it differs from the width of the keys.
    arithmetic: float | None = None  # For decode, a target as a percentage of the FMA peak.

    @property
    def is_decode(self) -> bool:
        return self.q_len == 1

    @property
    def has_target(self) -> bool:
        return any(target is not None for target in (self.speedup, self.percent, self.scaling))

    def typed(self, dtype: str, speedup: float | None = None, percent: float | None = None) -> "Workload":
        return replace(self, name=f"{self.name}-{dtype}", dtype=dtype, speedup=speedup, percent=percent)

    def indices(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def document_ids(self) -> Tensor:
        """Eight documents, whose lengths rise from a 64th of the tokens to almost a quarter."""
        return (8 * (self.indices(self.kv_len) / self.kv_len).sqrt()).int()

    def mask(self) -> Callable[[Tensor, Tensor], Tensor]:
        """Whether query i sees key j, in a causal workload or a pattern."""
        if self.pattern == "documents":
            ids = self.document_ids()
            return lambda i, j: (j <= i) & (ids[i] == ids[j])
        if self.pattern == "prefix_lm":
            return lambda i, j: (j <= i) | (j < PREFIX)
        return self._is_neighbour if self.pattern else self._is_earlier

    def _is_neighbour(self, i: Tensor, j: Tensor) -> Tensor:
        row = (i // IMAGE_WIDTH).clamp(RADIUS, self.kv_len // IMAGE_WIDTH - 1 - RADIUS)
        column = (i % IMAGE_WIDTH).clamp(RADIUS, IMAGE_WIDTH - 1 - RADIUS)
        return ((row - j // IMAGE_WIDTH).abs() <= RADIUS) & ((column - j % IMAGE_WIDTH).abs() <= RADIUS)

    def _is_earlier(self, i: Tensor, j: Tensor) -> Tensor:
        seen = j <= i
        if self.window:
            seen = seen & (i - j < self.window)
        if self.documents > 1:
            length = self.kv_len // self.documents
            seen = seen & (i // length == j // length)
        return seen

    def slopes(self) -> Tensor:
        return torch.exp2(-8.0 * (self.indices(self.heads) + 1) / self.heads)

    def lengths(self) -> Tensor:
        """The keys of each sequence. Mixed ones fall as the square of their place, to a few."""
        share = (1 - self.indices(self.batch).double() / self.batch) ** (2 if self.mixed else 0)
        return (self.kv_len * share).ceil().int()

    def present(self) -> Tensor:
        """Which slots hold a key, as [B, 1, 1, N]."""
        return self.indices(self.kv_len) < self.lengths()[:, None, None, None]

    def bias(self, rows: Tensor) -> Tensor:
        """The mask and ALiBi as one f32 term for the scores of these queries, [H or 1, rows, N]."""
        i, j = rows[None, :, None], self.indices(self.kv_len)
        bias = -self.slopes()[:, None, None] * (i - j).abs() if self.alibi else torch.zeros_like(i).float()
        return torch.where(self.mask()(i, j), bias, -torch.inf) if self.causal else bias

    def whole_bias(self) -> Tensor | None:
        """Every query's bias or mask, for a peer whose only other option is `causal`, if that falls short."""
        if self.mixed:
            return self.present()
        needed = self.window or self.alibi or "bias" in self.learned
        return self.bias(self.indices(self.q_len))[None] if needed else None

    def flops(self) -> int:
        """Only visible scores count as work."""
        scores = self.q_len * self.kv_len
        if self.causal:
            scores = int(self.mask()(self.indices(self.q_len)[:, None], self.indices(self.kv_len)).sum())
        per_score = FORWARD_FLOPS + (BACKWARD_FLOPS if self.learned else 0)
        # Two of the forward flops, and four of the backward ones, are over the values' width.
        narrower = (6 if self.learned else 2) * (self.width - (self.value_width or self.width))
        return (per_score * self.width - narrower) * self.batch * self.heads * scores

    def cache_bytes(self) -> int:
        itemsize = 1 if self.fp8 else DTYPES[self.dtype].itemsize
        return 2 * int(self.lengths().sum()) * self.kv_heads * self.width * itemsize


QKV = ("q", "k", "v")

_LLAMA = Workload("llama", 32, 8, 2048, 2048, 128, causal=True)
_LONG = Workload("long", 8, 8, 4096, 4096, 128, causal=True)
_GQA = Workload("decode-gqa", 32, 8, 1, 32768, 128)
_PAGED = replace(_GQA, name="paged", page_size=16)
_TRAIN = Workload("train", 8, 8, 2048, 2048, 64, causal=True, learned=QKV)

PREFILL = [
    Workload("bert", 12, 12, 512, 512, 64, batch=4, speedup=1.1),
    *(_LLAMA.typed(dtype, speedup=1.3, percent=75) for dtype in DTYPES),
    replace(_LONG, name="window", window=512, speedup=2.0),
    replace(_LONG, name="softcap", softcap=50.0, speedup=1.8),
    replace(_LONG, name="alibi", alibi=True, speedup=2.0),
    replace(_LONG, name="documents", documents=8, speedup=1.7),
]
PATTERNS = [
    replace(_LONG, name=name, pattern=spec, speedup=1.7, percent=30 if spec == "neighbourhood" else None)
    for name, spec in (("by-id", "documents"), ("prefix-lm", "prefix_lm"), ("neighbourhood", "neighbourhood"))
]
DECODE = [
    _GQA.typed("f32", speedup=1.8, percent=80),
    _GQA.typed("bf16", speedup=1.4, percent=70),
    _GQA.typed("f16", speedup=3.0, percent=70),
    Workload("decode-mqa", 8, 1, 1, 131072, 128, dtype="f16", speedup=3.0, scaling=1.7, arithmetic=55),
    Workload("decode-short", 12, 12, 1, 128, 64, speedup=1.0),
]
PAGED = [_PAGED.typed("f32"), _PAGED.typed("f16")]
TRAINING = [
    replace(_TRAIN, speedup=1.3),
    replace(_TRAIN, name="train-window", window=512, speedup=2.0),
    replace(_TRAIN, name="train-softcap", softcap=50.0, speedup=2.0),
    replace(_TRAIN, name="train-bias", learned=(*QKV, "bias"), speedup=2.0, percent=45),
]
BY_NAME = {workload.name: workload for workload in PREFILL + DECODE + PAGED}


@dataclass(frozen=True)
class Data:
    """Each is [batch, heads, length, width], but for the bias."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None = None
    grad_out: Tensor | None = None

    @staticmethod
    def unset(w: Workload) -> "Data":
        def empty(*shape: int) -> Tensor:
            return torch.empty(shape, dtype=DTYPES[w.dtype], device=w.device)

        queries, keys = (w.batch, w.heads, w.q_len, w.width), (w.batch, w.kv_heads, w.kv_len, w.width)
        bias = empty(1, w.heads, w.q_len, w.kv_len) if "bias" in w.learned else None
        values, outs = ((*shape[:3], w.value_width or w.width) for shape in (keys, queries))
        return Data(empty(*queries), empty(*keys), empty(*values), bias, empty(*outs) if w.learned else None)

    @staticmethod
    def random(w: Workload) -> "Data":
        data, generator = Data.unset(w), torch.Generator(w.device).manual_seed(0)
        for tensor in data.tensors().values():
            tensor.normal_(generator=generator)
            if w.fp8:  # So that quantising loses nothing.
                tensor.copy_(tensor.to(FP8))
        return data

    def tensors(self) -> Tensors:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def inputs(self) -> Tensors:
        """Those of the forward pass."""
        return {name: tensor for name, tensor in self.tensors().items() if name != "grad_out"}


@dataclass(frozen=True)
class Contender:
    call: Callable[[], object]  # All that is timed.
    results: Callable[[], Tensors]  # Calls, and gives `out` and each `grad_NAME`, laid out as the data is.


def each(change: Callable[[Tensor], Tensor], tensors: Tensors) -> Tensors:
    return {name: change(tensor) for name, tensor in tensors.items()}
