"""Calls back once a module has been imported to its end."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt


def when_imported(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Call `hook(module)` once the module `name` has been imported, which may be now.

    If it is being imported, by this thread or by another, the importing thread calls it at the end.
    """
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if is_running(spec):
        # If the import fails, this waits for the next attempt.
        _when_finished(spec, lambda: wrapt.register_post_import_hook(hook, name))
    else:
        wrapt.register_post_import_hook(hook, name)


def is_running(spec: Any) -> bool:
    """Tell whether importlib has marked `spec` as that of a module which is being imported."""
    return getattr(spec, "_initializing", False) is True


def _when_finished(spec: Any, action: Callable[[], None]) -> None:
    """Call `action` when importlib notes on `spec` that the module's code has ended.

    It is too late for an import hook, and waiting for the importing thread could deadlock.
    """
    plain: Any = type(spec)
    once = [action]

    def finish() -> None:
        spec.__class__ = plain
        try:
            pending = once.pop()
        except IndexError:  # both threads saw the end
            return
        pending()

    def watch(self: Any, name: str, value: Any) -> None:
        plain.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            finish()

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": watch, "__slots__": ()})
    if not is_running(spec):
        finish()
