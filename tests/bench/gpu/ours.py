"""attnc as users call it: through `attnc.torch` in training, and as a plain kernel otherwise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attnc
import gradients
import torch
from attnc.torch import function
from ours import Problem
from workloads import Contender

from gpu.trial import Entrant

DEFAULT, TUNED = "attnc", "tuned"


def contender(problem: Problem, pins: str) -> Contender:
    settings: dict[str, Any] = {
        "schedule": dict(pin.split("=", 1) for pin in pins.split()),
        **problem.options,
    }
    make: Callable[..., Callable[..., Any]] = function if problem.learned else attnc.compile
    call, inputs = make(problem.spec, **settings), dict(problem.inputs)
    grad_out = inputs.pop("grad_out", None)
    inner = gradients.contender(lambda **tensors: call(**tensors)["out"], inputs, problem.learned, grad_out)
    return Contender(inner.call, lambda: problem.results(inner.results()))


def pinned(problem: Problem, schedules: dict[str, str]) -> list[Entrant]:
    return [Entrant(name, "", partial(contender, problem, pins)) for name, pins in schedules.items()]


def ways_to_copy() -> dict[str, str]:
    """Hopper fills a pipeline in either of two ways."""
    is_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    return {way: f"copies={way}" for way in ("bulk", "async") if is_hopper}


def schedule_of(problem: Problem, tune_seconds: float = 0) -> str:
    """In training, that of the one kernel which does both passes."""
    arguments: dict[str, Any] = problem.inputs
    options: dict[str, Any] = problem.options
    kernel = attnc.compile(problem.spec, grad=problem.learned, tune_seconds=tune_seconds, **options)
    if tune_seconds:
        kernel(**arguments)
    return kernel.schedule(**arguments)
