"""What a tile of each pattern costs beside dense attention's, as the PTX interpreter counts it on Hopper.

A cost is the instructions of all of a pass's kernels, for each matrix instruction. With -s, the tests
print it. The aim is 1.3 times dense attention. A higher limit guards a figure that misses it, and
docs/performance.md gives the reason.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

HEADS, WIDTH, TOKENS = 4, 128, 1024
RANDOM = np.random.default_rng(0)
# A window's patch of queries and a list's heads fill only this many rows.
SHORT_TILES = ["-Stile_rows=64", "-Swarps=4"]


def normal(*shape):
    """The bits of bf16 numbers, a type that NumPy lacks."""
    return (RANDOM.standard_normal(shape, dtype=np.float32).view(np.uint32) >> 16).astype(np.uint16)


def write_inputs(tensors):
    data = save(tensors)
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"U16"', b'"BF16"')
    Path("in").write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


def qkv(queries, keys=None):
    return {"q": normal(1, HEADS, queries, WIDTH)} | {
        name: normal(1, 1, keys or queries, WIDTH) for name in "kv"
    }


@pytest.fixture
def costs(attnc, monkeypatch):
    """Gives the costs of the forward and the backward pass."""
    monkeypatch.setenv("ATTNC_CUDA_DRIVER", str(Path(os.environ["ATTNC"]).with_name("libgpusim.so")))
    monkeypatch.setenv("GPUSIM_ARCH", "sm_90")
    monkeypatch.setenv("GPUSIM_COUNTERS", "counts")

    def launches(tensors, *words):
        Path("counts").unlink(missing_ok=True)
        write_inputs(tensors)
        attnc("run", *words, "-Scopies=async", "--target", "cuda", "-i", "in", "-o", "out")
        return [json.loads(line) for line in Path("counts").read_text().splitlines()]

    def cost(kernels):
        return sum(one["total"]["instructions"] for one in kernels) / sum(
            one["total"]["mma"] for one in kernels
        )

    def count(spec, tensors, *words):
        learned = ",".join(name for name in tensors if name in ("q", "k", "v", "kv"))
        both = launches(tensors | {"grad_out": normal(*tensors["q"].shape)}, spec, *words, "--grad", learned)
        last = [one["kernel"] for one in both].index("compute_out")
        # With --grad, a pin reaches only the backward pass.
        forward = launches(tensors, spec, *words) if "-Stile_rows=64" in words else both[: last + 1]
        return np.array([cost(forward), cost(both[last + 1 :])])

    return count


def assert_within(limits, name, ratios):
    print(f"\n{name}: {ratios[0]:.2f} times dense attention forward, and {ratios[1]:.2f} backward")
    assert (ratios <= limits).all(), ratios


def test_ids_and_tables_cost_little_more_than_a_causal_mask(costs):
    dense = costs("sdpa", qkv(TOKENS), "-Dcausal=true")

    ids = (np.arange(2 * TOKENS, dtype=np.int32)[None] >= 1000).astype(np.int32)
    found = costs("documents", qkv(2 * TOKENS) | {"document_ids": ids}, "-Dcausal=true")
    assert_within(1.3, "document ids", found / dense)

    table = np.sort(RANDOM.random((1, 1, 8, 8)).argsort()[..., :4]).astype(np.int32)
    lists = {"block_table": table, "block_counts": np.full((1, 1, 8), 4, np.int32)}
    assert_within(1.3, "blocks", costs("block_sparse", qkv(TOKENS) | lists, "-Dblock_size=128") / dense)

    bias = {"bias_table": RANDOM.standard_normal((32, HEADS), dtype=np.float32)}
    found = costs("t5_attention", qkv(TOKENS) | bias, "-Dcausal=true", f"-Dscale={WIDTH**-0.5}")
    assert_within(1.3, "a table of distances", found / dense)


def test_a_window_on_an_image_adds_only_its_search_and_its_mask(costs):
    dense = costs("sdpa", qkv(TOKENS, 256), *SHORT_TILES)
    found = costs("neighbourhood", qkv(TOKENS), "-Dwidth=32", "-Dkernel_size=13")
    assert_within([1.55, 1.35], "a window of 13 x 13", found / dense)


def test_a_list_of_keys_adds_only_its_gather_and_its_scatter(costs):
    dense = costs("sdpa", qkv(TOKENS, 512), *SHORT_TILES)
    indices = RANDOM.integers(0, 512, (64, 1, 512), dtype=np.int32)
    found = costs(
        "sparse_attention", {"q": normal(64, 64, WIDTH), "kv": normal(512, 1, WIDTH), "indices": indices}
    )
    # The backward pass also sorts the reads, and adds up a row for each.
    assert_within([1.3, 2.0], "512 listed keys", found / dense)
