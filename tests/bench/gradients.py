"""A PyTorch function as a contender, with a backward pass if any of its inputs is learned."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from workloads import Contender, Tensors


def step(
    function: Callable[..., Tensor], inputs: Tensors, learned: Sequence[str], grad_out: Tensor
) -> Tensors:
    """The output, and `grad_NAME` for each learned input."""
    # A leaf remembers the CUDA stream of its first use, and a graph's capture cannot wait for another stream.
    leaves = {name: inputs[name].detach().requires_grad_() for name in learned}
    out = function(**(inputs | leaves))
    gradients = torch.autograd.grad(out, list(leaves.values()), grad_out)
    return {"out": out.detach()} | {f"grad_{name}": g for name, g in zip(learned, gradients, strict=True)}


def contender(
    function: Callable[..., Tensor], inputs: Tensors, learned: Sequence[str], grad_out: Tensor | None
) -> Contender:
    if grad_out is None:
        forward = partial(function, **inputs)
        return Contender(forward, lambda: {"out": forward()})
    both = partial(step, function, inputs, learned, grad_out)
    return Contender(both, both)


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For fixed shapes, in the compiler's default mode."""
    result: Callable[..., Tensor] = torch.compile(function, dynamic=False, fullgraph=True)
    return result
