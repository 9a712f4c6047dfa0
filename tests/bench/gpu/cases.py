"""The problems that are timed on a GPU."""

from dataclasses import replace

from workloads import QKV, Workload

K = 1024
# Every prefill batch has this many.
TOKENS = 16 * K
# The targets: speed over the rival's, and long decode's percentage of the copy bandwidth.
SPEEDUP = 1.0
PERCENT = 85

_LLAMA = Workload("", 32, 8, 1, 1, 128, dtype="bf16", device="cuda")


def _prefill(kind: str, length: int, *, causal: bool = True) -> Workload:
    sized = replace(_LLAMA, batch=TOKENS // length, q_len=length, kv_len=length)
    return replace(sized, name=f"prefill-{kind}-{length // K}k", causal=causal, speedup=SPEEDUP)


def _train(kind: str, length: int, *, causal: bool = True) -> Workload:
    return replace(_prefill(kind, length, causal=causal), name=f"train-{kind}-{length // K}k", learned=QKV)


def _decode(kind: str, batch: int, length: int, percent: float | None = PERCENT) -> Workload:
    return replace(
        _LLAMA, name=f"{kind}-b{batch}-{length // K}k", batch=batch, kv_len=length, percent=percent
    )


PREFILL = [
    *(_prefill("causal", length * K) for length in (1, 2, 4, 8, 16)),
    *(_prefill("full", length * K, causal=False) for length in (1, 2, 4, 8, 16)),
    replace(_prefill("d64", 4 * K), width=64),
]
VARIANTS = [
    replace(_prefill("", 8 * K), name="window", window=K),
    replace(_prefill("", 4 * K), name="softcap", softcap=50.0),
    replace(_prefill("", 4 * K), name="alibi", alibi=True),
    replace(_prefill("", TOKENS), name="documents", documents=8),
]
TRAINING = [
    *(_train("causal", length * K) for length in (1, 4, 16)),
    *(_train("full", length * K, causal=False) for length in (1, 4, 16)),
    replace(_train("d64", 4 * K), width=64),
    replace(_train("", 8 * K), name="train-window", window=K),
    replace(_train("", TOKENS), name="train-documents", documents=8),
]
DECODE = [
    _decode("decode", 1, K, None),
    _decode("decode", 1, 8 * K, None),
    _decode("decode", 1, 32 * K, None),
    _decode("decode", 1, 128 * K),
    _decode("decode", 8, 32 * K),
    _decode("decode", 16, 4 * K, None),
    _decode("decode", 64, K, None),
    _decode("decode", 64, 8 * K),
    replace(_decode("decode-mixed", 32, 32 * K), mixed=True),
    replace(_decode("decode-mqa", 16, 128 * K), kv_heads=1),
    replace(_decode("decode-f32", 8, 16 * K), dtype="f32"),
    replace(_decode("paged", 1, 128 * K), page_size=16),
    replace(_decode("paged", 64, 8 * K), page_size=16),
    replace(_decode("paged-mixed", 32, 32 * K), page_size=16, mixed=True),
    replace(_decode("paged-fp8", 64, 8 * K), page_size=16, fp8=True),
]
# In the order of timing. Training comes last, since its workloads take the longest.
BY_NAME = {workload.name: workload for workload in PREFILL + VARIANTS + DECODE + TRAINING}
