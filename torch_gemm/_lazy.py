"""Runs a function once a module has been imported, without importing it."""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], None]) -> None:
    """Calls `action` now if the module is imported already, and else as its import ends."""
    if name in sys.modules:
        _attempt(name, action)
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


def _attempt(name: str, action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:  # The import may be for code that never calls our operators.
        warnings.warn(f"torch_gemm's operators will not work with {name}: {error!r}", stacklevel=1)


class _Watcher:
    """A finder that leaves the finding to the others, and only stands in for the loader.

    It stays on ``sys.meta_path`` for good, since another thread may be walking that list.
    """

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._asking_others = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._asking_others or name in sys.modules:
            return None
        self._asking_others = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._asking_others = False
        if spec is not None:
            spec.loader = _Loader(spec.loader, self._action)
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Callable[[], None]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        _attempt(spec.name, self._action)
