"""Imports one module after another, whenever the program gets to that one, if it ever does."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def after_import(awaited: str, follower: str) -> None:
    if awaited in sys.modules:
        _follow(follower)
    else:
        sys.meta_path.insert(0, _Watcher(awaited, follower))


def _follow(follower: str) -> None:
    try:
        importlib.import_module(follower)
    except ImportError as error:  # The program may have no use for it, so it must not fail.
        warnings.warn(f"{follower} is not available: {error}", stacklevel=2)


class _Watcher:
    def __init__(self, awaited: str, follower: str) -> None:
        self._awaited, self._follower = awaited, follower

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._awaited:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_follow(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._awaited:
                _follow(self._follower)

        spec.loader.exec_module = execute_and_follow  # type: ignore[method-assign]
        return spec
