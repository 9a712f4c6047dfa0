"""Attention in plain PyTorch, and comparisons that include gradients."""

import torch
from torch.testing import assert_close


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def qkv(batch=2, heads=4, groups=2, queries=37, keys=45, width=16, dtype=torch.float64):
    shapes = (heads, queries), (groups, keys), (groups, keys)
    return [normal(batch, count, length, width, dtype=dtype) for count, length in shapes]


def per_head(x, q):
    return x.repeat_interleave(q.size(1) // x.size(1), 1)


def scores_of(q, k):
    return q @ per_head(k, q).mT / q.size(-1) ** 0.5


def attend(scores, v, visible=None):
    if visible is None:
        return scores.softmax(-1) @ per_head(v, scores)
    weights = scores.masked_fill(~visible, -1e30).softmax(-1) * visible
    return weights @ per_head(v, scores)


def positions(q, k):
    return torch.arange(q.size(-2))[:, None], torch.arange(k.size(-2))


def assert_same(found, wanted, leaves, **tolerances):
    assert_close(found, wanted, **tolerances)
    seed = torch.randn_like(wanted)
    theirs = torch.autograd.grad(wanted, leaves, seed, retain_graph=True)
    ours = torch.autograd.grad(found, leaves, seed)
    assert_close(ours, theirs, **tolerances)
