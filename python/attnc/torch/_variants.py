"""Variants as strings, since an operator can take nothing richer."""

import uuid
from functools import cache

from attnc._core import Variant
from attnc._kernel import Spec, load
from attnc.torch import _program

_registered: dict[str, Variant] = {}


def key_of(spec: Spec) -> str:
    """A name in the catalogue stands for itself. Any other key is new, so no cached graph can mistake it."""
    variant = load(spec)
    if spec == variant.name:
        return variant.name
    for key, known in _registered.items():
        if known is variant:
            return key
    key = f"{variant.name}#{uuid.uuid4().hex}"
    _registered[key] = variant
    return key


@cache
def variant_of(key: str) -> Variant:
    if key.startswith(_program.PREFIX):
        return _program.variant_of(key)
    return _registered[key] if key in _registered else load(key)
