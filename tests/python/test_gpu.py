"""CUDA tensors, where there is a GPU."""

import attnc
import pytest
import torch
from attnc.torch import flex_attention, function, scaled_dot_product_attention
from formulas import assert_same, attend, qkv, scores_of
from torch.nn.attention.flex_attention import BlockMask, create_block_mask
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ROUGHLY = {"atol": 6e-2, "rtol": 2e-2}
# Enough cycles for the host to queue a call while a stream is held up.
A_WHILE = 200_000_000


def on_gpu(**sizes):
    tensors = qkv(**{"queries": 200, "keys": 200, "width": 64, "dtype": torch.bfloat16} | sizes)
    return [x.detach().cuda().requires_grad_() for x in tensors]


def exactly(q, k, v, visible=None):
    return attend(scores_of(q.double(), k.double()), v.double(), visible).to(q.dtype)


def causal(b, h, i, j):
    return j <= i


def test_sdpa_and_flex_attention_match_pytorch_forward_and_backward():
    leaves = on_gpu()
    wanted = exactly(*leaves, torch.ones(200, 200, dtype=torch.bool, device="cuda").tril())
    assert_same(
        scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True), wanted, leaves, **ROUGHLY
    )
    for mask in causal, create_block_mask(causal, None, None, 200, 200, "cuda"):
        assert_same(flex_attention(*leaves, None, mask), wanted, leaves, **ROUGHLY)


def test_a_block_masks_table_hides_blocks():
    leaves, blocks = on_gpu(), torch.arange(200, device="cuda") // 128
    counts, indices = (torch.tensor(x, dtype=torch.int32).cuda() for x in ([[[1, 1]]], [[[[0, 1], [1, 0]]]]))
    mask = BlockMask.from_kv_blocks(counts, indices, seq_lengths=(200, 200))
    wanted = exactly(*leaves, blocks[:, None] == blocks)
    assert_same(flex_attention(*leaves, block_mask=mask), wanted, leaves, **ROUGHLY)


def test_float64_in_a_mask_is_exact_and_warns_of_its_cost():
    q, k, v = (x.detach() for x in on_gpu())
    seconds = 1.7e9 + 7 * torch.arange(200, dtype=torch.float64, device="cuda")
    with pytest.warns(UserWarning, match="float64"):
        out = flex_attention(q, k, v, mask_mod=lambda b, h, i, j: (seconds[i] - seconds[j]).abs() < 20)
    assert_close(out, exactly(q, k, v, (seconds[:, None] - seconds).abs() < 20), **ROUGHLY)


def test_a_call_is_captured_on_the_current_stream():
    q, k, v = (x.detach() for x in on_gpu())
    kernel, graph = attnc.compile("sdpa"), torch.cuda.CUDAGraph()
    kernel.prepare(q=q, k=k, v=v)
    with torch.cuda.graph(graph):
        out = kernel(q=q, k=k, v=v)["out"]
    v.neg_()
    graph.replay()
    assert_close(out, exactly(q, k, v), **ROUGHLY)


def dropped_weights(q, k):
    """With an identity for `v`, the result is the weights, and the gradient of `v` is their transpose."""
    identity = torch.eye(64, dtype=q.dtype, device="cuda").repeat(2, 4, 1, 1).requires_grad_()
    weights = scaled_dot_product_attention(q, k, identity, dropout_p=0.5)
    (transposed,) = torch.autograd.grad(weights, identity, identity.detach())
    return weights.detach(), transposed


def test_each_replay_of_a_graph_drops_other_weights_and_its_backward_pass_agrees():
    q, k, _ = (x.detach() for x in on_gpu(groups=4, queries=64, keys=64))
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        dropped_weights(q, k)
    with torch.cuda.graph(graph):
        weights, transposed = dropped_weights(q, k)

    drops = []
    for _ in range(2):
        graph.replay()
        drops.append(weights == 0)
        assert torch.equal(drops[-1], transposed.mT == 0)
        assert 0.45 < drops[-1].float().mean() < 0.55
    assert 0.45 < (drops[0] != drops[1]).float().mean() < 0.55


def test_dropout_follows_the_gpus_generator_or_the_given_seed():
    q, k, v = (x.detach() for x in on_gpu())
    dropped, results = function("sdpa", dropout=0.5), []
    for seed in 1, 1, 2:
        torch.cuda.manual_seed(seed)
        results.append(dropped(q=q, k=k, v=v)["out"])
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    in_memory = dropped(q=q, k=k, v=v, dropout_seed=torch.tensor(5, device="cuda"))["out"]
    assert_close(dropped(q=q, k=k, v=v, seed=5)["out"], in_memory, **ROUGHLY)


def test_a_call_on_another_stream_waits_for_its_inputs_and_is_waited_for():
    q, k, v = (x.detach() for x in on_gpu())
    kernel, other = attnc.compile("sdpa", schedule={"splits": 2}), torch.cuda.Stream()
    wanted = exactly(q, k, -v)
    size = kernel.prepare(q=q, k=k, v=v)
    kernel(q=q, k=k, v=v.clone().neg_().neg_(), stream=other.cuda_stream)
    torch.cuda.synchronize()

    torch.cuda._sleep(A_WHILE)
    v.neg_()
    assert_close(kernel(q=q, k=k, v=v, stream=other.cuda_stream)["out"], wanted, **ROUGHLY)

    with torch.cuda.stream(other):
        torch.cuda._sleep(A_WHILE)
    out = kernel(q=q, k=k, v=v.neg(), stream=other.cuda_stream)["out"]
    # The allocator hands out what the call has just given back: its workspace, and the negated values.
    reused = [torch.full((size,), 7, dtype=torch.int8, device="cuda"), torch.full_like(v, 7)]
    assert_close(out, -wanted, **ROUGHLY)
    torch.cuda.synchronize()
    assert all((x == 7).all() for x in reused)


class Foreign:
    """A tensor of which attnc knows only that it speaks DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __array_namespace__(self):
        return torch


def test_dlpack_orders_the_streams_in_both_directions():
    q, k, v = (x.detach() for x in on_gpu())
    kernel, other = attnc.compile("sdpa"), torch.cuda.Stream()
    inputs, wanted = {"q": Foreign(q), "k": Foreign(k), "v": Foreign(v)}, exactly(q, k, v)
    kernel.prepare(**inputs)
    v.neg_().neg_()
    torch.cuda.synchronize()

    for held_up, sign in (torch.cuda.current_stream(), -1), (other, 1):
        with torch.cuda.stream(held_up):
            torch.cuda._sleep(A_WHILE)
        v.neg_()
        assert_close(kernel(**inputs, stream=other.cuda_stream)["out"], sign * wanted, **ROUGHLY)


def test_a_compiled_layer_trains():
    def layer(q, k, v):
        return scaled_dot_product_attention(q * 2, k, v, is_causal=True, enable_gqa=True)

    leaves = on_gpu()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*leaves), layer(*leaves), leaves, **ROUGHLY)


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
