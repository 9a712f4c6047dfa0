"""Four processes on loopback, against one."""

import os
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from attnc import dsl
from attnc.torch import _ring, function, ring_attention, zigzag_positions
from formulas import attend, normal, positions, qkv, scores_of
from torch.testing import assert_close

RANKS = 4


@dsl.variant
def anchored(s):
    """It uses absolute positions, a tensor for each token, a stored function of the keys, and a sink."""
    a = dsl.PaddedBatch(s)
    h, g, d = a.heads.h, a.heads.g, a.heads.d
    ids, sinks = s.input("ids", [a.kv_len], types=dsl.INDEX_TYPES), s.input("sinks", [h])
    token = dsl.Axis("token", a.kv_len)
    size = s.func("size", [a.b, g, token])
    size[a.b, g, token] = dsl.sum(d, a.k[a.b, g, token, d] * a.k[a.b, g, token, d])
    score = a.product() / dsl.sqrt(size[a.b, a.heads.group(), a.j]) + dsl.sin(dsl.to_real(a.i * a.j))
    a.attend(s, dsl.softmax(a.j, score, (a.j < 3) | (ids[a.i] == ids[a.j]), sinks[h]))


def assert_part_of(wanted, whole, own, *, shared=(), **options):
    """`own` has this rank's positions. The ranks' gradients of a shared input add up to the whole one."""
    seed = torch.randn_like(wanted)
    wanted_gradients = torch.autograd.grad(wanted, [*whole, *shared], seed)
    parts = [x.detach()[:, :, own].requires_grad_() for x in whole]
    found = ring_attention(*parts, **options)
    gradients = torch.autograd.grad(found, [*parts, *shared], seed[:, :, own])
    for gradient in gradients[3:]:
        dist.all_reduce(gradient)
    assert_close(found, wanted[:, :, own])
    assert_close(gradients, (*(x[:, :, own] for x in wanted_gradients[:3]), *wanted_gradients[3:]))


def check_both_layouts(rank):
    uneven = torch.arange(43).split([17, 0, 23, 3])[rank]
    for is_causal in False, True:
        for own, zigzag in (uneven, False), (zigzag_positions(43), True):
            whole = qkv(queries=43, keys=43)
            i, j = positions(*whole[:2])
            wanted = attend(scores_of(*whole[:2]), whole[2], j <= i if is_causal else None)
            assert_part_of(wanted, whole, own, is_causal=is_causal, zigzag=zigzag)


