"""Kernels from `attnc gen`, built with no special flags, against the JIT's."""

import ctypes
import json
from ctypes import POINTER, c_double, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from bridge import CTensor, library
from build import ATTNC, AttncError, execute
from ours import Problem, Setup, check, description, pose
from reference import Reference
from report import Figure, Row, Section, duration
from timing import Entry, race
from torch import Tensor
from workloads import BY_NAME, Contender, Data, Tensors, Workload

NAME = "attention"
WORKLOADS = ["llama-f32", "llama-bf16", "decode-gqa-f16"]
# Each compiler's target: the most time that its kernel may take, over the JIT's.
COMPILERS = {"clang++-19": 1.1, "g++": 1.2}


class Context(ctypes.Structure):
    _fields_ = (
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("threads", c_int64),
        ("splits", c_int64),
        ("parallel_for", c_void_p),
        ("user", POINTER(c_int)),
        ("stream", c_void_p),
        ("reserved", c_void_p * 4),
    )


class BuiltKernel:
    """The generated files in a folder, compiled, loaded and bound to their inputs and outputs."""

    def __init__(self, folder: Path, compiler: str, tensors: dict[str, Tensor], threads: int) -> None:
        path = folder / f"{compiler}.so"
        execute(compiler, "-O2", "-shared", "-fPIC", folder / f"{NAME}.cpp", "-o", path)
        built = ctypes.CDLL(str(path))
        self._entry, size = built[NAME], built[f"{NAME}_workspace_size"]
        size.restype = c_size_t

        self._arguments = _arguments(folder / f"{NAME}.json", tensors)
        parallel_for = ctypes.cast(library().bench_parallel_for, c_void_p)
        self._context = Context(None, 0, threads, 0, parallel_for, ctypes.pointer(c_int(threads)))
        self._pointers = ctypes.byref(self._arguments), ctypes.byref(self._context)
        self._workspace = torch.empty(size(*self._pointers), dtype=torch.uint8)
        self._context.workspace = self._workspace.data_ptr()
        self._context.workspace_bytes = self._workspace.nbytes

    def run(self) -> None:
        if status := self._entry(*self._pointers):
            raise AttncError(f"the generated kernel gave status {status}")


def _arguments(manifest_path: Path, tensors: dict[str, Tensor]) -> ctypes.Structure:
    """The header's argument struct, with every parameter at its default."""
    manifest = json.loads(manifest_path.read_text())
    fields: dict[str, CTensor | c_int64 | c_double] = {}
    for tensor in manifest["inputs"] + manifest["outputs"]:
        fields[tensor["name"]] = CTensor.of(tensors[tensor["name"]])
    for param in manifest["params"]:
        fields[param["name"]] = (c_int64 if param["type"] == "int" else c_double)(param["default"])

    class Arguments(ctypes.Structure):
        _fields_ = tuple((name, type(value)) for name, value in fields.items())

    return Arguments(**fields)


def sections(setup: Setup) -> list[Section]:
    return [
        Section(
            "Ahead of time",
            "The time of a generated kernel, built with `-O2`, over the JIT's. All share their outputs.",
            {f"aot-{name}": partial(_compare, setup, BY_NAME[name]) for name in WORKLOADS},
        )
    ]


def _compare(setup: Setup, w: Workload) -> list[Row]:
    data = Data.random(w)
    reference, problem = Reference.of(w, data), pose(w, data)
    kernel = problem.bind(setup)
    outputs = kernel.bind_memory()
    jit = Entry("JIT", check(problem.contender(kernel), reference))

    entries = []
    with TemporaryDirectory() as folder:
        execute(ATTNC, "gen", *description(w, problem), *setup.flags(), "-o", folder, "--name", NAME)
        for compiler in COMPILERS:
            built = BuiltKernel(Path(folder), compiler, problem.inputs | outputs, setup.threads)
            entries.append(Entry(compiler, check(_contender(built, problem, outputs["out"]), reference)))

    row = Row(f"aot-{w.name}", samples=race([[entry] for entry in (jit, *entries)], setup.rounds))
    row.cells["JIT"] = duration(jit.seconds)
    for entry in entries:
        row.cells[entry.name] = Figure(entry.seconds / jit.seconds, "×", at_most=COMPILERS[entry.name])
    return [row]


def _contender(built: BuiltKernel, problem: Problem, out: Tensor) -> Contender:
    def results() -> Tensors:
        out.fill_(torch.nan)  # It holds the last kernel's answer.
        built.run()
        return problem.results({"out": out})

    return Contender(built.run, results)
