"""The cells that set attnc's time on a CPU beside the peers' and a ceiling's."""

from ceilings import Ceiling
from forms import Inputs, Peers, Work
from report import Figure, Row, duration
from timing import Entry, fastest


def compare(
    row: Row, ours: Entry, peers: Peers[Work, Inputs] | None, work: int, unit: str, target: float | None
) -> None:
    row.cells["time"] = duration(ours.seconds)
    row.cells["attnc"] = Figure(work / ours.seconds / 1e9, unit)
    if not peers:
        return
    for peer in peers.names:
        if best := peers.best_form(peer):
            form, seconds = best
            row.cells[peer] = Figure(work / seconds / 1e9, unit, remark=form.detail)
        else:
            row.cells[peer] = "cannot run"
    if peers.entries:
        row.cells["over the fastest peer"] = Figure(
            fastest(peers.entries).seconds / ours.seconds, "×", target
        )
    row.notes = peers.notes()


def share(rate: float, ceiling: Ceiling, unit: str, target: float | None = None) -> Figure:
    return Figure(100 * rate / ceiling.rate, "%", target, remark=f"of {Figure(ceiling.rate / 1e9, unit)}")
