"""The drop-in for SDPA, and the operators behind it."""

import copy
import gc

import attnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from attnc import dsl
from attnc.torch import _function, function, scaled_dot_product_attention
from attnc.torch._plan import Plan
from formulas import assert_same, normal, qkv
from torch.autograd import forward_ad
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize(
    ("leading", "options"),
    [
        ([(2, 4), (2, 2)], {"is_causal": True, "enable_gqa": True}),
        ([(2, 4), (1, 1)], {"scale": 0.3}),
        ([(), ()], {"attn_mask": torch.arange(35).view(5, 7) % 9 > 5}),
        ([(3,), (3,)], {"attn_mask": torch.arange(21.0).double().view(3, 1, 7)}),
        ([(4,), (2,)], {"enable_gqa": True}),
        ([(2, 3, 4), (3, 4)], {"attn_mask": torch.ones(2, 1, 1, 5, 7).tril().bool()}),
        ([(1, 4), (1, 4)], {"attn_mask": causal_lower_right(5, 7)}),
        ([(1, 4), (1, 4)], {"attn_mask": causal_lower_right(7, 7)}),
    ],
)
def test_sdpa_means_what_pytorchs_does(leading, options):
    q, k, v = normal(*leading[0], 5, 16), normal(*leading[1], 7, 16), normal(*leading[1], 7, 8)
    wanted = F.scaled_dot_product_attention(q, k, v, **options)
    assert_same(scaled_dot_product_attention(q, k, v, **options), wanted, (q, k, v))


def test_sdpa_refuses_grouped_heads_unless_asked():
    with pytest.raises(ValueError, match="enable_gqa"):
        scaled_dot_product_attention(*qkv())


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_sdpa_refuses_what_it_cannot_honour():
    q, k, v = qkv(groups=4)
    with pytest.raises(ValueError, match="CausalBias for 3 queries and 45 keys, but there are 37 and 45"):
        scaled_dot_product_attention(q, k, v, causal_lower_right(3, 45))
    with pytest.raises(TypeError, match=r"'attn_mask' has the type torch\.uint8"):
        scaled_dot_product_attention(q, k, v, torch.ones(37, 45, dtype=torch.uint8))
    for layout in torch.jagged, torch.strided:
        nested = torch.nested.nested_tensor([torch.ones(3, 4, 16), torch.ones(5, 4, 16)], layout=layout)
        with pytest.raises(TypeError, match="'query' is a nested tensor"):
            scaled_dot_product_attention(nested, nested, nested)
        with pytest.raises(TypeError, match="'q' is a nested tensor"):
            function("sdpa")(q=nested, k=nested, v=nested)


def test_gradients_match_finite_differences_through_both_outputs():
    def attention(q, k, v, bias, sinks):
        return tuple(
            function("sdpa", causal=True, softcap=2.0)(q=q, k=k, v=v, bias=bias, sinks=sinks).values()
        )

    assert torch.autograd.gradcheck(attention, (*qkv(1, 2, 1, 3, 4, 4), normal(3, 4), normal(2)))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "attnc":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def test_the_operators_pass_opcheck():
    leaves = qkv()
    with Recorder() as recorder:
        scaled_dot_product_attention(*leaves, is_causal=True, dropout_p=0.2, enable_gqa=True).sum().backward()
    (forward, (plan, _, *numbers)), (backward, arguments) = recorder.calls
    torch.library.opcheck(forward, (plan, leaves, *numbers))
    detached = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().contiguous(), arguments)
    torch.library.opcheck(backward, detached)


def test_one_compiled_graph_serves_every_length():
    def layer(q, k, v):
        out = scaled_dot_product_attention(q * 2, k, v, is_causal=True, scale=0.3, enable_gqa=True)
        return out + function("sigmoid_attention")(q=q, k=k, v=v)["out"]

    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for queries, stance in (37, "default"), (50, "fail_on_recompile"):
        leaves = qkv(batch=3, queries=queries, keys=queries + 8)
        with torch.compiler.set_stance(stance):
            assert_same(compiled(*leaves), layer(*leaves), leaves)


