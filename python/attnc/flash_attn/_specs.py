"""Attention in the layouts of FlashAttention. The inputs have its names, for the messages' sake."""

import math

from attnc import dsl
from attnc.dsl import INDEX_TYPES, Axis, Domain, Expr, Heads, Spec


class _Cache:
    """Where the keys of sequence `b` lie: in the blocks that a table lists, or in one row of a batch."""

    def __init__(self, s: Spec, b: Axis) -> None:
        self._s, self._b, self._is_paged = s, b, s.has("block_table")
        if self._is_paged:
            self._entry = Axis("entry", s.dim("table_width", 2))
            self.shape = [s.dim("blocks", 8), s.comptime("block_size", 256)]
            self.capacity = self._entry.extent * self.shape[1]
        else:
            self.shape = [s.dim("cache_batch", b.extent), s.dim("seqlen_cache", 512)]
            self.capacity = self.shape[1]

    def locate(self, position: Expr, end: Expr) -> list[Expr]:
        """The first two indices of a position. Table entries for positions from `end` on may be anything."""
        s, b, (rows, size) = self._s, self._b, self.shape
        if self._is_paged:
            listed = Domain.index(rows).only([b, self._entry], self._entry * size < end)
            table = s.input("block_table", [b, self._entry], types=INDEX_TYPES, domain=listed)
            return [table[b, position // size], position % size]
        chosen = s.optional_input("cache_batch_idx", [b], types=INDEX_TYPES, domain=Domain.index(rows))
        if chosen is None:
            s.require(rows >= b.extent, "'k_cache' must have a row for each sequence of 'q'")
        return [b if chosen is None else chosen[b], position]


def _attend(
    s: Spec, heads: Heads, b: Axis, i: Axis, j: Axis, *, q: dsl.Input, k: Expr, v: Expr, packed: Expr | None
) -> None:
    """Defines `out` and `lse`. `packed` is the number of queries, if they lie end to end."""
    h, e = heads.h, heads.e
    row, rows = ([b, i], [b.extent, i.extent]) if packed is None else ([i.packed()], [packed])
    scores = dsl.Scores(s, heads, i, j)
    slopes = s.optional_input("batch_alibi_slopes", [b, h])
    bias = None if slopes is None else -slopes[b, h] * abs(i + scores.q_offset - j)
    p = scores.attend(s, q[[*row, h, heads.d]], k, bias)
    weight = dsl.with_dropout(s, p, [b, h, i, j])
    s.output("out", q.dtype, [*rows, h, e])[[*row, h, e]] = dsl.sum(j, weight * v)
    lse = s.output("lse", dsl.accumulator_of(q.dtype), [*rows[:-1], h, rows[-1]]).pad(-math.inf)
    lse[[*row[:-1], h, row[-1]]] = p.lse()


def _keys_and_values(
    s: Spec, heads: Heads, dtype: str, shape: list[Expr], at: list[Expr], suffix: str = ""
) -> dict[str, Expr]:
    return {
        name: s.input(name + suffix, [*shape, heads.g, width], types=[dtype])[[*at, heads.group(), width]]
        for name, width in (("k", heads.d), ("v", heads.e))
    }


@dsl.variant
def flash_batch(s: Spec) -> None:
    """Sequences of one length."""
    b, heads = Axis("b", s.dim("batch", 1)), Heads.declare(s)
    i, j = Axis("i", s.dim("seqlen_q", 512)), Axis("j", s.dim("seqlen_k", 512))
    q = s.input("q", [b, i, heads.h, heads.d])
    _attend(s, heads, b, i, j, q=q, packed=None, **_keys_and_values(s, heads, q.dtype, [b, j], [b, j]))


@dsl.variant
def flash_varlen(s: Spec) -> None:
    """Sequences that lie end to end, whose keys may lie in blocks instead."""
    b, heads, total_q = Axis("b", s.dim("batch", 1)), Heads.declare(s), s.dim("total_q", 512)
    q = s.input("q", [total_q, heads.h, heads.d])
    i = dsl.packed_axis(s, "i", "cu_seqlens_q", b, total_q)
    if s.has("block_table"):
        cache = _Cache(s, b)
        j = Axis("j", s.input("seqlens_k", [b], types=INDEX_TYPES, domain=Domain.length(cache.capacity))[b])
        shape, at = cache.shape, cache.locate(j, j.extent)
    else:
        shape = [s.dim("total_k", 512)]
        j = dsl.packed_axis(s, "j", "cu_seqlens_k", b, shape[0])
        at = [j.packed()]
    _attend(s, heads, b, i, j, q=q, packed=total_q, **_keys_and_values(s, heads, q.dtype, shape, at))


@dsl.variant
def flash_kvcache(s: Spec) -> None:
    """Queries against a cache, to which `appended` keys have been added since `cache_seqlens` was counted."""
    b, heads = Axis("b", s.dim("batch", 1)), Heads.declare(s)
    i, cache = Axis("i", s.dim("seqlen_q", 1)), _Cache(s, b)
    q = s.input("q", [b, i, heads.h, heads.d])
    held, padding = (
        s.optional_input(name, [b], types=INDEX_TYPES, domain=Domain.length(cache.capacity))
        for name in ("cache_seqlens", "cache_leftpad")
    )
    appended = s.optional_param("appended", int)
    end = cache.capacity if held is None else held[b]
    if appended is not None:
        end = dsl.clamp(end + appended, 0, cache.capacity)
    j = Axis("j", end if padding is None else dsl.maximum(end - padding[b], 0))
    at = cache.locate(j if padding is None else j + padding[b], end)
    _attend(
        s, heads, b, i, j, q=q, packed=None, **_keys_and_values(s, heads, q.dtype, cache.shape, at, "_cache")
    )


@dsl.variant
def flash_append(s: Spec) -> None:
    """Writes new keys and values into a cache. With rotary tables it turns the keys, and gives `q` turned."""
    b, heads = Axis("b", s.dim("batch", 1)), Heads.declare(s)
    h, g, d, e = heads.h, heads.g, heads.d, heads.e
    i, t, cache = Axis("i", s.dim("seqlen_q", 1)), Axis("t", s.dim("seqlen_new", 1)), _Cache(s, b)
    q = s.input("q", [b, i, h, d])
    k, v, k_cache, v_cache = (
        s.input(name, shape, types=[q.dtype])
        for name, shape in (
            ("k", [b, t, g, d]),
            ("v", [b, t, g, e]),
            ("k_cache", [*cache.shape, g, d]),
            ("v_cache", [*cache.shape, g, e]),
        )
    )
    interleaved = s.flag("rotary_interleaved")
    rotary = _Rotary(s, d, interleaved) if s.has("rotary_cos") else None
    query_step = i if s.flag("queries_advance") else Expr(0)
    room = cache.capacity - t.extent
    if rotary:
        reach = dsl.maximum(t.extent, i.extent if query_step is i else 1)
        room = dsl.minimum(room, rotary.positions - reach)
    held = s.input("cache_seqlens", [b], types=INDEX_TYPES, domain=Domain.length(room))[b]
    at = cache.locate(held + t, held + t.extent)
    s.update("next_k_cache", k_cache)[[*at, g, d]] = (
        rotary.turn(k, [b, t, g], held + t) if rotary else k[b, t, g, d]
    )
    s.update("next_v_cache", v_cache)[[*at, g, e]] = v[b, t, g, e]
    if rotary:
        s.output("turned_q", q.dtype, [b, i, h, d])[b, i, h, d] = rotary.turn(q, [b, i, h], held + query_step)


class _Rotary:
    def __init__(self, s: Spec, d: Axis, interleaved: bool) -> None:
        self.positions, pairs = s.dim("seqlen_ro", 512), s.comptime("rotary_pairs", d.extent // 2)
        s.require(2 * pairs <= d.extent, "'rotary_cos' may have at most one column for every two of 'q'")
        self._cos, self._sin = (
            s.input(name, [self.positions, pairs]) for name in ("rotary_cos", "rotary_sin")
        )
        self._d, self._is_turned = d, d < 2 * pairs
        if interleaved:
            self._pair, self._is_first, self._gap = d // 2, d % 2 == 0, Expr(1)
        else:
            self._pair, self._is_first, self._gap = d % pairs, d < pairs, pairs

    def turn(self, x: dsl.Input, row: list[Expr], position: Expr) -> Expr:
        d, at = self._d, [position, self._pair]
        partner = dsl.select(self._is_first, -x[[*row, d + self._gap]], x[[*row, d - self._gap]])
        return dsl.select(
            self._is_turned, x[[*row, d]] * self._cos[at] + partner * self._sin[at], x[[*row, d]]
        )
