"""The specs, against short versions in PyTorch."""

import math

import attnc
import pytest
import torch
from attnc.torch import function
from formulas import assert_same, attend, normal, per_head, positions, qkv, scores_of
from torch.testing import assert_close
from transformers.models.t5.modeling_t5 import T5Attention


def test_sigmoid_attention():
    q, k, v = qkv()
    i, j = positions(q, k)
    weights = (scores_of(q, k) - math.log(45)).sigmoid() * (j <= i + 8)
    assert_same(
        function("sigmoid_attention", causal=True)(q=q, k=k, v=v)["out"], weights @ per_head(v, q), (q, k, v)
    )


def test_differential_attention():
    (q, k, v), (q2, k2, _), lambdas = qkv(), qkv(), normal(4)
    wanted = attend(scores_of(q, k), v) - lambdas[:, None, None] * attend(scores_of(q2, k2), v)
    found = function("differential_attention")(q=q, k=k, v=v, q2=q2, k2=k2, lambdas=lambdas)["out"]
    assert_same(found, wanted, (q, k, v, q2, k2, lambdas))


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 8), (True, 6)])
def test_rotary_attention(interleaved, pairs):
    q, k, v = qkv()
    angles = torch.arange(50.0).double()[:, None] * 1e4 ** (-torch.arange(pairs) / pairs)

    def turned(x):
        part, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
        halves = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
        z = torch.complex(*halves) * torch.exp(1j * angles[45 - x.size(2) : 45])
        return torch.cat([z.real, z.imag, rest], -1)

    found = function("rotary_attention", interleaved=interleaved)(
        q=q, k=k, v=v, cos=angles.cos(), sin=angles.sin()
    )
    assert_same(found["out"], attend(scores_of(turned(q), turned(k)), v), (q, k, v))


@pytest.mark.parametrize("causal", [False, True])
def test_t5_attention(causal):
    (q, k, v), table = qkv(batch=1, queries=150, keys=150), normal(32, 4)
    i, j = positions(q, k)
    bias = table[T5Attention._relative_position_bucket(j - i, not causal, 32, 128)].permute(2, 0, 1)
    wanted = attend(scores_of(q, k) * 4 + bias, v, j <= i if causal else None)
    assert_same(
        function("t5_attention", causal=causal)(q=q, k=k, v=v, bias_table=table)["out"], wanted, (q, table)
    )


def test_prefix_lm():
    (q, k, v), prefix = qkv(queries=45), torch.tensor([0, 20])
    i, j = positions(q, k)
    wanted = attend(scores_of(q, k), v, (j <= i) | (j < prefix[:, None, None, None]))
    assert_same(function("prefix_lm")(q=q, k=k, v=v, prefix_lengths=prefix)["out"], wanted, (q, k, v))


def test_documents():
    (q, k, v), ids = qkv(queries=45), torch.randint(5, (2, 45)).sort().values
    i, j = positions(q, k)
    wanted = attend(scores_of(q, k), v, (j <= i) & (ids[:, None, :, None] == ids[:, None, None]))
    assert_same(function("documents", causal=True)(q=q, k=k, v=v, document_ids=ids)["out"], wanted, (q, k, v))


