"""What every kind of workload on a GPU is turned into before it is timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from forms import Form, Inputs, Work
from gradients import step
from ours import Problem
from reference import Reference
from torch import Tensor
from workloads import Contender, Tensors

# Says what is wrong with a contender's results, if anything.
Judge = Callable[[Tensors], str | None]


@dataclass(frozen=True)
class Entrant:
    """A peer in one of its forms, or attnc with one schedule."""

    side: str
    detail: str
    build: Callable[[], Contender]

    @property
    def name(self) -> str:
        return f"{self.side} {self.detail}".strip()


@dataclass(frozen=True)
class Trial:
    # A whole model is no single problem. It takes no pins, and it runs outside a graph.
    ours: Problem | Callable[[], Contender]
    peers: list[Entrant]
    make_judge: Callable[[], Judge]
    work: int  # In the unit of its table.
    # Pins that are worth a column of their own on this workload, by the column's name.
    schedules: dict[str, str] = field(default_factory=dict)


def entrants(forms: Sequence[Form[Work, Inputs]], w: Work, data: Inputs) -> list[Entrant]:
    return [Entrant(form.peer, form.detail, partial(form.build, w, data)) for form in forms]


def judge_whole(answers: Tensors, part: Callable[[Tensor], Tensor] = lambda whole: whole) -> Judge:
    """Holds each tensor's error to its norm, where sums in 16 bits leave single rows too noisy to judge."""
    reference = Reference({name: answer.reshape(1, -1) for name, answer in answers.items()}, "bf16")
    return lambda results: reference.fault({name: part(results[name]).reshape(1, -1) for name in answers})


def answers_by_rows(
    attend: Callable[..., Tensor], inputs: Tensors, learned: Sequence[str], rows: Sequence[Tensor], axis: int
) -> Tensors:
    """Calls `attend(queries, **inputs)` in float64 for each run of queries, and sums the gradients."""
    exact = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    grad_out = exact.pop("grad_out", None)
    answers: Tensors = {}
    for queries in rows:
        if grad_out is None:
            part = {"out": attend(queries, **exact)}
        else:
            part = step(partial(attend, queries), exact, learned, grad_out.index_select(axis, queries))
        for name, tensor in part.items():
            if name not in answers:
                answers[name] = tensor
            else:
                answers[name] = (
                    torch.cat([answers[name], tensor], axis) if name == "out" else answers[name] + tensor
                )
    return answers
