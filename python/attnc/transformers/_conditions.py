"""Which keys each query sees, in memory that is linear in the length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

MaskFunction = Callable[..., Tensor]


@dataclass(frozen=True)
class Conditions:
    """A key is visible where all of these hold. The numbers mean what the options of `sdpa` do."""

    causal: bool = False
    q_offset: int | None = None
    window_left: int | None = None
    window_right: int | None = None
    # A query sees the keys from its start up to its end. Each is broadcast to [batch, queries].
    key_starts: Tensor | None = None
    key_ends: Tensor | None = None
    # What no range describes, broadcast to [batch, heads, queries, keys].
    mask: Tensor | None = None

    def within(self, starts: Tensor | None = None, ends: Tensor | None = None) -> "Conditions":
        return replace(
            self,
            key_starts=_join(torch.maximum, self.key_starts, starts),
            key_ends=_join(torch.minimum, self.key_ends, ends),
        )

    def as_ranges(self, places: Tensor) -> "Conditions":
        """The same with no numbers, given each query's place among the keys."""
        after = 0 if self.causal else self.window_right
        return Conditions(key_starts=self.key_starts, key_ends=self.key_ends, mask=self.mask).within(
            None if self.window_left is None else places - self.window_left,
            None if after is None else places + (after + 1),
        )

    def of_queries(self, first: int, end: int) -> "Conditions":
        def cut(x: Tensor | None, axis: int) -> Tensor | None:
            return x if x is None or x.size(axis) == 1 else x.narrow(axis, first, end - first)

        return replace(
            self,
            q_offset=None if self.q_offset is None else self.q_offset + first,
            key_starts=cut(self.key_starts, 1),
            key_ends=cut(self.key_ends, 1),
            mask=cut(self.mask, 2),
        )

    def to(self, device: torch.device) -> "Conditions":
        starts, ends, mask = (x if x is None else x.to(device) for x in self.tensors())
        return replace(self, key_starts=starts, key_ends=ends, mask=mask)

    def tensors(self) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        return self.key_starts, self.key_ends, self.mask

    def dense(self, queries: int, keys: int, device: torch.device) -> Tensor:
        """As booleans, to be broadcast to [batch, heads, queries, keys]."""
        places = torch.arange(queries, device=device)[None] + (self.q_offset or 0)
        starts, ends, mask = self.as_ranges(places).tensors()
        j = torch.arange(keys, device=device)
        terms = [
            j >= (0 if starts is None else starts[:, None, :, None]),
            j < (keys if ends is None else ends[:, None, :, None]),
        ]
        return reduce(torch.logical_and, terms if mask is None else [*terms, mask])


def _join(both: Callable[[Tensor, Tensor], Tensor], a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else both(a, b)


def conditions_of(
    function: MaskFunction,
    queries: int,
    q_offset: int | Tensor,
    kv_offset: int,
    device: torch.device,
    is_custom: bool,
) -> Conditions | None:
    """What one of transformers' mask functions says, or None if it has a part that is not known here.

    The offsets are the positions of the first query and key. If `is_custom`, the model has added parts.
    """
    found = Conditions()
    for name, captured, positions in _terms(function, None):
        if name == "causal_mask_function":
            found = replace(found, causal=True)
        elif name == "sliding_window_overlay" and found.window_left is None:
            found = replace(found, window_left=captured["sliding_window"] - 1)
        elif name == "sliding_window_bidirectional_overlay" and found.window_left is None:
            found = replace(
                found, window_left=captured["sliding_window"], window_right=captured["sliding_window"]
            )
        elif name == "chunked_overlay":
            own = torch.arange(queries, device=device) + q_offset
            size, padding = captured["chunk_size"], captured["left_padding"][:, None]
            starts = own - kv_offset - ((own if positions is None else positions) - padding) % size
            found = found.within(starts, starts + size)
        elif name == "packed_sequence_mask_function" and not is_custom:
            # transformers numbers the sequences in order. A model's own ids may come in any.
            ids = captured["packed_sequence_mask"].contiguous()
            found = found.within(torch.searchsorted(ids, ids), torch.searchsorted(ids, ids, right=True))
        elif name != "bidirectional_mask_function":
            return None
    if isinstance(q_offset, Tensor):  # A static cache counts on the device, and reading that would wait.
        return found.as_ranges(torch.arange(queries, device=device)[None] + (q_offset - kv_offset))
    return replace(found, q_offset=q_offset - kv_offset)


def _terms(
    function: MaskFunction, positions: Tensor | None
) -> Iterator[tuple[str, dict[str, Any], Tensor | None]]:
    """The parts that must all hold: who made each, from what, and the packed positions that it is given."""
    if getattr(function, "__module__", None) != masking_utils.__name__:
        yield "", {}, None
        return
    name = function.__qualname__.partition(".")[0]
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    captured = {variable: cell.cell_contents for variable, cell in cells}
    if name == "and_masks":
        for part in captured["mask_functions"]:
            yield from _terms(part, positions)
    elif name == "remap_positions_for_packed_sequence":
        # Positions rise by one within a sequence, so only chunks can tell them from indices.
        yield from _terms(captured["mask_function"], captured["position_ids"])
    else:
        yield name, captured, positions


def with_padding(conditions: Conditions, real: Tensor) -> Conditions:
    """Hides the keys that are false in `real`, which is [batch, keys]."""
    if not is_tracing(real):
        if real.all():
            return conditions
        starts = real.byte().argmax(1, keepdim=True)
        ends = starts + real.sum(1, keepdim=True)
        keys = torch.arange(real.size(1), device=real.device)
        if torch.equal(real, (keys >= starts) & (keys < ends)):
            return conditions.within(starts, ends)
    return replace(conditions, mask=_join(torch.logical_and, conditions.mask, real[:, None, None]))
