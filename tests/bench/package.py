"""attnc's kernels as a Python program calls them: through the package, with every argument each time."""

from collections.abc import Mapping, Sequence
from typing import Any

import attnc
import torch
from build import AttncError
from torch import Tensor


class PackageKernel:
    """If any input is learned, a run includes the backward pass. Each run allocates its outputs."""

    def __init__(
        self,
        spec: str,
        options: Mapping[str, Any],
        inputs: Mapping[str, Tensor],
        *,
        learned: Sequence[str],
        pins: str,
        target: str,
        threads: int,
    ) -> None:
        schedule = {name: value for name, _, value in (pin.partition("=") for pin in pins.split())}
        self._inputs: dict[str, Any] = dict(inputs)
        self._outputs: dict[str, Any] = {}
        try:
            self._kernel = attnc.compile(
                spec, target=target, threads=threads, schedule=schedule, grad=learned, **options
            )
            self._workspace_size = self._kernel.prepare(**self._inputs)
        except ValueError as error:
            raise AttncError(str(error)) from error

    def use_numpy(self) -> None:
        """As ONNX Runtime's callers do."""
        self._inputs = {name: tensor.numpy() for name, tensor in self._inputs.items()}

    def run(self) -> None:
        self._outputs.clear()
        self._outputs = self._kernel(**self._inputs)

    def outputs(self) -> dict[str, Tensor]:
        return {name: torch.as_tensor(output) for name, output in self._outputs.items()}

    def workspace_size(self) -> int:
        return self._workspace_size
