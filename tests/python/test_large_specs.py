"""Compile time follows a spec's distinct nodes, however often each is used, and limits are refusals."""

import attnc
import numpy as np
import pytest
from attnc import dsl

X = np.random.default_rng(0).standard_normal((3, 1, 1, 40, 8), dtype=np.float32)


def selects(i, j, select):
    y = i - j
    for t in range(9):
        y = select(y < t, y + 3, y - j // 2)
    return y < 5


def hashed(i, j, _):
    y = i // 4 * 131 + j // 4
    for _ in range(40):
        y = (y * 1103 + 12345) % 65521
    return y % 3 == 0


def many_cases(i, j, _):
    mask = j == i
    for t in range(1, 300):
        mask = mask | (j == 3 * t)
    return mask


def run(mask_of):
    def define(s):
        a = dsl.PaddedBatch(s)
        a.attend(s, dsl.softmax(a.j, a.product(), mask_of(a.i, a.j, dsl.select)))

    return attnc.compile(dsl.Variant("large", define))(q=X[0], k=X[1], v=X[2])["lse"][0, 0]


@pytest.mark.parametrize("mask_of", [selects, hashed, many_cases])
def test_a_long_mask_or_one_that_reuses_its_values_is_right(mask_of):
    mask = mask_of(*np.ogrid[:40, :40], np.where)
    scores = np.where(mask, X[0, 0, 0] @ X[1, 0, 0].T, -np.inf)
    np.testing.assert_allclose(run(mask_of), np.logaddexp.reduce(scores, axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("step", "rounds", "message"),
    [(lambda y: y // 2 + 1, 30000, "nested more than 1024 deep"), (lambda y: y * y % 7, 40, "written out")],
)
def test_an_expression_past_a_limit_is_refused(step, rounds, message):
    def mask_of(i, y, _):
        for _ in range(rounds):
            y = step(y)
        return y < i

    with pytest.raises(ValueError, match=message):
        run(mask_of)
