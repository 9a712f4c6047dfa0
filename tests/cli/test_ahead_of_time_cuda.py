"""The CUDA files that `attnc gen` writes, built by plain nvcc. tests/generated runs their launchers."""

import json
import os
import shutil
from pathlib import Path

import pytest
from test_ahead_of_time import execute

NVCC = shutil.which("nvcc") or Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc")
WARNINGS = ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]

# Its addresses are never followed, since the GPUs are hidden.
CALLER = r"""
#include <stdio.h>
#include "merge.h"

int main(void) {
  const int64_t shape[] = {2, 3, 64};
  merge_args args = merge_defaults();
  attnc_row_major(&args.parts, (void*)256, shape);
  attnc_row_major(&args.parts_lse, (void*)256, shape);
  attnc_row_major(&args.out, (void*)256, shape + 1);
  attnc_row_major(&args.lse, (void*)256, shape + 1);
  return puts(merge_error(merge(&args, NULL))) < 0;
}
"""


def build(name):
    """With the flags that the manifest and the header give."""
    manifest = json.loads(Path(f"{name}.json").read_text())
    assert f"nvcc {' '.join(manifest['flags'])} -c {name}.cu" in Path(f"{name}.h").read_text()
    execute(NVCC, *manifest["flags"], *WARNINGS, "-c", manifest["source"])


@pytest.mark.parametrize(
    ("arch", "variant"),
    [
        ("sm_80", "sdpa -D dtype=bf16 -D causal=true --with bias=f32 --with mask -S lanes=rows"),
        ("sm_90", "paged -D dtype=f16 --with k_pages=i8 --with v_pages=fp8"),
        ("sm_80", "sparse_attention -D dtype=f16 -D key_dim=16 --grad q,kv"),
        ("sm_75", "decode -D dtype=f64 -D key_dim=21 -D softcap=30 -D window_left=9 --with sinks"),
    ],
)
def test_a_kernel_builds_without_warnings(attnc, arch, variant):
    attnc("gen", *variant.split(), "--target", f"cuda:{arch}", "-o", ".", "--name", "kernel")
    build("kernel")


def test_a_c_program_needs_only_the_cuda_runtime_and_hears_its_errors_by_name(attnc, monkeypatch):
    attnc("gen", "merge", "-D", "value_dim=64", "--target", "cuda:sm_120", "-o", ".")
    build("merge")
    Path("caller.c").write_text(CALLER)
    execute(NVCC, "caller.c", "merge.o", "-o", "caller")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert execute("./caller") in ("cudaErrorInsufficientDriver\n", "cudaErrorNoDevice\n")


def test_the_manifest_gives_the_alignment_that_the_kernel_relies_on(attnc):
    attnc("gen", "decode", "-D", "dtype=f16", "-D", "value_dim=20", "--target", "cuda:sm_80", "-o", ".")
    manifest = json.loads(Path("decode.json").read_text())
    assert (manifest["target"], manifest["source"]) == ("cuda:sm_80", "decode.cu")
    assert [tensor.get("row_alignment") for tensor in manifest["inputs"]] == [16, 16, None]