def check_a_spec_of_ones_own():
    q, k, v = whole = qkv(queries=43, keys=43)
    inputs = {"ids": torch.arange(43) // 12, "sinks": normal(4), "kv_lengths": torch.tensor([43, 19])}
    i, j = positions(q, k)
    scores = 4 * scores_of(q, k / k.norm(dim=-1, keepdim=True)) + (i * j).double().sin()
    visible = ((j < 3) | (i // 12 == j // 12)) & (j < inputs["kv_lengths"].view(2, 1, 1, 1))
    scores = torch.cat(
        [scores.masked_fill(~visible, -torch.inf), inputs["sinks"][:, None, None].expand(2, 4, 43, 1)], -1
    )
    wanted = attend(scores, torch.nn.functional.pad(v, (0, 0, 0, 1)))
    assert_part_of(
        wanted, whole, zigzag_positions(43), shared=[inputs["sinks"]], zigzag=True, spec=anchored, **inputs
    )


def check_dropout_is_the_same_in_both_passes():
    """The output is linear in the values, so their gradient must give it back."""
    q, k, v = qkv(queries=6, keys=6)
    out = ring_attention(q, k, v, dropout=0.5)
    sums = torch.stack([out.sum(), (torch.autograd.grad(out.sum(), v)[0] * v).sum()]).detach()
    dist.all_reduce(sums)
    assert_close(sums[0], sums[1])


def visible_scores_of_each_rank(zigzag):
    """Counts them in the blocks that each rank gives to the kernel."""
    with mock.patch.object(_ring._Blocks, "attend", autospec=True, side_effect=_ring._Blocks.attend) as spy:
        ring_attention(*qkv(queries=32, keys=32), is_causal=True, zigzag=zigzag)
    blocks = [call.args[1:3] for call in spy.call_args_list]
    own = sum(torch.ones(i.count, j.count).tril(i.position - j.position).sum() for i, j in blocks)
    counts = [torch.zeros(2) for _ in range(RANKS)]
    dist.all_gather(counts, torch.tensor([own, sum(i.count * j.count for i, j in blocks)]))
    return torch.stack(counts)


def check_balance():
    plain, balanced = map(visible_scores_of_each_rank, (False, True))
    assert plain[:, 0].sum() == balanced[:, 0].sum() == 128 * 129 / 2
    assert (plain.amax(0) > 3 * plain.amin(0)).all()
    assert (balanced.amax(0) <= 1.1 * balanced.amin(0)).all()


def check_that_sends_overlap_the_blocks():
    events = []

    def logged(owner, name, letter):
        original = getattr(owner, name)
        return mock.patch.object(owner, name, lambda *args: events.append(letter) or original(*args))

    with (
        logged(_ring._Ring, "shift", "S"),
        logged(_ring._Transfer, "wait", "W"),
        logged(_ring._Blocks, "attend", "b"),
    ):
        ring_attention(*qkv()).sum().backward()
    # Only the last send, which takes the gradients home, has no block to hide behind.
    assert "".join(events) == "SbW" * 3 + "bW" + "SbSW" + "SbWSW" * 2 + "bWSW" + "W"


def run_rank(rank, meeting_place):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", f"file://{meeting_place}", timedelta(minutes=4), world_size=RANKS, rank=rank
    )
    torch.set_num_threads(1)
    torch.manual_seed(0)
    check_both_layouts(rank)
    check_a_spec_of_ones_own()
    check_dropout_is_the_same_in_both_passes()
    check_balance()
    check_that_sends_overlap_the_blocks()
    with pytest.raises(ValueError, match="only lengths may differ"):
        ring_attention(*qkv(width=8 + rank))
    dist.destroy_process_group()


def test_four_ranks_match_one_process_and_share_the_work(tmp_path):
    # The ranks fork from a server that has imported PyTorch, which takes longer than all that they do.
    torch.multiprocessing.set_forkserver_preload(["attnc.torch"])
    torch.multiprocessing.start_processes(run_rank, (tmp_path / "store",), RANKS, start_method="forkserver")


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), world_size=1, rank=0)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("spec", "arguments"),
    [
        (
            "sdpa",
            {"window_left": 9, "softcap": 2.0, "alibi_slopes": torch.rand(4), "bias": torch.rand(37, 45)},
        ),
        ("prefix_lm", {"prefix_lengths": torch.tensor([30, 5])}),
        ("rotary_attention", {"cos": torch.rand(45, 4), "sin": torch.rand(45, 4)}),
        ("t5_attention", {"bias_table": torch.rand(8, 4)}),
    ],
)
def test_blocks_of_the_catalogue_keep_their_positions(spec, arguments, one_rank):
    q, k, v = (x.detach() for x in qkv())
    wanted = function(spec)(q=q, k=k, v=v, **arguments)["out"]
    assert_close(ring_attention(q, k, v, zigzag=True, spec=spec, **arguments), wanted)


@dsl.variant
def centred(s):
    a = dsl.PaddedBatch(s)
    n = dsl.Axis("n", a.kv_len)
    a.attend(s, dsl.softmax(a.j, a.product() * dsl.sum(n, a.k[a.b, 0, n, 0])))


@dsl.variant
def shifted(s):
    a = dsl.PaddedBatch(s)
    a.attend(s, dsl.softmax(a.j, a.product() + a.k[a.b, 0, a.j - 1, 0]))


@dsl.variant
def squared(s):
    a = dsl.PaddedBatch(s)
    p = dsl.softmax(a.j, a.product())
    a.output(s, dsl.sum(a.j, p * p * a.value()))
    s.output("lse", "f32", [a.b, a.heads.h, a.i])[a.b, a.heads.h, a.i] = p.lse()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spec": "sigmoid_attention"}, "its outputs must be 'out' and 'lse' alone"),
        ({"layout": "bshd"}, r"it must have an input 'q' of \[batch, heads, length, width\]"),
        ({"spec": centred}, "has a reduction of its own over 'n'"),
        ({"spec": shifted}, "which another rank may hold"),
        ({"spec": squared}, "'out' must be a sum over the keys"),
        ({"is_causal": True, "q_offset": 3}, "'is_causal' sets"),
    ],
)
def test_what_cannot_be_split_is_refused(options, cause, one_rank):
    with pytest.raises(ValueError, match=cause):
        ring_attention(*qkv(), **options)
