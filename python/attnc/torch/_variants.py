"""Variants as strings, since an operator can take nothing richer."""

import uuid
import weakref
from functools import lru_cache
from pathlib import Path
from typing import Any

from attnc._core import Variant
from attnc._kernel import Spec, load
from attnc.torch import _program

# A program that makes a new variant at each step keeps the plans and kernels of this many.
_RECENT = 16


class Source:
    """A variant under its key. It owns the plans of its calls, and so their kernels."""

    def __init__(self, key: str, variant: Variant) -> None:
        self.key, self.variant = key, variant
        self.plans: dict[Any, Any] = {}
        self.eager_calls: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return source_named, (self.key,)


_lasting: dict[str, Source] = {}
_in_use: weakref.WeakValueDictionary[str, Source] = weakref.WeakValueDictionary()


def source_of(spec: Spec) -> Source:
    """A name in the catalogue is its own key. Any other key is new, so no cached graph can mistake it."""
    variant = load(spec)
    if spec == variant.name:
        return source_named(variant.name)
    if not isinstance(spec, Variant) and Path(spec).suffix.lower() == ".json":
        return _saved(Path(spec).read_bytes())
    return _new_source(variant)


def source_named(key: str) -> Source:
    if source := _lasting.get(key) or _in_use.get(key):
        return source
    variant = _program.variant_of(key) if key.startswith(_program.PREFIX) else load(key)
    return keep(Source(key, variant))


def keep(source: Source) -> Source:
    """Keeps a source for good, as one must be whose key is in a graph."""
    return _lasting.setdefault(source.key, source)


@lru_cache(_RECENT)
def _saved(text: bytes) -> Source:
    return _new_source(Variant.from_json(text.decode("utf-8-sig")))


@lru_cache(_RECENT)
def _new_source(variant: Variant) -> Source:
    source = Source(f"{variant.name}#{uuid.uuid4().hex}", variant)
    _in_use[source.key] = source
    return source
