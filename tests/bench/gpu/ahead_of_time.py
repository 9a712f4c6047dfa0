"""The checked-in CUDA kernels, generated afresh for this GPU, built by nvcc and run by their C test."""

import json
import os
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from build import ATTNC, FOLDER, AttncError
from report import Figure, Row

from gpu.options import AHEAD_OF_TIME
from gpu.programs import run

TEST = FOLDER / "tests/generated/cuda_kernels_test.c"
MANIFEST = FOLDER / "generated/manifest.json"
SECONDS = 150


def check() -> list[Row]:
    if shutil.which("nvcc") is None:
        return [Row(AHEAD_OF_TIME, notes=["left out, since nvcc is not on the PATH"])]
    start = time.monotonic()
    deadline = start + SECONDS
    kernels = {name: words for name, words in json.loads(MANIFEST.read_text()).items() if "cuda:" in words}
    with TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder, program = Path(scratch), Path(scratch, "test")
        objects = pool.map(lambda name: _build(name, kernels[name], folder, deadline), kernels)
        _execute(["nvcc", "-I", folder, TEST, *objects, "-o", program], deadline)
        if "ATTNC_CUDA_DRIVER" in os.environ:
            return [
                Row(AHEAD_OF_TIME, notes=["built but not run, since CUDA's runtime needs NVIDIA's driver"])
            ]
        _execute([program], deadline)
    seconds = Figure(time.monotonic() - start, "s")
    return [Row(AHEAD_OF_TIME, {"passed": str(len(kernels)), "failed": "0", "time": seconds})]


def _build(name: str, arguments: str, folder: Path, deadline: float) -> Path:
    words = ["cuda" if word.startswith("cuda:") else word for word in shlex.split(arguments)]
    _execute([ATTNC, "gen", *words, "--name", name, "-o", folder], deadline)
    manifest, built = json.loads((folder / f"{name}.json").read_text()), folder / f"{name}.o"
    _execute(["nvcc", *manifest["flags"], "-c", folder / manifest["source"], "-o", built], deadline)
    return built


def _execute(command: list[str | Path], deadline: float) -> None:
    outcome = run(command, deadline)
    if outcome.status != 0:
        ending = "ran out of time" if outcome.status is None else f"ended with status {outcome.status}"
        raise AttncError(f"{Path(command[0]).name} {ending}: {outcome.output.strip()[:1000]}")
