# Triton reads annotations as its own types, and is too large to install for a lint.
# mypy: ignore-errors
"""The Triton kernels that the interpreter is held to. Running this rewrites their PTX, with no GPU."""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, rows, columns, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    """c = a @ b, from row-major bf16 to f32."""
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, depth, STEP):
        k = first + tl.arange(0, STEP)
        left = tl.load(a + i * depth + k[None, :], (i < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * columns + j, (k[:, None] < depth) & (j < columns), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + i * columns + j, total, (i < rows) & (j < columns))


@triton.jit
def attend(total, peak, mass, queries, k, v, i, first, last, scale, STEP: tl.constexpr, MASKED: tl.constexpr):
    """Folds the keys from first to last into a running softmax."""
    WIDTH: tl.constexpr = queries.shape[1]
    offsets = tl.arange(0, STEP)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    for start in range(first, last, STEP):
        scores = tl.dot(queries, tl.load(k + start * WIDTH + offsets).T)
        if MASKED:
            scores = tl.where(start + tl.arange(0, STEP)[None, :] <= i[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + start * WIDTH + offsets), total * decay[:, None])
        peak = new_peak
    return total, peak, mass


@triton.jit
def attention(q, k, v, out, length, scale, ROWS: tl.constexpr, STEP: tl.constexpr, WIDTH: tl.constexpr):
    """Causal attention on f16[heads, length, WIDTH], where ROWS divides length."""
    head = tl.program_id(1).to(tl.int64) * length * WIDTH
    first = tl.program_id(0) * ROWS
    i = first + tl.arange(0, ROWS)
    offsets = head + i[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + offsets)
    k += head
    v += head
    scale *= 1.4426950408889634
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    peak = tl.full((ROWS,), -float("inf"), tl.float32)
    mass = tl.zeros((ROWS,), tl.float32)
    total, peak, mass = attend(total, peak, mass, queries, k, v, i, 0, first, scale, STEP, False)
    total, peak, mass = attend(total, peak, mass, queries, k, v, i, first, first + ROWS, scale, STEP, True)
    tl.store(out + offsets, (total * (1 / mass)[:, None]).to(tl.float16))


@triton.jit
def boxed_matmul(a, b, c, span):
    """c += a.T @ b through tensor maps, where each block takes a span of the depth."""
    i, j, first = tl.program_id(0) * 64, tl.program_id(1) * 32, tl.program_id(2) * span
    total = tl.zeros((64, 32), tl.float32)
    for k in range(first, first + span, 32):
        total = tl.dot(a.load([k, i]).T, b.load([k, j]), total)
    c.atomic_add([i, j], total)


@triton.jit
def boxed_fp8(a, b, c, out):
    """out = (a @ b.T) @ c.T, where b is e5m2, out is f16, and the rest and the first product are e4m3."""
    first = tl.dot(a.load([0, 0]), b.load([0, 0]).T).to(tl.float8e4nv)
    out.store([0, 0], tl.dot(first, c.load([0, 0]).T).to(tl.float16))


def write_ptx(kernel, capability, types, constants):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    # Triton uses cp.async only if it knows that pointers and sizes are multiples of 16.
    hints = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(types) if kind[0] in "*i"}
    source = ASTSource(kernel, signature, constants, hints)
    options = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True}
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    code = re.split(r"\n\s*\.(?:file|section)\s", compiled.asm["ptx"])[0]
    lines = (" ".join(line.split("//")[0].split()) for line in code.splitlines())
    kept = [line for line in lines if line and not line.startswith((".loc ", "$L__tmp", "$L__func"))]
    header = f"// From kernels.py, by Triton {triton.__version__}. Shared bytes: {compiled.metadata.shared}"
    path = Path(__file__).with_name(f"{kernel.__name__}_sm{capability}.ptx")
    path.write_text("\n".join([header, *kept, ""]))


if __name__ == "__main__":
    boxes = ["bf16[32,64]", "bf16[32,32]", "fp32[64,32]"]
    write_ptx(boxed_matmul, 90, [*(f"tensordesc<{box}>" for box in boxes), "i32"], {})
    boxes = ["fp8e4nv[64,32]", "fp8e5[64,32]", "fp8e4nv[16,64]", "fp16[64,16]"]
    write_ptx(boxed_fp8, 90, [f"tensordesc<{box}>" for box in boxes], {})
    for capability in (80, 90):
        write_ptx(matmul, capability, ["*bf16", "*bf16", "*fp32"] + ["i32"] * 3, {"TILE": 64, "STEP": 32})
        shape = {"ROWS": 128, "STEP": 64, "WIDTH": 128}
        write_ptx(attention, capability, ["*fp16"] * 4 + ["i32", "fp32"], shape)