def test_neighbourhood():
    q, k, v = qkv(queries=63, keys=63)
    i, j = positions(q, k)
    visible = (((i // 9).clamp(2, 4) - j // 9).abs() <= 2) & (((i % 9).clamp(2, 6) - j % 9).abs() <= 2)
    assert (visible.sum(1) == 25).all()
    found = function("neighbourhood", width=9, kernel_size=5)(q=q, k=k, v=v)["out"]
    assert_same(found, attend(scores_of(q, k), v, visible), (q, k, v))


def test_block_sparse():
    (q, k, v), layout = qkv(), torch.rand(2, 2, 5, 6) < 0.4
    i, j = positions(q, k)
    counts = layout.sum(-1)
    table = layout.argsort(descending=True, stable=True).masked_fill(torch.arange(6) >= counts[..., None], -1)
    found = function("block_sparse", block_size=8, causal=True)(
        q=q, k=k, v=v, block_counts=counts, block_table=table
    )
    wanted = attend(scores_of(q, k), v, per_head(layout, q)[:, :, i // 8, j // 8] & (j <= i + 8))
    assert_same(found["out"], wanted, (q, k, v))


def test_sparse_attention():
    q, kv = normal(9, 4, 16), normal(30, 2, 16)
    indices = torch.rand(9, 2, 30).argsort()[..., :7]
    indices[::2, :, 4:], indices[3] = -1, -1
    listed = (indices[..., None] == torch.arange(30)).any(2).transpose(0, 1)[None]
    heads, keys = q.transpose(0, 1)[None], kv.transpose(0, 1)[None]
    wanted = attend(scores_of(heads, keys), keys[..., :12], per_head(listed, heads))[0].transpose(0, 1)
    assert_same(
        function("sparse_attention", value_dim=12)(q=q, kv=kv, indices=indices)["out"], wanted, (q, kv)
    )


def test_native_sparse_attention():
    (q, k, v), gates = qkv(keys=48), normal(2, 4, 37, 3)
    i, j = positions(q, k)
    position, block = i + 11, torch.arange(12)
    k_means, v_means = (x.unflatten(2, (12, 4)).mean(3) for x in (k, v))
    is_complete = 4 * block + 3 <= position
    weights = scores_of(q, k_means).masked_fill(~is_complete, -math.inf).softmax(-1)
    importance = weights.unflatten(1, (2, 2)).sum(2).masked_fill(~is_complete, -math.inf)
    chosen = importance.masked_fill(block == position // 4, math.inf).topk(3).indices
    is_chosen = per_head((chosen[..., None] == j // 4).any(-2), q)
    parts = [
        weights @ per_head(v_means, q),
        attend(scores_of(q, k), v, is_chosen & (j <= position)),
        attend(scores_of(q, k), v, (j <= position) & (position - j < 6)),
    ]
    found = function("native_sparse_attention", block_size=4, top_blocks=3, window=6)(
        q=q, k=k, v=v, gates=gates
    )
    assert_same(found["out"], (torch.stack(parts, -1) * gates[..., None, :]).sum(-1), (q, k, v, gates))


def test_forgetting_attention():
    (q, k, v), gate = qkv(), normal(2, 4, 45)
    i, j = positions(q, k)
    log_forget = torch.nn.functional.logsigmoid(gate)
    total = log_forget.cumsum(-1)
    wanted = attend(scores_of(q, k) + total[..., 8:, None] - total[..., None, :], v, j <= i + 8)
    found = function("forgetting_attention")(q=q, k=k, v=v, log_forget=log_forget)["out"]
    assert_same(found, wanted, (q, k, v, gate))


def one_sequence(queries, table, length):
    return {
        "q_offsets": torch.tensor([0, queries]),
        "page_table": table[None],
        "kv_lengths": torch.tensor([length]),
    }


def test_mla_matches_attention_over_the_keys_and_values_that_it_never_forms():
    heads, table = 4, torch.tensor([2, 0, 1])
    pages, q, q_rotary = normal(3, 16, 576), normal(heads, 1, 24), normal(heads, 1, 64)
    to_keys, to_values = normal(heads, 512, 24) / 22, normal(heads, 512, 24) / 22
    latent, k_rotary = pages[table].flatten(0, 1)[:40].split([512, 64], -1)
    wanted = ((q @ (latent @ to_keys).mT + q_rotary @ k_rotary.T) * 0.1).softmax(-1) @ (latent @ to_values)

    absorbed = torch.cat([q @ to_keys.mT, q_rotary], -1).transpose(0, 1)
    out = function("mla", scale=0.1)(q=absorbed, kv_pages=pages, **one_sequence(1, table, 40))["out"]
    assert_same(out.transpose(0, 1) @ to_values, wanted, (q, pages))


def test_drafts_are_appended_to_quantised_pages_and_see_only_their_ancestors():
    q, k, v = (x.detach() for x in qkv(batch=1, queries=4, keys=21, dtype=torch.float32))
    table = torch.tensor([2, 0, 3])
    cache = {f"{name}_pages": torch.zeros(4, 8, 2, 16, dtype=torch.int8) for name in "kv"}
    cache |= {f"{name}_scale": torch.zeros(4, 8, 2) for name in "kv"}
    slots = (table[:, None] * 8 + torch.arange(8)).flatten()[:21]
    attnc.compile("paged_append", fit_scales=True)(
        k=k[0].transpose(0, 1), v=v[0].transpose(0, 1), slots=slots, **cache
    )

    def quantised(x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return (x / scale).round() * scale

    tree = torch.tensor([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]]).bool()
    wanted = attend(scores_of(q, quantised(k)), quantised(v), torch.cat([torch.ones(4, 17).bool(), tree], 1))
    found = function("tree_attention")(
        q=q[0].transpose(0, 1), tree_mask=tree, **cache, **one_sequence(4, table, 21)
    )
    assert_close(found["out"], wanted[0].transpose(0, 1))
