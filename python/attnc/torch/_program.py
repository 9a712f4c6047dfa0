"""The variant that a trace of `score_mod` and `mask_mod` describes."""

import operator
from collections.abc import Callable
from functools import partial

from attnc import dsl
from attnc.dsl import Expr, Input, Spec

PREFIX = "flex:"
_ANY_TYPE = ["f32", "f16", "bf16", "f64", "i8", "i32", "i64", "bool"]
_OPERATIONS: dict[str, Callable[..., Expr]] = {
    **{
        name: getattr(operator, f"__{name}__")
        for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "abs"]
    },
    **{
        name: getattr(operator, f"__{name}__")
        for name in ["lt", "le", "gt", "ge", "eq", "ne", "and", "or", "invert"]
    },
    **{
        name: getattr(dsl, name)
        for name in ["exp", "log", "tanh", "sqrt", "sin", "cos", "sigmoid", "to_real", "to_int"]
    },
    **{name: getattr(dsl, name) for name in ["minimum", "maximum", "select"]},
}


def variant_of(key: str) -> dsl.Variant:
    """After the prefix come the steps. The last two are the score and the mask."""
    steps = [step.split() for step in key.removeprefix(PREFIX).split(";")]
    return dsl.Variant("flex_attention", partial(_define, steps))


def _define(steps: list[list[str]], s: Spec) -> None:
    a = dsl.PaddedBatch(s)
    given = {
        "score": a.product() * s.param("scale", a.heads.usual_scale()),
        "b": a.b,
        "h": a.heads.h,
        "i": a.i,
        "j": a.j,
    }
    captured = _Captured(s)
    values: list[Expr] = []
    for word, *places in steps:
        name, _, detail = word.partition("=")
        operands = [values[int(place)] for place in places]
        match name:
            case "given":
                values.append(given[detail])
            case "bool" | "int" | "real":
                values.append(
                    Expr(
                        {"bool": detail == "1", "real": float(detail)}[name] if name != "int" else int(detail)
                    )
                )
            case "int_param" | "real_param":
                values.append(s.param(f"number{detail}", 0 if name == "int_param" else 0.0))
            case "read":
                values.append(captured.read(f"captured{detail}", operands))
            case "result":
                values.append(operands[0])
            case _:
                values.append(_OPERATIONS[name](*operands))

    score, mask = values[-2:]
    # A score that is -inf wherever a condition fails is a mask, and a mask lets tiles be skipped.
    word, *places = steps[int(steps[-2][1])]
    if word == "select" and steps[int(places[2])] == ["real=-inf"]:
        score, mask = values[int(places[1])], mask & values[int(places[0])]
    a.attend(s, dsl.softmax(a.j, score, mask))


class _Captured:
    def __init__(self, s: Spec) -> None:
        self._s = s
        self._tensors: dict[str, tuple[Input, list[Expr]]] = {}

    def read(self, name: str, indices: list[Expr]) -> Expr:
        if name not in self._tensors:
            sizes = [self._s.dim(f"{name}_size{axis}", 1) for axis in range(len(indices))]
            self._tensors[name] = self._s.input(name, sizes, types=_ANY_TYPE), sizes
        tensor, sizes = self._tensors[name]
        return tensor[[self._index(name, index, size) for index, size in zip(indices, sizes, strict=True)]]

    def _index(self, name: str, index: Expr, size: Expr) -> Expr:
        if not isinstance(index, dsl.Axis):
            return dsl.select(index < 0, index + size, index)  # As in Python, it counts from the end.
        self._s.require(
            size >= index.extent, f"the captured tensor '{name}' must be as long as the axis that indexes it"
        )
        return index
