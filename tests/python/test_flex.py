"""Traced `score_mod` and `mask_mod`, against the same functions run on whole tensors."""

import attnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from attnc.torch import flex_attention
from formulas import assert_same, attend, normal, positions, qkv, scores_of
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, and_masks, create_block_mask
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


def test_a_block_mask_hides_what_its_function_does_and_lse_is_natural():
    q, k, v = qkv()
    out, lse = flex_attention(
        q, k, v, block_mask=create_block_mask(causal, None, None, 37, 45, "cpu"), return_lse=True
    )
    i, j = positions(q, k)
    assert_close(out, eager(q, k, v, None, causal))
    assert_same(lse, scores_of(q, k).masked_fill(j > i, -torch.inf).logsumexp(-1), (q, k))


def listed_blocks(mask_mod, with_full):
    """Three rows of blocks of 16 by 8. The entries past each count are junk."""
    lists = [torch.tensor([[[2, 1, 0]]]), torch.tensor([[[[0, 5, 99], [3, -1, 0], [1, 2, 4]]]])]
    full = [torch.tensor([[[1, 0, 1]]]), torch.tensor([[[[2, 0, 0], [0, 0, 0], [1, 0, 0]]]])]
    return BlockMask.from_kv_blocks(
        *(x.int() for x in lists + full * with_full),
        BLOCK_SIZE=(16, 8),
        mask_mod=mask_mod,
        seq_lengths=(37, 45),
    )


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(("mask_mod", "with_full"), [(None, False), (causal, True)])
def test_a_block_masks_table_hides_blocks_and_its_full_blocks_need_no_function(
    mask_mod, with_full, is_compiled
):
    def visible(b, h, i, j):
        block = i // 16 * 10 + j // 8
        partial = torch.isin(block, torch.tensor([0, 5, 13]))
        return (partial & (j <= i)) | torch.isin(block, torch.tensor([2, 21])) if with_full else partial

    q, k, v = qkv()
    attention = (
        torch.compile(flex_attention, fullgraph=True, backend="aot_eager") if is_compiled else flex_attention
    )
    found = attention(q, k, v, block_mask=listed_blocks(mask_mod, with_full))
    assert_same(found, eager(q, k, v, None, visible), (q, k, v))


def test_a_block_mask_may_be_too_long_only_where_the_queries_keep_their_rows():
    q, k, v = (x.detach() for x in qkv(queries=45))
    mask = create_block_mask(causal, None, None, 200, 200, "cpu")
    assert_close(flex_attention(q, k, v, block_mask=mask), eager(q, k, v, None, causal))
    with pytest.raises(ValueError, match="made for 200 queries and 200 keys, but there are 1 and 45"):
        flex_attention(q[:, :, -1:], k, v, block_mask=mask)
    with pytest.raises(ValueError, match="made for 45 queries and 16 keys"):
        flex_attention(q, k, v, block_mask=create_block_mask(causal, None, None, 45, 16, "cpu"))


def test_arguments_go_in_pytorchs_order_or_with_the_function_and_return_lse_first():
    q, k, v = (x.detach() for x in qkv())
    i, j = positions(q, k)
    scores = (scores_of(q, k) * 2).masked_fill(j > i, -torch.inf)
    wanted = attend(scores, v), scores.logsumexp(-1)
    assert_close(flex_attention(q, k, v, None, causal, 0.5, True, True, {}), wanted)
    assert_close(flex_attention(q, k, v, None, causal, True, scale=0.5), wanted)
    with pytest.raises(TypeError, match="'scale' twice"):
        flex_attention(q, k, v, None, causal, 0.5, scale=0.5)
    with pytest.raises(TypeError, match="dropout"):
        flex_attention(q, k, v, dropout=0.5)


def test_return_aux_gives_what_it_asks_for():
    q, k, v = qkv()
    _, aux = flex_attention(q, k, v, return_aux=AuxRequest(lse=True, max_scores=True))
    assert_close(aux.max_scores, scores_of(q, k).amax(-1))
    assert_same(aux.lse, scores_of(q, k).logsumexp(-1), (q, k))
    assert flex_attention(q, k, v, return_aux=AuxRequest())[1] == (None, None)


SECONDS = 1.7e9 + 7 * torch.arange(45, dtype=torch.float64)
BYTES = (torch.arange(45) * 37 % 256).byte()
HALVES = (torch.arange(45) / 7).bfloat16()
TABLE = torch.arange(300.0).sin()


@pytest.mark.parametrize(
    "bias",
    [
        lambda i, j: -0.05 * (SECONDS[i] - SECONDS[j]).abs().float(),
        lambda i, j: (
            TABLE[((i - j).abs() ** 0.5).long()]
            + TABLE[torch.log2((i + 1) * (j + 1)).long()]
            + TABLE[(10.0 ** (j % 3).float()).long()]
            + TABLE[(i % 5) ** (j % 4)]
        ),
        lambda i, j: (
            1e7 * (torch.log1p(1e-9 * (i - j)) + torch.expm1(1e-9 * j))
            + F.softplus(i - j - 9.0, beta=2) / 9
            + F.logsigmoid(40.0 * (j - i)) / 400
            + torch.erf(j / 9)
        ),
        lambda i, j: (
            (BYTES[i] - BYTES[j]) / 99
            + (~BYTES[j] * 3 > 100)
            + (BYTES[j].char() + 100) / 99
            + (BYTES[j].int() * 1103515245 % 7)
        ),
        lambda i, j: (
            ((j > 9) + True) * 1.0 * (j % 2)
            + ((j > 5) + (j > i)).float()
            + ~torch.maximum(j > 20, j < 3)
            + ((i ^ j) & 6 | 1 << j % 2)
        ),
        lambda i, j: (
            (HALVES[i] * 9.7 + HALVES[j]).float() + (HALVES[j] == 1 / 7) + (j / 3 + 300).half() - 300
        ),
    ],
    ids=["float64", "powers", "tails", "narrow integers", "conditions and bits", "16 bits"],
)
def test_traced_arithmetic_has_pytorchs_types(bias):
    def score_mod(s, b, h, i, j):
        return s + bias(i, j)

    q, k, v = (x.detach() for x in qkv(dtype=torch.float32))
    out, lse = flex_attention(q, k, v, score_mod, return_lse=True)
    assert_close(out, eager(q, k, v, score_mod), atol=5e-5, rtol=0)
    assert lse.dtype == torch.float32


def test_a_captured_float64_bias_keeps_the_kernel_in_32_bits():
    q, k, v = (x.detach() for x in qkv(dtype=torch.float32))
    doubles = TABLE.double()
    narrow, wide = (flex_attention(q, k, v, lambda s, b, h, i, j, t=t: s + t[j]) for t in (TABLE, doubles))
    assert torch.equal(narrow, wide)


def test_detach_stops_a_gradient():
    def score_mod(s, b, h, i, j):
        return s * s.detach().tanh()

    q, k, v = qkv()
    assert_same(flex_attention(q, k, v, score_mod), eager(q, k, v, score_mod), (q, k, v))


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
        (lambda s, b, h, i, j: torch.lgamma(s), "'lgamma'"),
        (lambda s, b, h, i, j: s + [1, 2][h], "not a Python number"),
        (lambda s, b, h, i, j: s + torch.ones(4), "used whole"),
    ],
)
def test_what_cannot_be_traced_raises_at_the_users_line(score_mod, message):
    with pytest.raises(ValueError, match=message) as caught:
        flex_attention(*qkv(), score_mod)
    assert score_mod.__code__ in [entry.frame.code.raw for entry in caught.traceback]
