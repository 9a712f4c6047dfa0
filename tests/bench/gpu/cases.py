"""The problems that are timed on a GPU, and their targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from gate_layer import LEARNED, Layer
from workloads import QKV, Workload

from gpu import attention, latent, layers, patterns, recurrences
from gpu.latent import Latent
from gpu.options import BF16, CUDNN, FLEX
from gpu.recurrences import Recurrence
from gpu.trial import Trial

K = 1024
# Every prefill batch has this many.
TOKENS = 16 * K
# Long decode's target, as a percentage of the copy bandwidth.
PERCENT = 85
FLOPS, BYTES, TOKEN_RATE = "TFLOP/s", "GB/s", "tokens/s"


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[], Trial]
    # The targets: speed over the rival's, percentage of the ceiling, and rate.
    speedup: float | None = None
    percent: float | None = None
    rate: float | None = None

    @property
    def has_target(self) -> bool:
        return any((self.speedup, self.percent, self.rate))


@dataclass(frozen=True)
class Table:
    title: str
    explanation: str
    unit: str
    cases: list[Case]
    rival: str | None = None  # The peer that attnc is held against, or None for the fastest.
    compares_copies: bool = True


_LLAMA = Workload("", 32, 8, 1, 1, 128, dtype="bf16", device="cuda")
_WIDTHS = {
    "": _LLAMA,
    "d64-": replace(_LLAMA, width=64),
    "d256-": replace(_LLAMA, heads=16, kv_heads=4, width=256),
    "d192-": replace(_LLAMA, heads=16, kv_heads=16, width=192, value_width=128),
}


def _prefill(length: int, base: Workload = _LLAMA) -> Workload:
    return replace(base, batch=TOKENS // length, q_len=length, kv_len=length, causal=True)


def _dense(prefix: str, width: str, lengths: tuple[int, ...], speedup: float) -> list[Case]:
    base = replace(_WIDTHS[width], learned=QKV if prefix == "train" else (), fp8=prefix == "fp8")
    make = attention.fp8 if base.fp8 else attention.trial
    return [
        Case(
            f"{prefix}-{width}{kind}-{n}k",
            partial(make, replace(_prefill(n * K, base), causal=causal)),
            speedup,
        )
        for kind, causal in (("causal", True), ("full", False))
        for n in lengths
    ]


def _both_passes(name: str, make: Callable[..., Trial], w: Workload, speedup: float) -> list[Case]:
    return [
        Case(name, partial(make, w), speedup),
        Case(f"train-{name}", partial(make, replace(w, learned=QKV)), speedup),
    ]


def _decode(
    kind: str, batch: int, length: int, percent: float | None = None, base: Workload = _LLAMA
) -> Case:
    w = replace(base, batch=batch, kv_len=length * K)
    return Case(f"{kind}-b{batch}-{length}k", partial(attention.trial, w), percent=percent)


_PAGED = replace(_LLAMA, page_size=16)
_IMAGE = _prefill(8 * K)
_BLOCKS = patterns.BlockSparse(**vars(replace(_prefill(TOKENS), pattern="block_sparse")))

PREFILL = [
    *_dense("prefill", "", (1, 2, 4, 8, 16), 1.0),
    *_dense("prefill", "d64-", (1, 4, 16), 1.0),
    *_dense("prefill", "d256-", (1, 4, 16), 1.0),
    *_dense("prefill", "d192-", (4,), 1.0),
]
TRAINING = [
    *_dense("train", "", (1, 4, 16), 1.1),
    *(case for width in ("d64-", "d256-", "d192-") for case in _dense("train", width, (4,), 1.0)),
]
VARIANTS = [
    *_both_passes("window", attention.trial, replace(_prefill(8 * K), window=K), 1.4),
    *_both_passes("softcap", attention.trial, replace(_prefill(4 * K), softcap=50.0), 1.4),
    *_both_passes("alibi", attention.trial, replace(_prefill(4 * K), alibi=True), 1.4),
    *_both_passes("documents", attention.trial, replace(_prefill(TOKENS), documents=8), 1.4),
]
PATTERNS = [
    *_both_passes("document-ids", attention.trial, replace(_prefill(TOKENS), pattern="documents"), 1.2),
    *_both_passes("block-sparse", patterns.block_sparse, _BLOCKS, 1.2),
    *_both_passes("window-2d", attention.trial, replace(_IMAGE, pattern="neighbourhood"), 1.2),
    *_both_passes("relative-table", patterns.relative_table, _prefill(2 * K), 1.2),
    *_both_passes("top-k", patterns.top_k, replace(_IMAGE, batch=1, heads=64, kv_heads=1), 1.2),
]
DECODE = [
    replace(_decode("decode", 1, 2), speedup=1.0),
    _decode("decode", 1, 8),
    _decode("decode", 1, 32),
    _decode("decode", 1, 128, PERCENT),
    _decode("decode", 8, 32, PERCENT),
    _decode("decode", 16, 4),
    _decode("decode", 64, 1),
    _decode("decode", 64, 8, PERCENT),
    _decode("decode-mixed", 32, 32, PERCENT, replace(_LLAMA, mixed=True)),
    _decode("decode-mqa", 16, 128, PERCENT, replace(_LLAMA, kv_heads=1)),
    _decode("decode-f32", 8, 16, PERCENT, replace(_LLAMA, dtype="f32")),
    _decode("paged", 1, 128, PERCENT, _PAGED),
    _decode("paged", 64, 8, PERCENT, _PAGED),
    _decode("paged-mixed", 32, 32, PERCENT, replace(_PAGED, mixed=True)),
    _decode("paged-fp8", 64, 8, PERCENT, replace(_PAGED, fp8=True)),
    Case("mla-h16", partial(latent.trial, Latent(16, counts_bytes=True)), percent=PERCENT),
    Case("delta-step-b64", partial(recurrences.trial, Recurrence(64, 1)), percent=80),
]
LAYERS = [
    Case("mla-h128", partial(latent.trial, Latent(128, counts_bytes=False)), rate=500),
    Case("gate-train", partial(layers.gate, Layer("", LEARNED, residues=256, features=256, heads=8)), 1.2),
]
SCANS = [
    Case(
        f"{prefix}{kind}-b{batch}-{n}k",
        partial(recurrences.trial, Recurrence(batch, n * K, kind == "kda", bool(prefix))),
        1.0,
    )
    for prefix in ("", "train-")
    for kind in ("delta", "kda")
    for batch, n in ((1, 8), (8, 2))
]
MODEL = [Case("padded-model", partial(layers.padded_model, layers.PaddedModel()), 1.3)]

# In the order of timing. FLA comes last, since it takes the longest to tune itself.
TABLES = [
    Table("Prefill", "TFLOP/s of visible scores, in batches of 16k tokens.", FLOPS, PREFILL, CUDNN),
    Table("Training", "TFLOP/s of both passes, at 14·D flops a visible score.", FLOPS, TRAINING, CUDNN),
    Table(
        "FP8",
        "TFLOP/s with e4m3 inputs, beside attnc's own in bf16.",
        FLOPS,
        _dense("fp8", "", (4, 16), 1.4),
        BF16,
    ),
    Table("Variants", "TFLOP/s of visible scores. All are causal.", FLOPS, VARIANTS, FLEX),
    Table(
        "Decode",
        "GB/s of the cache or the state, on a cold L2. No peer's cache is paged.",
        BYTES,
        DECODE,
        None,
        False,
    ),
    Table("Patterns", "TFLOP/s of visible scores.", FLOPS, PATTERNS, FLEX),
    Table("Layers", "TFLOP/s of a step of latent attention, and of AlphaFold's gated layer.", FLOPS, LAYERS),
    Table(
        "A whole model",
        "A left-padded batch in transformers, with the host's time included.",
        TOKEN_RATE,
        MODEL,
    ),
    Table("Recurrences", "Tokens a second, with 32 heads of width 128.", TOKEN_RATE, SCANS, None, False),
]
BY_NAME = {case.name: (table, case) for table in TABLES for case in table.cases}
