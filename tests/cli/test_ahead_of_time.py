"""What `attnc gen` writes, built and run as its users would: with plain compilers, and without attnc."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
ON_X86 = platform.machine() == "x86_64"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
TOLERANCES = {"f32": 2e-5, "f16": 3e-3, "bf16": 2e-2, "f64": 1e-11}
UNSUPPORTED_CPU = 4
# What each instruction set adds, as Linux spells it.
FLAGS = {"avx2": "avx2", "avx512": "avx512vl", "avx512_bf16": "avx512_bf16"}

# Reads each tensor's shape, size and bytes, and writes every tensor back after the call.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "kernel.h"

int main(void) {
  kernel_args args = kernel_defaults();
  attnc_tensor* tensors = (attnc_tensor*)&args;
  int64_t shape[8], sizes[8];
  int count = 0;
  for (; fread(&sizes[count], 8, 1, stdin) == 1; ++count) {
    void* data = malloc(sizes[count]);
    if (!fread(shape, 8, tensors[count].rank, stdin) || !fread(data, sizes[count], 1, stdin)) return 100;
    attnc_row_major(&tensors[count], data, shape);
  }
  const int status = kernel(&args, NULL);
  for (int n = 0; n < count; ++n) fwrite(tensors[n].data, sizes[n], 1, stdout);
  return status;
}
"""


def execute(*words):
    """The output of a program that must succeed without a word of warning."""
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def is_foreign(isa):
    return ON_X86 and isa == "neon"


def build(isa, compiler, kernels, program):
    """Gives the command that runs a C program. Linking with gcc leaves the C++ library out."""
    prefix = "aarch64-linux-gnu-" if is_foreign(isa) else ""
    if compiler == "g++":
        command = [f"{prefix}g++"]
    else:
        command = [compiler, "-std=c++17", *(["--target=aarch64-linux-gnu"] if is_foreign(isa) else [])]
    execute(*command, "-O2", *WARNINGS, "-c", *kernels)
    objects = [f"{kernel.stem}.o" for kernel in kernels]
    c99 = [f"{prefix}gcc", "-std=c99", "-pedantic", *WARNINGS, "-I", kernels[0].parent]
    execute(*c99, program, *objects, "-static", "-pthread", "-lm", "-o", "program")
    return ["qemu-aarch64", "./program"] if is_foreign(isa) else ["./program"]


def build_driver(isa, compiler):
    Path("driver.c").write_text(DRIVER)
    return build(isa, compiler, [Path("kernel.cpp")], "driver.c")


def encode(values, dtype):
    if dtype == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(f"float{dtype[1:]}")


def decode(stored):
    if stored.dtype == np.uint16:
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)


def causal_attention(q, k, v):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    visible = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2])
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) * visible
    return weights @ v / weights.sum(3, keepdims=True), np.log(weights.sum(3))


SDPA = ["sdpa", "-D", "causal=true", "-D", "heads=2", "-D", "kv_heads=1", "-D", "key_dim=20"]


def sdpa_tensors(dtype, q_len, kv_len):
    """q, k, v, out and lse, with noise in all."""
    shapes = [(2, 2, q_len, 20), (2, 1, kv_len, 20), (2, 1, kv_len, 20), (2, 2, q_len, 20), (2, 2, q_len)]
    dtypes = [dtype] * 4 + ["f64" if dtype == "f64" else "f32"]
    random = np.random.default_rng(0)
    return [encode(random.normal(size=shape), kind) for shape, kind in zip(shapes, dtypes, strict=True)]


def call(command, tensors):
    """The kernel's status, and the tensors as it leaves them."""
    request = b"".join(np.array([x.nbytes, *x.shape], np.int64).tobytes() + x.tobytes() for x in tensors)
    result = subprocess.run(command, input=request, stdout=subprocess.PIPE)
    assert len(result.stdout) == sum(x.nbytes for x in tensors), f"status {result.returncode}"
    starts = np.cumsum([0] + [x.nbytes for x in tensors[:-1]])
    after = [np.ndarray(x.shape, x.dtype, result.stdout, at) for x, at in zip(tensors, starts, strict=True)]
    return result.returncode, after


def expect_attention(command, dtype, q_len, kv_len):
    tensors = sdpa_tensors(dtype, q_len, kv_len)
    status, after = call(command, tensors)
    assert status == 0
    for found, wanted in zip(after[3:], causal_attention(*map(decode, tensors[:3])), strict=True):
        assert np.abs(decode(found) - wanted).max() <= TOLERANCES[dtype] * np.abs(wanted).max()


