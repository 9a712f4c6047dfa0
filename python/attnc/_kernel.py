"""Kernels, on the tensors of any library that speaks DLPack."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from attnc import _core
from attnc._core import Variant
from attnc._kinds import place_of

Option = bool | int | float | str
Spec = str | os.PathLike[str] | Variant


def load(spec: Spec) -> Variant:
    """The variant that a name in the catalogue, a .cpp file or a .json file stands for."""
    return spec if isinstance(spec, Variant) else _core.load_variant(os.fspath(spec))


class Kernel:
    """What `compile` gives. Any number of threads may call it at once."""

    def __init__(self, core: _core.Kernel) -> None:
        self._core = core

    def __call__(
        self,
        /,
        *,
        outputs: Mapping[str, Any] | None = None,
        workspace: Any = None,
        status: Any = None,
        stream: int | None = None,
        **arguments: Any,
    ) -> dict[str, Any]:
        """Gives every output, as tensors of the inputs' kind. Nothing is copied.

        `arguments` are the inputs, and numeric options for this call alone. `outputs` are tensors to write
        to. On a GPU, `stream` is a CUDA stream's handle, which for PyTorch's tensors is the current one, and
        `status` is one i32 there, which a bad offset, length or index raises to a value for `explain`.
        """
        kind, threads, home = place_of(arguments, stream)
        return self._core.run(arguments, kind, threads, home, None, stream, outputs, workspace, status)

    def prepare(self, /, **arguments: Any) -> int:
        """Compiles and loads what a call like this needs, and gives the bytes of its workspace."""
        kind, threads, _ = place_of(arguments)
        return self._core.prepare(arguments, kind, threads)

    def schedule(self, /, **arguments: Any) -> str:
        """The choices that a call like this runs with."""
        return self._core.schedule(arguments, place_of(arguments)[0])

    def cost(self, /, **arguments: Any) -> _core.Cost:
        """The work and the buffers of each stage of a call like this. It compiles nothing."""
        return self._core.cost(arguments, place_of(arguments)[0])

    def explain(self, status: int, /, **arguments: Any) -> str:
        """What was wrong with the inputs of a call on a GPU that left this status."""
        return self._core.explain(arguments, place_of(arguments)[0], status)


def compile(
    spec: Spec,
    /,
    *,
    target: str | None = None,
    threads: int | None = None,
    schedule: Mapping[str, Option] | None = None,
    grad: Sequence[str] = (),
    tune_seconds: float = 0.0,
    **options: Option | None,
) -> Kernel:
    """A kernel for a spec with these options. It compiles at the first call with new types or widths.

    With no `target`, a call runs where its tensors are. `schedule` pins choices, as {"splits": 8} does. With
    `grad`, a call reads `grad_out` and also gives `grad_NAME` for each of those inputs. With `tune_seconds`,
    the first call at a new size tunes for that long.
    """
    variant = load(spec)
    _core.check_options(variant, options)
    if grad:
        variant = variant.with_gradients([grad] if isinstance(grad, str) else list(grad))
    return Kernel(_core.Kernel(variant, options, dict(schedule or {}), target, threads or 0, tune_seconds))
