"""The ways in which a peer can be given a workload. Timing decides which is a peer's best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import torch
from reference import Reference
from timing import Entry
from torch import Tensor
from workloads import Contender, Data, Workload, each

Work = TypeVar("Work")
Inputs = TypeVar("Inputs")


@dataclass(frozen=True)
class Form(Generic[Work, Inputs]):
    peer: str
    detail: str
    build: Callable[[Work, Inputs], Contender]

    @property
    def name(self) -> str:
        return f"{self.peer} {self.detail}".strip()


AttentionForm = Form[Workload, Data]


def folded(form: AttentionForm) -> AttentionForm:
    """Passes the heads of a group as the query rows of one head, so that keys are read once."""

    def build(w: Workload, data: Data) -> Contender:
        rows = w.heads // w.kv_heads
        q = data.q.view(w.batch, w.kv_heads, rows, w.width)
        inner = form.build(replace(w, heads=w.kv_heads, q_len=rows), replace(data, q=q))
        return Contender(inner.call, lambda: each(lambda out: out.reshape(data.q.shape), inner.results()))

    return Form(form.peer, f"{form.detail} folded".strip(), build)


def batched(form: AttentionForm) -> AttentionForm:
    """Passes packed documents as a batch, which their equal lengths allow."""

    def build(w: Workload, data: Data) -> Contender:
        def unpack(tensor: Tensor) -> Tensor:
            return tensor.view(tensor.shape[1], w.documents, -1, w.width).transpose(0, 1).contiguous()

        def pack(tensor: Tensor) -> Tensor:
            return tensor.transpose(0, 1).flatten(1, 2)[None]

        length = w.q_len // w.documents
        batch = replace(w, batch=w.documents, documents=1, q_len=length, kv_len=length)
        inner = form.build(batch, Data(**each(unpack, data.tensors())))
        return Contender(inner.call, lambda: each(pack, inner.results()))

    return Form(form.peer, f"{form.detail} batched".strip(), build)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Peers(Generic[Work, Inputs]):
    """The forms that give the right output for a workload, as entries for a race, and why the rest do not."""

    def __init__(
        self, forms: Sequence[Form[Work, Inputs]], w: Work, data: Inputs, reference: Reference
    ) -> None:
        self.names = list(dict.fromkeys(form.peer for form in forms))
        self._entries: dict[Form[Work, Inputs], Entry] = {}
        self._refusals: dict[Form[Work, Inputs], str] = {}
        self._faults: dict[Form[Work, Inputs], str] = {}
        # Earlier workloads would add guards to compiled calls, and use up the allowance of recompilations.
        torch.compiler.reset()
        for form in forms:
            try:
                contender = form.build(w, data)
                results = contender.results()
            except Exception as error:  # The peers' exceptions share no narrower base.
                self._refusals[form] = first_line(error)
                continue
            if fault := reference.fault(results):
                self._faults[form] = fault
            else:
                self._entries[form] = Entry(form.name, contender.call)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def best_form(self, peer: str) -> tuple[Form[Work, Inputs], float] | None:
        """After the race: the peer's fastest form, with its seconds."""
        timed = [(form, entry.seconds) for form, entry in self._entries.items() if form.peer == peer]
        return min(timed, key=lambda pair: pair[1], default=None)

    def notes(self) -> list[str]:
        """Every wrong output, and the refusals of a peer that has no form left."""
        running = {form.peer for form in self._entries}
        refusals = {form: reason for form, reason in self._refusals.items() if form.peer not in running}
        return [f"{form.name}: {reason}" for form, reason in (self._faults | refusals).items()]
