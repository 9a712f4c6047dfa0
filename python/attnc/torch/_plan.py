"""Everything about a call that is known without its tensors' sizes or contents."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from attnc import _core
from attnc._kernel import Kernel, Option
from attnc._torch_kind import DTYPES, dtype_name
from attnc.torch._variants import variant_of

# An input's name, type and rank.
Outline = tuple[str, torch.dtype, int]


@dataclass(frozen=True)
class Plan:
    """The operators take it as text. Its lists name their lists of tensors and numbers."""

    spec: str
    options: dict[str, Option]
    schedule: dict[str, Option]
    inputs: list[str]
    integers: list[str]
    reals: list[str]
    outputs: list[str]
    # The inputs that get gradients, and those that the spec writes to.
    learned: list[str]
    updated: list[str]

    @staticmethod
    @cache
    def parse(text: str) -> "Plan":
        return Plan(**json.loads(text))

    @cached_property
    def forward(self) -> Kernel:
        return self._kernel("forward")

    @cached_property
    def backward(self) -> Kernel:
        return self._kernel("backward")

    def variant(self, which: str) -> _core.Variant:
        variant = variant_of(self.spec)
        return variant.with_gradients(self.learned, which) if self.learned else variant

    def numbers(self, integers: Sequence[Any], reals: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.integers + self.reals, [*integers, *reals], strict=True))

    def in_order(self, results: Iterable[str]) -> list[str]:
        """The outputs, and then what the forward pass saves."""
        return self.outputs + sorted(set(results).difference(self.outputs))

    def forms(self, tensors: Mapping[str, Tensor]) -> dict[str, tuple[torch.dtype, list[Any]]]:
        """The types and sizes of the forward pass's results. Sizes may be symbolic."""
        inputs = {
            name: (dtype_name(name, tensor.dtype), list(tensor.shape)) for name, tensor in tensors.items()
        }
        forms = _core.output_forms(
            self.variant("forward"), self.all_options(), self.schedule, inputs, torch.sym_max
        )
        return {name: (DTYPES[dtype], sizes) for name, (dtype, sizes) in forms.items()}

    def interface(self, outlines: Iterable[Outline]) -> tuple[list[str], list[str], list[str]]:
        """The forward pass's outputs, its numeric options, and the inputs that it writes to."""
        inputs = {name: (dtype_name(name, dtype), [None] * rank) for name, dtype, rank in outlines}
        return _core.interface_of(self.variant("forward"), self.all_options(), self.schedule, inputs)

    def refusal(self, outlines: Iterable[Outline]) -> str:
        """The kind of refusal that these inputs meet, or nothing."""
        try:
            self.interface(outlines)
        except ValueError as error:
            return getattr(error, "kind", "other")
        return ""

    def all_options(self) -> dict[str, Option]:
        """That a numeric option is given shapes an algorithm. Its value does not."""
        return self.options | dict.fromkeys(self.integers + self.reals, 0)

    def _kernel(self, which: str) -> Kernel:
        return Kernel(_core.Kernel(self.variant(which), self.options, self.schedule, None, 0, 0.0))


@cache
def result_names(text: str, inputs: tuple[tuple[torch.dtype, tuple[bool, ...]], ...]) -> list[str]:
    """Those of a plan's forward pass, given the inputs' types and which of their sizes are 1."""
    plan = Plan.parse(text)
    forms = {
        name: (dtype_name(name, dtype), [1 if is_one else None for is_one in ones])
        for name, (dtype, ones) in zip(plan.inputs, inputs, strict=True)
    }
    return plan.in_order(
        _core.interface_of(plan.variant("forward"), plan.all_options(), plan.schedule, forms)[0]
    )


@cache
def make_plan(
    spec: str,
    settings: str,
    outlines: tuple[Outline, ...],
    learned: tuple[str, ...],
    integers: tuple[str, ...],
    reals: tuple[str, ...],
    autocast: torch.dtype | None,
) -> tuple[str, tuple[str, ...], tuple[str, ...], bool]:
    """The plan as text, its outputs, the inputs to cast, and whether the caller must draw a seed."""
    options, schedule = json.loads(settings)
    plan = Plan(
        spec, options, schedule, [name for name, _, _ in outlines], list(integers), list(reals), [], [], []
    )
    casts = _casts(plan, outlines, autocast) if autocast else ()
    cast = [(name, autocast if name in casts else dtype, rank) for name, dtype, rank in outlines]
    outputs, params, updated = plan.interface(cast)
    plan = replace(plan, outputs=outputs, updated=updated)
    # An input that only conditions read gets none, as in PyTorch.
    sloped = [name for name in learned if replace(plan, learned=[name]).refusal(cast) != "no_gradient"]
    # A spec with no gradients, such as a scan, still runs forward. Only a backward pass is an error.
    if sloped and not (training := replace(plan, learned=sloped)).refusal(cast):
        plan = training
    needs_seed = "seed" in params and "seed" not in options and "seed" not in integers
    return json.dumps(asdict(plan)), tuple(outputs), casts, needs_seed


def _casts(plan: Plan, outlines: Sequence[Outline], dtype: torch.dtype) -> tuple[str, ...]:
    """The inputs that set the type of the products. Side inputs, such as a state, keep their own."""
    floats = [name for name, own, _ in outlines if own in (torch.float32, torch.float16, torch.bfloat16)]

    def forms_with(names: Iterable[str]) -> object:
        chosen = set(names)
        inputs = {
            name: (dtype_name(name, dtype if name in chosen else own), [2] * rank)
            for name, own, rank in outlines
        }
        try:
            forms = _core.output_forms(
                plan.variant("forward"), plan.all_options(), plan.schedule, inputs, max
            )
        except ValueError:
            return None
        return [kind for kind, _ in forms.values()]

    wanted = forms_with(floats)
    # A cache that is updated must keep its type.
    if wanted is None or (forms_with([]) is not None and plan.interface(outlines)[2]):
        return ()
    return tuple(name for name in floats if forms_with(set(floats) - {name}) != wanted)
