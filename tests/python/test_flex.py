"""Traced `score_mod` and `mask_mod`, against the same functions run on whole tensors."""

import attnc
import numpy as np
import pytest
import torch
from attnc.torch import flex_attention
from formulas import assert_same, attend, normal, positions, qkv, scores_of
from torch.nn.attention.flex_attention import and_masks, create_block_mask
from torch.testing import assert_close


def eager(q, k, v, score_mod=None, mask_mod=None):
    at = (
        torch.arange(q.size(0))[:, None, None, None],
        torch.arange(q.size(1))[:, None, None],
        *positions(q, k),
    )
    scores = scores_of(q, k)
    return attend(score_mod(scores, *at) if score_mod else scores, v, mask_mod(*at) if mask_mod else None)


def causal(b, h, i, j):
    return j <= i


def test_captured_tensors_are_inputs_with_gradients():
    q, k, v = qkv()
    slopes, table, cap, ids = normal(4), normal(4, 90), normal(), torch.arange(45) // 20

    def score_mod(score, b, h, i, j):
        return cap * torch.tanh(score / 3) - slopes[h] * (i - j).abs() / 16 + table[h, i - j]

    mask_mod = and_masks(causal, lambda b, h, i, j: ids[i] == ids[j])
    wanted = eager(q, k, v, score_mod, mask_mod)
    assert_same(flex_attention(q, k, v, score_mod, mask_mod), wanted, (q, k, v, slopes, table, cap))


@pytest.mark.parametrize(
    "score_mod",
    [
        lambda s, b, h, i, j: torch.where((i - j) % 3 != 1, s, -float("inf")),
        lambda s, b, h, i, j: (
            2 ** -h.double() * s**2 + torch.clamp(s, min=-0.5, max=1) - torch.relu(1 - s).sqrt().clamp_max(0)
        ),
        lambda s, b, h, i, j: (
            s + ((i - j).double() / 4).long() + torch.div(j - i, 5, rounding_mode="trunc") + (j > b)
        ),
    ],
)
def test_pointwise_operations_mean_what_pytorchs_do(score_mod):
    q, k, v = (x.detach() for x in qkv())
    assert_close(flex_attention(q, k, v, score_mod), eager(q, k, v, score_mod))


def test_powers_are_exact_in_masks_and_have_finite_gradients():
    (q, k, v), power = qkv(), torch.tensor(1.5, dtype=torch.float64, requires_grad=True)

    def score_mod(s, b, h, i, j):
        return (
            s.relu() ** 1.5 * (-1) ** (i + j)
            - (i - j).abs() ** power / 99
            + torch.clamp(input=s, max=np.float32(1))
        )

    def mask_mod(b, h, i, j):
        return (j % 2**h == 0) * (j < torch.exp2(h + 2)) + ((j >> 1) & 3 == 3) + (j == 3**h) + (j < power)

    assert_same(
        flex_attention(q, k, v, score_mod, mask_mod), eager(q, k, v, score_mod, mask_mod), (q, k, power)
    )


def test_a_block_mask_is_taken_for_its_function_and_lse_is_natural():
    q, k, v = qkv()
    out, lse = flex_attention(
        q, k, v, block_mask=create_block_mask(causal, None, None, 37, 45, "cpu"), return_lse=True
    )
    i, j = positions(q, k)
    assert_close(out, eager(q, k, v, None, causal))
    assert_same(lse, scores_of(q, k).masked_fill(j > i, -torch.inf).logsumexp(-1), (q, k))


def test_captured_numbers_compile_nothing_when_they_change():
    q, k, v = (x.detach() for x in qkv())
    counts = []
    for window in 3, 9:

        def mask_mod(b, h, i, j, window=window):
            return (i - j).abs() < window

        assert_close(flex_attention(q, k, v, mask_mod=mask_mod), eager(q, k, v, None, mask_mod))
        counts.append(attnc.cache_info()["compilations"])
    assert counts[0] == counts[1]


def test_it_compiles_with_no_graph_break():
    def layer(q, k, v, bias, attention):
        window = q.size(2) // 2
        return attention(
            q,
            k,
            v,
            lambda s, b, h, i, j: torch.tanh(s * 0.5) + bias[h, j],
            lambda b, h, i, j: (j <= i) & (i - j < window),
        )

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for keys in 45, 50:
        leaves = [*qkv(batch=3, keys=keys), normal(4, keys)]
        assert_same(compiled(*leaves, flex_attention), layer(*leaves, eager), leaves)


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, i, j: s if i > j else -s, "torch.where"),
        (lambda s, b, h, i, j: torch.erf(s), "'erf'"),
        (lambda s, b, h, i, j: s + [1, 2][h], "not a Python number"),
        (lambda s, b, h, i, j: s + torch.ones(4), "used whole"),
    ],
)
def test_what_cannot_be_traced_raises_at_the_users_line(score_mod, message):
    with pytest.raises(ValueError, match=message) as caught:
        flex_attention(*qkv(), score_mod)
    assert score_mod.__code__ in [entry.frame.code.raw for entry in caught.traceback]
