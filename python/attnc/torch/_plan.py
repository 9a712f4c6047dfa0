"""Everything about a call that is known without its tensors' sizes or contents."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from attnc import _core
from attnc._kernel import Option
from attnc._torch_kind import DTYPES, dtype_name
from attnc.torch._variants import source_named

# An input's name, type and rank.
Outline = tuple[str, torch.dtype, int]
# For each argument: an input's outline and whether it wants a gradient, or a number's name and type.
Signature = tuple[tuple[Any, ...], ...]
# The input from which dropout reads its seed on a GPU.
SEED_INPUT = "dropout_seed"

_by_text: dict[str, "Plan"] = {}


@dataclass(frozen=True)
class Plan:
    """The operators take it as text. Its lists name their lists of tensors and numbers."""

    base: _core.Variant
    spec: str
    options: dict[str, Option]
    schedule: dict[str, Option]
    inputs: Sequence[str]
    integers: Sequence[str]
    reals: Sequence[str]
    outputs: Sequence[str] = ()
    # The inputs that get gradients, those that the spec writes to, and the places of those to autocast.
    learned: Sequence[str] = ()
    updated: Sequence[str] = ()
    casts: Sequence[int] = ()
    # Whether the caller must draw a seed, and whether the spec can read it from a GPU's memory.
    needs_seed: bool = False
    reads_seed: bool = False
    _results: dict[Any, list[str]] = field(default_factory=dict, init=False)

    @staticmethod
    def parse(text: str) -> "Plan":
        if text not in _by_text:
            facts = json.loads(text)
            _by_text[text] = Plan(source_named(facts["spec"]).variant, **facts)
        return _by_text[text]

    @cached_property
    def text(self) -> str:
        """A graph may hold this for any time, so the plan is kept for good."""
        text = json.dumps({one.name: getattr(self, one.name) for one in fields(self)[1:] if one.init})
        _by_text.setdefault(text, self)
        return text

    @cached_property
    def forward(self) -> _core.Kernel:
        return self._kernel("forward")

    @cached_property
    def backward(self) -> _core.Kernel:
        return self._kernel("backward")

    def variant(self, which: str) -> _core.Variant:
        return self.base.with_gradients(self.learned, which) if self.learned else self.base

    def in_order(self, results: Iterable[str]) -> list[str]:
        """The outputs, and then what the forward pass saves."""
        return [*self.outputs, *sorted(set(results).difference(self.outputs))]

    def result_names(self, inputs: Sequence[Tensor]) -> list[str]:
        """Those of the forward pass, which depend on the inputs' types and on which of their sizes are 1."""
        outlines = tuple((x.dtype, tuple(1 if size == 1 else None for size in x.shape)) for x in inputs)
        if outlines not in self._results:
            forms = {
                name: (dtype_name(name, dtype), list(sizes))
                for name, (dtype, sizes) in zip(self.inputs, outlines, strict=True)
            }
            self._results[outlines] = self.in_order(self._interface_of(forms)[0])
        return self._results[outlines]

    def forms(self, tensors: Mapping[str, Tensor]) -> dict[str, tuple[torch.dtype, list[Any]]]:
        """The types and sizes of the forward pass's results. Sizes may be symbolic."""
        inputs = {
            name: (dtype_name(name, tensor.dtype), list(tensor.shape)) for name, tensor in tensors.items()
        }
        forms = _core.output_forms(
            self.variant("forward"), self.all_options(), self.schedule, inputs, torch.sym_max
        )
        return {name: (DTYPES[dtype], sizes) for name, (dtype, sizes) in forms.items()}

    def interface(self, outlines: Iterable[Outline]) -> tuple[list[str], list[str], list[str], list[str]]:
        """The forward pass's outputs, numeric options, inputs that it writes to, and optional inputs."""
        return self._interface_of(
            {name: (dtype_name(name, dtype), [None] * rank) for name, dtype, rank in outlines}
        )

    def refusal(self, outlines: Iterable[Outline]) -> str:
        """The kind of refusal that these inputs meet, or nothing."""
        try:
            self.interface(outlines)
        except ValueError as error:
            return getattr(error, "kind", "other")
        return ""

    def all_options(self) -> dict[str, Option]:
        """That a numeric option is given shapes an algorithm. Its value does not."""
        return self.options | dict.fromkeys([*self.integers, *self.reals], 0)

    def _interface_of(self, forms: Any) -> tuple[list[str], list[str], list[str], list[str]]:
        return _core.interface_of(self.variant("forward"), self.all_options(), self.schedule, forms)

    def _kernel(self, which: str) -> _core.Kernel:
        return _core.Kernel(self.variant(which), self.options, self.schedule, None, 0, 0.0)


def plan_for(key: str, settings: str, signature: Signature, autocast: torch.dtype | None) -> Plan:
    source = source_named(key)
    facts = settings, signature, autocast
    plan: Plan | None = source.plans.get(facts)
    if plan is None:
        plan = source.plans[facts] = _make_plan(source.variant, key, *facts)
    return plan


def _make_plan(
    variant: _core.Variant, key: str, settings: str, signature: Signature, autocast: torch.dtype | None
) -> Plan:
    options, schedule = json.loads(settings)
    tensors = [entry for entry in signature if len(entry) > 2]
    outlines = [(name, dtype, rank) for name, dtype, rank, _ in tensors]
    integers, reals = ([entry[0] for entry in signature if entry[1] == kind] for kind in ("int", "real"))
    plan = Plan(variant, key, options, schedule, [name for name, *_ in tensors], integers, reals)
    casts = _casts(plan, outlines, autocast) if autocast else ()
    cast = [(name, autocast if name in casts else dtype, rank) for name, dtype, rank in outlines]
    outputs, params, updated, optional = plan.interface(cast)
    has_seed = "seed" in options or "seed" in integers or SEED_INPUT in plan.inputs
    plan = replace(
        plan,
        outputs=tuple(outputs),
        updated=updated,
        casts=[plan.inputs.index(name) for name in casts],
        needs_seed="seed" in params and not has_seed,
        reads_seed=SEED_INPUT in optional,
    )
    # An input that only conditions read gets none, as in PyTorch.
    wanted = [name for name, _, _, wants_gradient in tensors if wants_gradient]
    sloped = [name for name in wanted if replace(plan, learned=[name]).refusal(cast) != "no_gradient"]
    # A spec with no gradients still runs forward. Only a backward pass is an error.
    if sloped and not (training := replace(plan, learned=sloped)).refusal(cast):
        return training
    return plan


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
