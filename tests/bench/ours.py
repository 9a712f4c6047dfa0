"""How attnc is given a workload."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from bridge import Kernel
from build import AttncError
from reference import Reference
from torch import Tensor
from workloads import FP8, IMAGE_WIDTH, PREFIX, RADIUS, THREADS, Contender, Data, Tensors, Workload, each

if TYPE_CHECKING:
    from package import PackageKernel


@dataclass(frozen=True)
class Setup:
    """What the command line chooses."""

    rounds: int
    peers: bool
    target: str
    pins: str
    threads: int = THREADS

    def flags(self) -> list[str]:
        """The target and the pins, for the attnc program."""
        return ["--target", self.target, *(word for pin in self.pins.split() for word in ("-S", pin))]


@dataclass(frozen=True)
class Problem:
    spec: str
    inputs: dict[str, Tensor]
    unpack: Callable[[Tensor], Tensor]  # Lays out `out` or a gradient as the workload's data is.
    options: dict[str, object] = field(default_factory=dict)
    learned: tuple[str, ...] = ()

    def compile(self, setup: Setup) -> "PackageKernel":
        from package import PackageKernel

        return PackageKernel(
            self.spec,
            self.options,
            self.inputs,
            learned=self.learned,
            pins=setup.pins,
            target=setup.target,
            threads=setup.threads,
        )

    def bind(self, setup: Setup) -> Kernel:
        return Kernel(
            self.spec,
            self.options,
            self.inputs,
            learned=self.learned,
            pins=setup.pins,
            target=setup.target,
            threads=setup.threads,
        )

    def results(self, outputs: Tensors) -> Tensors:
        """Those of a kernel's outputs that the reference has."""
        names = ["out", *(f"grad_{name}" for name in self.learned)]
        return {name: self.unpack(outputs[name]) for name in names}

    def contender(self, kernel: "Kernel | PackageKernel") -> Contender:
        def results() -> Tensors:
            kernel.run()
            return each(Tensor.clone, self.results(kernel.outputs()))

        return Contender(kernel.run, results)

    def checked_call(self, setup: Setup, reference: Reference) -> Callable[[], object]:
        return check(self.contender(self.compile(setup)), reference)


def require_right(results: Tensors, reference: Reference) -> None:
    if fault := reference.fault(results):
        raise AttncError(fault)


def check(contender: Contender, reference: Reference) -> Callable[[], object]:
    """The call to time, once its output has proved right."""
    require_right(contender.results(), reference)
    return contender.call


def definitions(values: dict[str, object]) -> list[str]:
    return [word for name, value in values.items() for word in ("-D", f"{name}={value}")]


def description(w: Workload, problem: Problem) -> list[str]:
    """The problem as arguments of `attnc tune` or `attnc gen`, which take dimensions in place of tensors."""
    dimensions: dict[str, object] = {
        "dtype": w.dtype,
        "batch": w.batch,
        "heads": w.heads,
        "kv_heads": w.kv_heads,
        "kv_len": w.kv_len,
        "key_dim": w.width,
    }
    if not w.is_decode:
        dimensions["q_len"] = w.q_len
    return [problem.spec, *definitions(dimensions | problem.options)]


def pose(w: Workload, data: Data) -> Problem:
    if w.page_size:
        return _paged(w, data)
    if w.is_decode:
        return _decode(w, data)
    if w.pattern:
        return _patterned(w, data)
    return _varlen(w, data) if w.documents > 1 else _sdpa(w, data)


def _options(w: Workload) -> dict[str, object]:
    options: dict[str, object] = {"causal": w.causal}
    if w.window:
        options["window_left"] = w.window - 1
    if w.softcap:
        options["softcap"] = w.softcap
    return options


def _sdpa(w: Workload, data: Data) -> Problem:
    inputs = data.tensors()
    if w.alibi:
        inputs["alibi_slopes"] = w.slopes()
    return Problem("sdpa", inputs, lambda out: out, _options(w), w.learned)


def _patterned(w: Workload, data: Data) -> Problem:
    inputs = data.tensors()
    options: dict[str, object] = {}
    if w.pattern == "documents":
        inputs["document_ids"], options["causal"] = w.document_ids()[None], True
    elif w.pattern == "prefix_lm":
        inputs["prefix_lengths"] = torch.tensor([PREFIX], dtype=torch.int32)
    else:
        options = {"width": IMAGE_WIDTH, "kernel_size": 2 * RADIUS + 1}
    return Problem(w.pattern, inputs, lambda out: out, options)


def _pack(tensor: Tensor) -> Tensor:
    return tensor[0].transpose(0, 1).contiguous()


def _unpack(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1)[None]


def _varlen(w: Workload, data: Data) -> Problem:
    offsets = w.indices(w.documents + 1).int() * (w.q_len // w.documents)
    inputs = each(_pack, data.tensors()) | {"q_offsets": offsets, "kv_offsets": offsets}
    return Problem("varlen", inputs, _unpack, _options(w), w.learned)


def _decode(w: Workload, data: Data) -> Problem:
    inputs = {"q": data.q[:, :, 0], "k": data.k, "v": data.v}
    if w.mixed:
        inputs["kv_lengths"] = w.lengths()
    return Problem("decode", inputs, _one_query)


def _paged(w: Workload, data: Data) -> Problem:
    pages = w.batch * w.kv_len // w.page_size
    table = torch.randperm(pages, generator=torch.Generator().manual_seed(0)).to(w.device)

    def scatter(tensor: Tensor) -> Tensor:
        pool = tensor.transpose(1, 2).contiguous().view(pages, w.page_size, w.kv_heads, w.width)
        return pool[table.argsort()].to(FP8 if w.fp8 else pool.dtype)

    inputs = {
        "q": data.q[:, :, 0],
        "q_offsets": w.indices(w.batch + 1).int(),
        "k_pages": scatter(data.k),
        "v_pages": scatter(data.v),
        "page_table": table.view(w.batch, -1).int(),
        "kv_lengths": w.lengths(),
    }
    if w.fp8:
        inputs |= dict.fromkeys(("k_scale", "v_scale"), torch.ones(1, 1, 1, device=w.device))
    return Problem("paged", inputs, _one_query)


def _one_query(out: Tensor) -> Tensor:
    return out[:, :, None]
