"""Each argument of FlashAttention's functions, against formulas in float64."""

from itertools import pairwise

import pytest
import torch
from attnc import flash_attn as fa
from formulas import assert_same, normal
from torch.testing import assert_close

HEADS, GROUPS, WIDTH = 4, 2, 16
SLOPES = torch.tensor([[0.5, 0.25, 0.1, 0.0], [0.05, 0.3, 0.0, 0.7], [0.2, 0.2, 0.6, 0.1]])
# Each set is one kernel to compile, so a set holds several arguments.
OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.4, "window_size": (6, 3), "alibi_slopes": SLOPES[0]},
    {"window_size": (-1, 2), "softcap": 1.5, "alibi_slopes": SLOPES},
]


def sequence(
    b, q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None
):
    """Sequence `b`, from [length, heads, width]: `out`, and `lse` as [heads, length]."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or WIDTH**-0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    ahead = torch.arange(len(k)) - (torch.arange(len(q))[:, None] + len(k) - len(q))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.expand(3, -1)[b, :, None, None].double() * ahead.abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    visible = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
    scores = scores.masked_fill(~visible, -1e30)
    lse = scores.logsumexp(-1).masked_fill(~visible.any(-1), torch.inf)
    return torch.einsum("hij,jhe->ihe", scores.softmax(-1) * visible, v), lse


def each(qs, ks, vs, **options):
    return zip(*(sequence(b, *x, **options) for b, x in enumerate(zip(qs, ks, vs, strict=True))), strict=True)


def runs(x, offsets):
    return [x[start:end] for start, end in pairwise(offsets)]


def offsets(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_batch_with_more_or_fewer_keys_than_queries(options):
    for queries, keys in (21, 37), (37, 21):
        leaves = (
            normal(3, queries, HEADS, WIDTH),
            normal(3, keys, GROUPS, WIDTH),
            normal(3, keys, GROUPS, WIDTH),
        )
        out, lse, probabilities = fa.flash_attn_func(
            *leaves, deterministic=True, return_attn_probs=True, **options
        )
        wanted, wanted_lse = map(torch.stack, each(*leaves, **options))
        assert_same(out, wanted, leaves)
        assert_close(lse, wanted_lse)
        assert probabilities.numel() == 0


@pytest.mark.parametrize("options", OPTIONS[::2])
def test_sequences_end_to_end(options):
    q_offsets, k_offsets = offsets(0, 19, 19, 40), offsets(0, 7, 12, 45)
    q, k, v = leaves = normal(40, HEADS, WIDTH), normal(45, GROUPS, WIDTH), normal(45, GROUPS, WIDTH)
    out, lse, _ = fa.flash_attn_varlen_func(
        *leaves, q_offsets, k_offsets, 21, 33, return_attn_probs=True, **options
    )
    wanted, wanted_lse = each(runs(q, q_offsets), runs(k, k_offsets), runs(v, k_offsets), **options)
    assert_same(out, torch.cat(wanted), leaves)
    assert_close(lse, torch.cat(wanted_lse, 1))


def test_sequences_end_to_end_against_blocks():
    q_offsets, lengths, table = offsets(0, 5, 6, 26), [11, 3, 20], offsets([4, 1, -1], [5, -1, -1], [0, 3, 2])
    q, k, v = (x.detach() for x in (normal(26, HEADS, WIDTH), *normal(2, 6, 8, GROUPS, WIDTH)))
    out = fa.flash_attn_varlen_func(
        q, k, v, q_offsets, offsets(0, 11, 14, 34), 20, 20, block_table=table, **OPTIONS[1]
    )
    ks, vs = ([x[row].flatten(0, 1)[:n] for row, n in zip(table, lengths, strict=True)] for x in (k, v))
    assert_close(out, torch.cat(next(each(runs(q, q_offsets), ks, vs, **OPTIONS[1]))))


def test_packed_forms_take_their_options_by_position():
    q, kv, qkv = normal(3, 9, HEADS, WIDTH), normal(3, 9, 2, GROUPS, WIDTH), normal(3, 9, 3, GROUPS, WIDTH)
    starts = offsets(0, 9, 18, 27)
    wanted = torch.stack(next(each(q, *kv.unbind(2), softmax_scale=0.3)))
    assert_same(fa.flash_attn_kvpacked_func(q, kv, 0.0, 0.3), wanted, [q, kv])
    found = fa.flash_attn_varlen_kvpacked_func(
        q.flatten(0, 1), kv.flatten(0, 1), starts, starts, 9, 9, 0.0, 0.3
    )
    assert_same(found.view_as(q), wanted, [q, kv])
    with torch.no_grad():
        wanted = torch.stack(next(each(*qkv.unbind(2), causal=True)))
        assert_close(fa.flash_attn_qkvpacked_func(qkv, 0.0, None, True), wanted)
        found = fa.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), starts, 9, 0.0, None, True)
        assert_close(found, wanted.flatten(0, 1))


def test_dropout_drops_its_share_and_scales_the_rest():
    """With the identity for values, the output is the weights."""
    q, k = normal(3, 64, HEADS, WIDTH), normal(3, WIDTH, GROUPS, WIDTH)
    v = torch.eye(WIDTH).double()[None, :, None].expand(3, -1, GROUPS, -1)
    found = fa.flash_attn_func(q, k, v, dropout_p=0.25)
    kept = found != 0
    assert abs(kept.double().mean() - 0.75) < 0.02
    assert_same(found, torch.stack(next(each(q, k, v))) * kept / 0.75, [q, k])


def turned(x, angles, interleaved):
    """`x` is [length, heads, width], and `angles` is [length, pairs]."""
    pairs = angles.size(1)
    first, second = (
        slice(n, 2 * pairs, 2) if interleaved else slice(n * pairs, (n + 1) * pairs) for n in (0, 1)
    )
    z = torch.complex(x[..., first], x[..., second]) * (1j * angles[:, None]).exp()
    x = x.clone()
    x[..., first], x[..., second] = z.real, z.imag
    return x


@pytest.mark.parametrize(
    ("cache", "rotary", "options"),
    [
        ({}, None, {}),
        ({"cache_batch_idx": offsets(4, 0, 2), "cache_leftpad": offsets(3, 0, 9)}, "halves", OPTIONS[2]),
        ({"block_table": offsets([7, 2, -1, -1], [4, -1, -1, -1], [0, 6, 3, 1])}, "interleaved", OPTIONS[1]),
        ({"num_splits": 3}, "interleaved", {}),
    ],
)
def test_a_cache_is_appended_to_and_attended(cache, rotary, options):
    lengths, angles = [6, 0, 29], torch.rand(32, 6).double() * 6
    q, k, v = normal(3, 3, HEADS, WIDTH), *normal(2, 3, 3, GROUPS, WIDTH)
    # The two caches are views of one tensor, as servers keep them.
    both = torch.full((8, 8 if "block_table" in cache else 32, 2, GROUPS, WIDTH), torch.nan).double()
    places = []
    for b, length in enumerate(lengths):
        at = torch.arange(length + 3)
        row = cache["cache_batch_idx"][b] if "cache_batch_idx" in cache else b
        places.append(
            (cache["block_table"][b, at // 8], at % 8) if "block_table" in cache else (at * 0 + row, at)
        )
        both[places[b][0][:length], places[b][1][:length]] = torch.randn(length, 2, GROUPS, WIDTH).double()

    wanted_cache, qs = both.clone(), []
    for b, length in enumerate(lengths):
        new_q, new_k, own = q[b].detach(), k[b].detach(), angles[length : length + 3]
        if rotary:
            new_q = turned(new_q, own if options else own[:1], rotary == "interleaved")
            new_k = turned(new_k, own, rotary == "interleaved")
        wanted_cache[places[b][0][length:], places[b][1][length:]] = torch.stack([new_k, v[b].detach()], 1)
        qs.append(new_q)
    held = [
        wanted_cache[at][pad:] for at, pad in zip(places, cache.get("cache_leftpad", [0] * 3), strict=True)
    ]
    wanted = tuple(map(torch.stack, each(qs, [x[:, 0] for x in held], [x[:, 1] for x in held], **options)))

    tables = (angles.cos(), angles.sin()) if rotary else (None, None)
    arguments = cache | options | {"rotary_interleaved": rotary == "interleaved", "return_softmax_lse": True}
    found = fa.flash_attn_with_kvcache(q, *both.unbind(2), k, v, *tables, offsets(*lengths), **arguments)
    assert_close(found, wanted)
    assert_close(both, wanted_cache, equal_nan=True)


@pytest.mark.parametrize("length", [None, 11])
def test_a_cache_may_have_one_length_or_be_full(length):
    q, k, v = (x.detach() for x in (normal(3, 1, HEADS, WIDTH), *normal(2, 3, 20, GROUPS, WIDTH)))
    wanted = torch.stack(next(each(q, k[:, :length], v[:, :length])))
    assert_close(fa.flash_attn_with_kvcache(q, k, v, cache_seqlens=length), wanted)


def test_compiled_calls_have_no_graph_break_and_still_update_the_cache():
    def step(q, kv, cache, table):
        starts = offsets(0, 3, 6, 9)
        out = fa.flash_attn_kvpacked_func(q, kv)
        out = out + fa.flash_attn_varlen_kvpacked_func(
            q.flatten(0, 1), kv.flatten(0, 1), starts, starts, 3, 3
        ).view_as(q)
        return out + fa.flash_attn_with_kvcache(q, *cache, *kv.unbind(2), table, table, 4, num_splits=3)

    leaves, table = (normal(3, 3, HEADS, WIDTH), normal(3, 3, 2, GROUPS, WIDTH)), torch.rand(32, 6).double()
    ours, theirs = ([torch.ones(3, 32, GROUPS, WIDTH).double() for _ in "kv"] for _ in range(2))
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    assert_same(compiled(*leaves, ours, table), step(*leaves, theirs, table), leaves)
    assert_close(ours, theirs)
    assert torch.equal(ours[1][:, 4:7], leaves[1][:, :, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cache_seqlens": offsets(0, 30, 0)}, "cache_seqlens"),
        ({"cache_seqlens": offsets(0, -1, 0)}, "cache_seqlens"),
        ({"cache_seqlens": None}, "are written at 'cache_seqlens'"),
        ({"v": None}, "'k' must be given with 'v'"),
        ({"k": None, "v": None, "rotary_cos": SLOPES, "rotary_sin": SLOPES}, "it needs 'k' and 'v'"),
        ({"block_table": offsets([0], [1], [2]), "cache_batch_idx": offsets(0, 1, 2)}, "give one"),
        ({"window_size": (1, 2, 3)}, "must be a pair"),
    ],
)
def test_a_bad_call_is_refused_and_leaves_the_cache_alone(arguments, message):
    cache, new = torch.zeros(2, 3, 32, GROUPS, WIDTH).double(), normal(3, 3, GROUPS, WIDTH)
    arguments = {"k": new, "v": new, "cache_seqlens": 0} | arguments
    with pytest.raises(ValueError, match=message):
        fa.flash_attn_with_kvcache(normal(3, 3, HEADS, WIDTH), *cache, **arguments)
    assert not cache.any()


def test_what_cannot_be_honoured_is_refused():
    qkv = normal(3, 9, 3, GROUPS, WIDTH)
    with pytest.raises(ValueError, match="cannot honour 'return_attn_probs' with dropout"):
        fa.flash_attn_qkvpacked_func(qkv, dropout_p=0.1, return_attn_probs=True)
    with pytest.raises(ValueError, match=r"'kv' is .* but it must be \[batch, length, 2, heads, width\]"):
        fa.flash_attn_kvpacked_func(qkv[:, :, 0], qkv)
    with pytest.raises(TypeError, match="q_descale"):
        fa.flash_attn_qkvpacked_func(qkv, q_descale=SLOPES)