def test_autocast_lowers_the_products_and_leaves_side_inputs_alone():
    q, k, v = qkv(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found, wanted = (
            f(q, k, v, enable_gqa=True)
            for f in (scaled_dot_product_attention, F.scaled_dot_product_attention)
        )
        with Recorder() as recorder:
            function("sdpa")(q=q, k=k, v=v, sinks=torch.zeros(4))
    assert_same(found, wanted, (q, k, v), atol=5e-2, rtol=2e-2)
    assert [x.dtype for x in recorder.calls[0][1][1]] == [torch.bfloat16] * 3 + [torch.float32]


def test_dropout_follows_the_seed_even_when_it_is_recomputed():
    leaves = qkv()

    def dropped(*tensors):
        return scaled_dot_product_attention(*tensors, dropout_p=0.5, enable_gqa=True)

    torch.manual_seed(1)
    first, second = dropped(*leaves), dropped(*leaves)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert_same(checkpoint(dropped, *leaves, use_reentrant=False), first, leaves, atol=0, rtol=0)


def test_a_double_backward_is_an_error():
    q, k, v = qkv()
    (gradient,) = torch.autograd.grad(function("sdpa")(q=q, k=k, v=v)["out"].sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        gradient.sum().backward()


def test_a_tangent_is_an_error_and_not_zero():
    q, k, v = (x.detach() for x in qkv(groups=4))
    with pytest.raises(RuntimeError, match="jvp"):
        torch.func.jvp(lambda x: scaled_dot_product_attention(x, k, v), (q,), (q,))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        scaled_dot_product_attention(forward_ad.make_dual(q, q), k, v)


def test_a_tangent_is_an_error_under_the_compiler_too():
    q, k, v = (x.detach() for x in qkv(groups=4))

    def tangent(q):
        return torch.func.jvp(lambda x: x + scaled_dot_product_attention(x, k, v), (q,), (q,))[1]

    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.compile(tangent, backend="aot_eager")(q)


def test_a_seed_in_memory_drops_what_the_option_does():
    q, k, v = qkv()
    dropped = function("sdpa", dropout=0.5)
    found = dropped(q=q, k=k, v=v, dropout_seed=torch.tensor(2**40 + 7))["out"]
    assert_same(found, dropped(q=q, k=k, v=v, seed=2**40 + 7)["out"], (q, k, v), atol=1e-12, rtol=0)


def test_functions_that_are_made_at_each_step_leave_no_more_plans(tmp_path):
    def plain(s):
        a = dsl.PaddedBatch(s)
        a.attend(s, dsl.softmax(a.j, a.product()))

    def plans_after(steps):
        for step in steps:
            for made in function("sdpa", scale=1 / step), function(path), function(dsl.variant(plain)):
                made(q=x, k=x, v=x)
        gc.collect()
        return sum(type(one) is Plan for one in gc.get_objects())

    x, path = torch.ones(1, 1, 1, 16), tmp_path / "plain.json"
    dsl.variant(plain).save(path)
    oldest = copy.deepcopy(function(dsl.variant(plain)))
    assert plans_after(range(1, 18)) >= plans_after(range(18, 21))
    assert_close(oldest(q=x, k=x, v=x)["out"], x)


def test_a_functions_numbers_are_defaults_for_its_calls():
    q, k, v = (x.detach() for x in qkv(groups=4))
    halved = function("sdpa", scale=np.float32(0.5))
    for given, scale in (None, 0.5), (np.float32(2), 2.0):
        assert_close(
            halved(q=q, k=k, v=v, scale=given)["out"], F.scaled_dot_product_attention(q, k, v, scale=scale)
        )


def test_a_call_like_an_earlier_one_is_not_planned_again(monkeypatch):
    def compare(keys, scale):
        q, k, v = leaves = qkv(groups=4, keys=keys)
        wanted = F.scaled_dot_product_attention(q, k, v, scale=scale)
        assert_same(scaled_dot_product_attention(q, k, v, scale=scale), wanted, leaves)

    compare(45, 0.5)
    monkeypatch.delattr(_function, "plan_for")
    compare(40, 0.25)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_earlier_call_hides_nothing_about_the_next():
    q, k, v = (x.detach() for x in qkv(groups=4))
    attention, wanted = function("sdpa"), F.scaled_dot_product_attention(q, k, v)
    for call in attention, attnc.compile("sdpa"):
        assert_close(call(q=q, k=k, v=v)["out"], wanted)
        assert_close(call(q=q, k=k, v=v._neg_view())["out"], -wanted)
        with pytest.raises((TypeError, ValueError), match="'q' is a nested tensor"):
            call(q=torch.nested.nested_tensor(list(q)), k=k, v=v)
        with forward_ad.dual_level(), pytest.raises((RuntimeError, ValueError), match="forward-mode"):
            call(q=forward_ad.make_dual(q, q), k=k, v=v)
    assert attention(q=q.to("meta"), k=k.to("meta"), v=v.to("meta"))["out"].is_meta
    with Recorder() as recorder:
        attention(q=q, k=k, v=v)
    assert recorder.calls

    learner = torch.nn.Parameter(v)
    for is_recorded in False, True, False:
        with torch.set_grad_enabled(is_recorded):
            assert attention(q=q, k=k, v=learner)["out"].requires_grad == is_recorded
    narrow = {"q": q.float(), "k": k.float(), "v": v.float()}
    for dtype in torch.float32, torch.bfloat16, torch.float32:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype != torch.float32):
            assert attention(**narrow)["out"].dtype == dtype


def test_a_scan_has_gradients():
    q, k, v = (normal(1, 1, 1, 4) for _ in range(3))
    out = function("linear_attention", scale=1.0)(q=q, k=k, v=v)["out"]
    assert_close(out, (q * k).sum() * v)
    assert_close(torch.autograd.grad(out.sum(), v)[0], (q * k).sum().expand_as(v))


def test_the_thread_setting_is_respected():
    q, k, v = (x.detach() for x in qkv(queries=512))
    kernel, before, sizes = attnc.compile("sdpa"), torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        sizes.append(kernel.prepare(q=q, k=k, v=v))  # Each thread has tiles of its own there.
    torch.set_num_threads(before)
    assert sizes[0] < sizes[1]