def expect_unsupported(command, dtype):
    tensors = sdpa_tensors(dtype, 3, 5)
    status, after = call(command, tensors)
    assert status == UNSUPPORTED_CPU
    assert all(map(np.array_equal, after, tensors))


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("isa", ["avx512_bf16", "avx512", "avx2", "sse2", "neon"] if ON_X86 else ["neon"])
def test_a_kernel_builds_without_warnings_and_is_right_where_it_runs(attnc, isa, dtype, compiler):
    attnc("gen", *SDPA, "-D", f"dtype={dtype}", "--target", f"cpu:{isa}", "-o", ".", "--name", "kernel")
    command = build_driver(isa, compiler)
    if isa in FLAGS and FLAGS[isa] not in Path("/proc/cpuinfo").read_text().split():
        expect_unsupported(command, dtype)
        pytest.skip(f"it builds, but this processor lacks {FLAGS[isa]}, so its results are not checked")
    for q_len, kv_len in [(1, 1), (3, 301), (77, 150)]:
        expect_attention(command, dtype, q_len, kv_len)
    if isa in FLAGS:
        expect_unsupported(["qemu-x86_64", "-cpu", "qemu64", *command], dtype)


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
@pytest.mark.parametrize(
    "variant",
    [
        "sdpa -D dtype=bf16 -D weights=true --with bias=f64 --with mask --with out_weight --with out_bias",
        "decode -D softcap=30 -D window_left=9 -D q_offset=0 --with alibi_slopes --with sinks=f16",
        "paged -D page_size=5 --with k_pages=i8 --with v_pages=fp8 -S batch_invariant=true",
        "merge -D dtype=f16",
    ],
)
def test_optional_features_build_without_warnings(attnc, variant, compiler):
    attnc(
        "gen",
        *variant.split(),
        "--target",
        "cpu:avx512_bf16" if ON_X86 else "cpu",
        "-o",
        ".",
        "--name",
        "kernel",
    )
    execute(compiler, "-O2", *WARNINGS, "-c", "kernel.cpp")


def test_tuned_schedules_are_baked_in_and_other_shapes_still_work(new_attnc):
    attnc = new_attnc()
    shape = ["-D", "batch=2", "-D", "q_len=3", "-D", "kv_len=200"]
    attnc(
        "tune", *SDPA, *shape, "-S", "lanes=width", "-S", "tile_stream=16", "-S", "splits=7", "--budget", 0.01
    )
    attnc("gen", *SDPA, "-o", ".", "--name", "kernel")
    tuned, general = json.loads(Path("kernel.json").read_text())["schedules"]
    assert (tuned["origin"], tuned["bucket"]) == ("tuned", {"batch": 2, "kv_len": 256, "q_len": 4})
    assert {"lanes=width", "tile_stream=16", "splits=7"} <= set(tuned["schedule"].split())
    assert (general["origin"], general["bucket"]) == ("estimated", None)

    command = build_driver("host", "clang++-19")
    for q_len, kv_len in [(3, 129), (4, 256), (4, 257), (2, 200), (40, 200)]:
        expect_attention(command, "f32", q_len, kv_len)


def test_the_manifest_describes_the_arguments_in_order(attnc):
    attnc(
        "gen", "decode", "-D", "window_left=5", "--with", "kv_lengths=i64", "--target", "cpu:sse2", "-o", "."
    )
    manifest = json.loads(Path("decode.json").read_text())
    assert (manifest["version"], manifest["target"]) == (1, "cpu:sse2")
    assert manifest["dims"] == ["batch", "kv_len"]
    assert manifest["inputs"][2:] == [
        {"name": "v", "dtype": "f32", "shape": ["batch", 8, "kv_len", 64], "strides": [None, None, None, 1]},
        {"name": "kv_lengths", "dtype": "i64", "shape": ["batch"], "strides": [1]},
    ]
    assert manifest["params"] == [
        {"name": "scale", "type": "real", "default": 0.125},
        {"name": "window_left", "type": "int", "default": 5},
    ]
    members = [entry["name"] for kind in ("inputs", "outputs", "params") for entry in manifest[kind]]
    places = [Path("decode.h").read_text().index(f" {member};") for member in members]
    assert places == sorted(places)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11", "-xc++ -std=c++20"])
def test_headers_share_a_file_in_c_and_in_cpp(compiler, language):
    headers = sorted((ROOT / "generated/kernels").glob("*.h"))
    uses = "".join(f"size_t {h.stem}_bytes = sizeof({h.stem}_args);\n" for h in headers)
    Path("all").write_text("".join(f'#include "{header}"\n' for header in headers * 2) + uses)
    execute(compiler, *language.split(), "-pedantic", *WARNINGS, "-fsyntax-only", "all")


def test_the_checked_in_kernels_pass_their_c_test_on_arm():
    kernels = [ROOT / "generated/kernels" / name for name in ("paged_neon.cpp", "varlen_sse2.cpp")]
    command = build("neon", "g++", kernels, ROOT / "tests/generated/kernels_test.c")
    assert execute(*command) == "varlen_sse2 matches\npaged_neon matches\n"


def test_the_checked_in_kernels_are_fresh(attnc):
    execute(sys.executable, ROOT / "generated/regenerate.py", attnc.program, "--check")


def test_regenerating_finds_and_mends_stale_files(attnc):
    shutil.copy(ROOT / "generated/regenerate.py", ".")
    Path("manifest.json").write_text('{"join": "merge --target cpu:sse2"}')
    regenerate = [sys.executable, "regenerate.py", attnc.program]
    execute(*regenerate)
    for name in ("join.h", "old.cpp"):
        Path("kernels", name).write_text("stale")

    check = subprocess.run([*regenerate, "--check"], capture_output=True, text=True)
    assert (check.returncode, Path("kernels/join.h").read_text()) == (1, "stale")
    assert "stale: join.h, old.cpp" in check.stderr
    execute(*regenerate)
    execute(*regenerate, "--check")
