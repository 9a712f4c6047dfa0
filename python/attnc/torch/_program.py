"""The variant that a trace of `score_mod` and `mask_mod` describes."""

import json
import math
import warnings
from dataclasses import dataclass
from functools import partial

from attnc import dsl
from attnc.dsl import Expr, Input, Spec
from attnc.torch._arithmetic import Arithmetic, Term, is_real, reach_of

PREFIX = "flex:"
_ANY_TYPE = ["f32", "f16", "bf16", "f64", "i8", "i32", "i64", "bool"]
# A position is taken to be no larger, where that spares a narrower type's wrapping.
_POSITION_REACH = 2**24
# In 32 bits, these lose no more than their operands have. Differences, comparisons and the like may lose all.
_STABLE = {
    "read",
    "number",
    "constant",
    "cast",
    "where",
    "detach",
    "neg",
    "abs",
    "minimum",
    "maximum",
    "relu",
}
_STABLE |= {"mul", "div", "reciprocal", "sqrt", "rsqrt", "pow", "exp", "exp2", "tanh", "sigmoid"}


@dataclass(frozen=True)
class Step:
    operation: str
    detail: str
    dtype: str
    places: list[int]

    @staticmethod
    def parse(text: str) -> "Step":
        word, dtype, *places = text.split()
        operation, _, detail = word.partition("=")
        return Step(operation, detail, dtype, [int(place) for place in places])


@dataclass(frozen=True)
class Program:
    """Its last step's operands are the score and the mask."""

    steps: list[Step]
    is_on_gpu: bool
    gives_maxima: bool
    # The queries and keys in a block of a BlockMask's table, if there is one, and whether any are full.
    block: tuple[int, int] | None
    has_full_blocks: bool


def key_of(steps: list[str], is_on_gpu: bool, gives_maxima: bool, block: tuple[int, int, bool] | None) -> str:
    """`torch.compile` runs this."""
    table = "null, 0" if block is None else f"[{block[0]}, {block[1]}], {int(block[2])}"
    return f'{PREFIX}["{";".join(steps)}", {int(is_on_gpu)}, {int(gives_maxima)}, {table}]'


def variant_of(key: str) -> dsl.Variant:
    text, *facts = json.loads(key.removeprefix(PREFIX))
    program = Program([Step.parse(step) for step in text.split(";")], *facts)
    is_widened = program.steps[0].dtype != "f64" and _needs_doubles(program.steps)
    if is_widened and program.is_on_gpu:
        warnings.warn(
            "attnc: 'score_mod' or 'mask_mod' depends on float64 arithmetic, so the whole kernel runs in "
            "float64, without tensor cores. Capture integers or float32 to keep its speed.",
            stacklevel=2,
        )
    return dsl.Variant("flex_attention", partial(_define, program, is_widened))


def _needs_doubles(steps: list[Step]) -> bool:
    """Whether 32 bits could give other numbers than the float64 steps do. The first step is the score."""
    scores = {0}
    for n, step in enumerate(steps[1:-1], 1):
        types = [steps[place].dtype for place in step.places]
        # Adding a bias to a 32-bit score loses nothing that the score had.
        is_bias = step.operation in ("add", "sub") and any(
            place in scores and steps[place].dtype != "f64" for place in step.places
        )
        if step.dtype == "f64" and step.operation not in _STABLE and not is_bias:
            return True
        if step.operation == "cast" and "f64" in types and not is_real(step.dtype):
            return True
        if scores.intersection(step.places):
            scores.add(n)
    return False


def _define(program: Program, is_widened: bool, s: Spec) -> None:
    a = dsl.PaddedBatch(s)
    real = "f64" if is_widened else dsl.accumulator_of(a.q.dtype)
    score, mask = _evaluate(program.steps, real, s, a)
    if program.block is not None:
        mask = _with_table(program, s, a, mask)
    weights = dsl.softmax(a.j, score, mask)
    a.output(s, dsl.sum(a.j, weights * a.value()))
    # The widest output decides the type of a kernel's reals.
    row = [a.b, a.heads.h, a.i]
    s.output("lse", real, row)[row] = weights.lse()
    if program.gives_maxima:
        s.output("maxima", real, row)[row] = dsl.stop_gradient(weights.max())


def _evaluate(steps: list[Step], real: str, s: Spec, a: dsl.PaddedBatch) -> tuple[Expr, Expr]:
    given = {
        "score": a.product() * s.param("scale", a.heads.usual_scale()),
        "b": a.b,
        "h": a.heads.h,
        "i": a.i,
        "j": a.j,
    }
    arithmetic, captured = Arithmetic(real), _Captured(s)
    terms: list[Term] = []
    for step in steps[:-1]:
        operands = [terms[place] for place in step.places]
        match step.operation:
            case "given":
                terms.append(Term(given[step.detail], step.dtype, _POSITION_REACH))
            case "constant":
                value = float(step.detail) if is_real(step.dtype) else int(step.detail)
                expr = Expr(bool(value) if step.dtype == "bool" else value)
                terms.append(Term(expr, step.dtype, abs(value), True, value))
            case "number":
                param = s.param(f"number{step.detail}", 0.0 if is_real(step.dtype) else 0)
                terms.append(Term(param, step.dtype, is_number=True))
            case "read":
                element = captured.read(f"captured{step.detail}", [x.expr for x in operands])
                terms.append(Term(element, step.dtype, reach_of(step.dtype)))
            case _:
                terms.append(arithmetic.apply(step.operation, step.dtype, operands))

    score, mask = steps[-1].places
    visible = terms[mask].expr
    # A score that is -inf wherever a condition fails is a mask, and a mask lets tiles be skipped.
    if steps[score].operation == "where":
        condition, yes, no = steps[score].places
        holds = arithmetic.cast(terms[condition], "bool").expr
        if terms[no].value == -math.inf:
            score, visible = yes, visible & holds
        elif terms[yes].value == -math.inf:
            score, visible = no, visible & ~holds
    return dsl.to_real(terms[score].expr), visible


def _with_table(program: Program, s: Spec, a: dsl.PaddedBatch, mask: Expr) -> Expr:
    """A block is hidden (0), left to the mask (1) or full (2), as in PyTorch's kernels."""
    assert program.block is not None
    height, width = program.block
    shape = [a.b, a.heads.h, dsl.ceil_div(a.i.extent, height), dsl.ceil_div(a.kv_len, width)]
    state = s.input("blocks", shape, types=["i8"], broadcast=True)[
        a.b, a.heads.h, a.i // height, a.j // width
    ]
    return (state > 0) & ((state > 1) | mask if program.has_full_blocks else mask)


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
