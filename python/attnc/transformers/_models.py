"""What a model's source says about its attention: whether it calls attnc, and which arguments matter."""

import inspect
import sys
import warnings
from functools import cache, wraps
from types import ModuleType
from typing import Any, NoReturn

from torch import nn
from transformers.modeling_utils import PreTrainedModel

# A model hands whatever keywords it does not use to its attention function. These come from tokenizers,
# collators, `Trainer` and `generate`, or repeat what the mask says. Each model that loads adds its own.
_MODEL_ARGUMENTS = {
    "cache_position",
    "cu_seq_lens_k",
    "deterministic",
    "labels",
    "logits_to_keep",
    "max_length_k",
    "max_length_q",
    "mm_token_type_ids",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "seq_idx",
    "shift_labels",
    "token_type_ids",
    "use_cache",
}
# By the name of a model's source module, the words that its eager attention functions use.
_USED_BY_EAGER: dict[str, set[object]] = {}


def is_inert(layer: object, argument: str) -> bool:
    """Whether it is meant for some other part of a model, and "eager" would ignore it too."""
    return argument in _MODEL_ARGUMENTS and argument not in _USED_BY_EAGER.get(type(layer).__module__, ())


def inspect_models_as_they_load() -> None:
    """transformers asks whether a model supports an implementation only for its own, and has no hook."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @wraps(choose)
    def choose_and_inspect(model: PreTrainedModel, *args: Any, **kwargs: Any) -> str:
        chosen: str = choose(model, *args, **kwargs)
        if chosen == "attnc":
            _inspect(type(model))
        return chosen

    PreTrainedModel.get_correct_attn_implementation = choose_and_inspect


def _inspect(model: type[PreTrainedModel]) -> None:
    sources = [
        sys.modules[base.__module__]
        for base in model.__mro__
        if issubclass(base, PreTrainedModel)
        and base is not PreTrainedModel
        and base.__module__ in sys.modules
    ]
    for source in sources:
        _learn_arguments(source)
    # These pick a layer's class by the implementation's name, and would fail with a bare KeyError.
    tables = [
        table
        for source in sources
        for name, table in vars(source).items()
        if name.endswith("ATTENTION_CLASSES") and isinstance(table, dict)
    ]
    for table in tables:
        table.setdefault("attnc", _refuse_layer)
    calls_us = any("ALL_ATTENTION_FUNCTIONS" in vars(source) for source in sources)
    if not (calls_us or tables or model._can_set_attn_implementation()):
        warnings.warn(
            f"attnc does not run the attention layers of {model.__name__}: they do not use transformers' "
            'AttentionInterface, so they run their own code, as with "eager"',
            stacklevel=1,
        )


def _refuse_layer(config: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        f"attnc cannot run a model of type '{config.model_type}': it has an attention class for each "
        "implementation, and does not use transformers' AttentionInterface. Load it with another "
        'attn_implementation, such as "eager"'
    )


@cache
def _learn_arguments(source: ModuleType) -> None:
    for name, member in vars(source).items():
        if isinstance(member, type) and issubclass(member, nn.Module):
            layer: Any = member
            _MODEL_ARGUMENTS.update(inspect.signature(layer.forward).parameters)
        elif inspect.isfunction(member) and "eager_attention" in name:
            code = inspect.unwrap(member).__code__
            _USED_BY_EAGER.setdefault(source.__name__, set()).update(code.co_varnames, code.co_consts)
