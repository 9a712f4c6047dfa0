"""The language's functions, as Python spells them, against PyTorch's."""

import torch
from attnc import dsl
from attnc.torch import function
from formulas import assert_same, normal
from torch.nn.functional import logsigmoid, softplus


def test_functions_and_their_gradients():
    @dsl.variant
    def mixture(s):
        n = dsl.Axis("n", s.dim("count", 4))
        x = s.input("x", [n])[n]
        smooth = dsl.erf(x) * dsl.expm1(x) + dsl.log1p(x**2) + dsl.softplus(x) ** x + dsl.log_sigmoid(x)
        s.output("y", "f64", [n])[n] = smooth + 2**x * dsl.stop_gradient(x) + (~n >> 1 ^ (1 << n % 5 | n & 6))

    x, n = normal(19), torch.arange(19)
    smooth = x.erf() * x.expm1() + (x**2).log1p() + softplus(x) ** x + logsigmoid(x)
    wanted = smooth + 2**x * x.detach() + (~n >> 1 ^ (1 << n % 5 | n & 6))
    assert_same(function(mixture)(x=x)["y"], wanted, (x,))


def test_top_k_routes_values_and_their_gradients():
    @dsl.variant
    def best_two(s):
        r, c = dsl.Axis("r", s.dim("rows", 4)), dsl.Axis("c", s.dim("columns", 9))
        x = s.input("x", [r, c])
        best = dsl.top_k(c, x[r, c], 2)
        s.output("at", "i64", [r, 2])[r, best.rank] = best
        s.output("gap", x.dtype, [r])[r] = x[r, best[0]] - x[r, best[1]]

    x = normal(5, 50)
    found, wanted = function(best_two)(x=x), x.topk(2)
    assert torch.equal(found["at"], wanted.indices)
    assert_same(found["gap"], wanted.values[:, 0] - wanted.values[:, 1], (x,))
