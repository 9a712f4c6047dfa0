"""CUDA tensors, where there is a GPU."""

import attnc
import pytest
import torch
import torch.nn.functional as F
from attnc.torch import flex_attention, scaled_dot_product_attention
from formulas import assert_same, qkv
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ROUGHLY = {"atol": 6e-2, "rtol": 2e-2}


def on_gpu():
    return [
        x.detach().cuda().requires_grad_() for x in qkv(queries=200, keys=200, width=64, dtype=torch.bfloat16)
    ]


def test_sdpa_and_flex_attention_match_pytorch_forward_and_backward():
    leaves = on_gpu()
    wanted = F.scaled_dot_product_attention(
        *(x.float() for x in leaves), is_causal=True, enable_gqa=True
    ).bfloat16()
    assert_same(
        scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True), wanted, leaves, **ROUGHLY
    )
    assert_same(flex_attention(*leaves, mask_mod=lambda b, h, i, j: j <= i), wanted, leaves, **ROUGHLY)


def test_a_call_is_captured_on_the_current_stream():
    q, k, v = (x.detach() for x in on_gpu())
    kernel, graph = attnc.compile("sdpa"), torch.cuda.CUDAGraph()
    kernel.prepare(q=q, k=k, v=v)
    with torch.cuda.graph(graph):
        out = kernel(q=q, k=k, v=v)["out"]
    v.neg_()
    graph.replay()
    assert_close(out, F.scaled_dot_product_attention(q, k, v, enable_gqa=True), **ROUGHLY)


def test_a_bad_slot_is_skipped_and_reported():
    fresh, pools = torch.ones(2, 1, 2).cuda(), torch.zeros(2, 3, 1, 1, 2).cuda()
    inputs = {
        "k": fresh,
        "v": fresh,
        "slots": torch.tensor([0, 7]).cuda(),
        "k_pages": pools[0],
        "v_pages": pools[1],
    }
    kernel, status = attnc.compile("paged_append"), torch.zeros(1, dtype=torch.int32).cuda()
    kernel(**inputs, status=status)
    assert pools[0].flatten().tolist() == [1, 1, 0, 0, 0, 0]
    assert "'slots'" in kernel.explain(int(status), **inputs)
