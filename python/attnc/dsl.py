"""The language, as bindings of the C++ objects.

    @variant
    def banded(s: Spec) -> None:
        a = PaddedBatch(s)
        visible = abs(a.i - a.j) <= s.param("band", 64)
        a.attend(s, softmax(a.j, a.product() * a.heads.usual_scale(), visible))

Tensors are indexed with []. Conditions join with &, |, ^ and ~. On integers those work on the bits,
// rounds down and / gives a real.
"""

from collections.abc import Callable

from attnc._core import (
    Axis,
    Domain,
    Expr,
    Func,
    Heads,
    Input,
    PaddedBatch,
    PagedBatch,
    Scan,
    Scores,
    Softmax,
    Spec,
    TopK,
    Variant,
    accumulator_of,
    ceil_div,
    clamp,
    cos,
    cumsum,
    erf,
    exp,
    expm1,
    log,
    log1p,
    log_sigmoid,
    max_over,
    maximum,
    minimum,
    packed_axis,
    padded_keys,
    pow,
    ragged,
    round_to,
    select,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    stop_gradient,
    sum,
    tanh,
    to_int,
    to_real,
    top_k,
    uniform,
    with_dropout,
)

INDEX_TYPES = ["i32", "i64"]

__all__ = [
    "INDEX_TYPES",
    "Axis",
    "Domain",
    "Expr",
    "Func",
    "Heads",
    "Input",
    "PaddedBatch",
    "PagedBatch",
    "Scan",
    "Scores",
    "Softmax",
    "Spec",
    "TopK",
    "Variant",
    "accumulator_of",
    "ceil_div",
    "clamp",
    "cos",
    "cumsum",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log_sigmoid",
    "max_over",
    "maximum",
    "minimum",
    "packed_axis",
    "padded_keys",
    "pow",
    "ragged",
    "round_to",
    "select",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stop_gradient",
    "sum",
    "tanh",
    "to_int",
    "to_real",
    "top_k",
    "uniform",
    "variant",
    "with_dropout",
]


def variant(define: Callable[[Spec], object]) -> Variant:
    """Makes a variant of a function that writes a spec. The function runs once for each specialisation."""

    def write(s: Spec) -> None:
        define(s)

    return Variant(define.__name__.strip("_"), write, (define.__doc__ or "").strip().partition("\n")[0])
