"""The ways in which a peer can be given a workload. Timing decides which is a peer's best."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from timing import Entry
from torch import Tensor
from workloads import Contender, Data, Reference, Workload

Builder = Callable[[Workload, Data], Contender]


@dataclass(frozen=True)
class Form:
    peer: str
    detail: str
    build: Builder

    @property
    def name(self) -> str:
        return f"{self.peer} {self.detail}".strip()


def folded(form: Form) -> Form:
    """Passes the heads of a group as the query rows of one head, so that keys are read once."""

    def build(w: Workload, data: Data) -> Contender:
        rows = w.heads // w.kv_heads
        q = data.q.view(w.batch, w.kv_heads, rows, w.width)
        inner = form.build(replace(w, heads=w.kv_heads, q_len=rows), replace(data, q=q))
        return Contender(inner.call, lambda: inner.result().reshape(data.q.shape))

    return Form(form.peer, f"{form.detail} folded".strip(), build)


def batched(form: Form) -> Form:
    """Passes packed documents as a batch, which their equal lengths allow."""

    def build(w: Workload, data: Data) -> Contender:
        def unpack(tensor: Tensor) -> Tensor:
            return tensor.view(tensor.shape[1], w.documents, -1, w.width).transpose(0, 1).contiguous()

        length = w.q_len // w.documents
        batch = replace(w, batch=w.documents, documents=1, q_len=length, kv_len=length)
        inner = form.build(batch, Data(unpack(data.q), unpack(data.k), unpack(data.v)))
        return Contender(inner.call, lambda: inner.result().transpose(0, 1).reshape(data.q.shape))

    return Form(form.peer, f"{form.detail} batched".strip(), build)


class Peers:
    """The forms that give the right output for a workload, as entries for a race, and why the rest do not."""

    def __init__(self, forms: Iterable[Form], w: Workload, data: Data, reference: Reference) -> None:
        self._entries: dict[Form, Entry] = {}
        self._refusals: dict[Form, str] = {}
        self._faults: dict[Form, str] = {}
        for form in forms:
            try:
                contender = form.build(w, data)
                out = contender.result()
            except Exception as error:  # The peers' exceptions share no narrower base.
                self._refusals[form] = str(error).strip().partition("\n")[0] or type(error).__name__
                continue
            if fault := reference.fault(out):
                self._faults[form] = fault
            else:
                self._entries[form] = Entry(form.name, contender.call)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def best_form(self, peer: str) -> tuple[Form, float] | None:
        """After the race: the peer's fastest form, with its seconds."""
        timed = [(form, entry.seconds) for form, entry in self._entries.items() if form.peer == peer]
        return min(timed, key=lambda pair: pair[1], default=None)

    def notes(self) -> list[str]:
        """Every wrong output, and the refusals of a peer that has no form left."""
        running = {form.peer for form in self._entries}
        refusals = {form: reason for form, reason in self._refusals.items() if form.peer not in running}
        return [f"{form.name}: {reason}" for form, reason in (self._faults | refusals).items()]
