"""Calls that nothing has to see, which go to their kernel without PyTorch's dispatcher."""

from typing import Any

import torch
from torch import Tensor

from attnc._torch_kind import place_of
from attnc.torch._operators import copy_updated, input_gradients, seed_argument
from attnc.torch._plan import Plan


class EagerCall:
    """Runs a plan's calls. It gives the outputs in `only`, or all. With `learns`, they have autograd."""

    def __init__(
        self, plan: Plan, only: tuple[str, ...] | None, learns: bool, autocast: torch.dtype | None
    ) -> None:
        self.plan, self.wanted = plan, only or tuple(plan.outputs)
        self._learns, self._autocast = learns, autocast

    def run(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        plan, seed = self.plan, None
        for place in plan.casts:
            arguments[plan.inputs[place]] = arguments[plan.inputs[place]].to(self._autocast)
        first = arguments[plan.inputs[0]]
        if plan.needs_seed:
            seed = draw_seed(first, plan.reads_seed)
            arguments |= seed_argument(seed)
        if self._learns:
            inputs = map(arguments.get, plan.inputs)
            outputs = _Differentiable.apply((self, arguments, seed), *inputs)
            return dict(zip(self.wanted, outputs))  # noqa: B905, since the keyword doubles the time
        if plan.updated:
            copy_updated(plan, arguments)
        kind, threads, home = place_of(first, True)
        return plan.forward.run(arguments, kind, threads, home, self.wanted)


class _Differentiable(torch.autograd.Function):
    """Results that the caller does not want are saved without being outputs, which cost far more."""

    @staticmethod
    def forward(ctx: Any, call: tuple[EagerCall, dict[str, Any], Tensor | None], *inputs: Tensor) -> Any:
        eager, arguments, seed = call
        plan = eager.plan
        if plan.updated:
            copy_updated(plan, arguments)
        kind, threads, home = place_of(inputs[0], True)
        results = plan.forward.run(arguments, kind, threads, home)
        # Activation checkpointing can free only the tensors that are saved in this way.
        ctx.save_for_backward(seed, *inputs, *results.values())
        ctx.call = (
            eager,
            tuple(results),
            [*map(arguments.get, plan.integers)],
            [*map(arguments.get, plan.reals)],
        )
        ctx.set_materialize_grads(False)
        return (*map(results.get, eager.wanted),)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        (eager, names, integers, reals), (seed, *saved) = ctx.call, ctx.saved_tensors
        plan: Plan = eager.plan
        inputs, results = saved[: len(plan.inputs)], dict(zip(names, saved[len(plan.inputs) :], strict=True))
        given = dict(zip(eager.wanted, gradients, strict=True))
        return None, *input_gradients(
            plan,
            inputs,
            [results[name] for name in plan.in_order(results)],
            [given.get(name) for name in plan.outputs],
            integers,
            reals,
            seed,
        )


def draw_seed(first: Tensor, reads_seed: bool) -> Tensor:
    """On a GPU the seed stays there, so that nothing waits for it and each replay of a graph draws anew."""
    is_on_gpu = first.is_cuda and reads_seed
    is_eager = not torch.compiler.is_compiling()
    if first.is_cuda and not reads_seed and is_eager and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "this spec has no input 'dropout_seed', so each replay of the CUDA graph would use the same "
            "seed; give 'seed' if that is what you want"
        )
    return torch.randint(2**53 - 1, (), device=first.device if is_on_gpu else "cpu")
