"""`instrument()`: puts each instrumentor on its library, once the program has imported that."""

from __future__ import annotations

import functools
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import wrapt

from otel_replay import callsite
from otel_replay.boundary import Patcher, current, outside
from otel_replay.boundary.patching import disabled
from otel_replay.errors import UsageError
from otel_replay.recording.settings import configure
from otel_replay_instrumentors import TRIGGERS

ENTRY_POINTS = "otel_replay.instrumentors"

_log = logging.getLogger("otel_replay")
_lock = threading.RLock()
_patchers: dict[str, list[Patcher]] = {}  # by instrumentor; a new list each time that it is switched on
_excluded: frozenset[str] | None = None  # None while nothing is installed
_implicit: Patcher | None = None


def instrument(
    *,
    tracer_provider: Any = None,
    store: str | os.PathLike[str] | None = None,
    keep: str | None = None,
    redact: object = None,
    exclude: str | Iterable[str] = (),
) -> None:
    """Record from now on. Calling it again changes the settings.

    `tracer_provider` defaults to the global one. `store` is a folder. `keep` is "all" or "failures".
    `redact` is a pattern, a function from str to str, or a list of those. `exclude` names
    instrumentors to leave out.
    """
    import otel_replay.recording.implicit as implicit  # it imports this module

    global _implicit
    callsite.claim(callsite.module_name(sys._getframe(1).f_globals))
    excluded = frozenset([exclude] if isinstance(exclude, str) else exclude)
    if unknown := sorted(excluded - _known().keys()):
        raise UsageError(
            f"There is no instrumentor {unknown[0]!r}. Choose from {', '.join(sorted(_known()))}."
        )
    with _lock:
        configure(tracer_provider, store, keep, redact)
        install(excluded)
        if _implicit is None:
            _implicit = Patcher()
            implicit.install(_implicit)


def uninstrument() -> None:
    """End the process's run, and take off every patch."""
    global _excluded, _implicit
    with _lock:
        if _implicit is not None:
            _implicit.undo()
        for name in reversed(list(_patchers)):
            _remove(name)
        if guard := sys.modules.get("otel_replay.replaying.guard"):
            guard.uninstall()
        _excluded = _implicit = None


def current_trace_id() -> str | None:
    """The trace id of the run that is being recorded or replayed, for logs and error pages."""
    scope = current()
    return scope.session.trace_id if scope else None


def install(excluded: frozenset[str] | None = None) -> None:
    """Put on the patches alone. With no argument, those that are on stay as they are."""
    global _excluded
    if _excluded is not None and excluded in (None, _excluded):
        return
    with _lock, outside():
        excluded = excluded or frozenset()
        for name, (source, triggers) in _known().items():
            if name in excluded:
                _remove(name)
            elif name not in _patchers:
                patchers = _patchers[name] = []
                for trigger in triggers:
                    wrapt.register_post_import_hook(
                        functools.partial(_apply, name, source, patchers), trigger
                    )
        _excluded = excluded


@functools.cache
def _known() -> dict[str, tuple[str, list[str]]]:
    """Each instrumentor's module and triggers. An entry point's name is the module that it patches."""
    from importlib.metadata import entry_points

    known = {name: (f"otel_replay_instrumentors.{name}", list(found)) for name, found in TRIGGERS.items()}
    return known | {point.name: (point.module, [point.name]) for point in entry_points(group=ENTRY_POINTS)}


def _apply(name: str, source: str, patchers: list[Patcher], module: ModuleType) -> None:
    """Runs inside the program's import, which must succeed whatever happens here."""
    if _patchers.get(name) is not patchers:
        return
    patcher = Patcher()
    with outside():
        try:
            importlib.import_module(source).install(module, patcher)
            patchers.append(patcher)
        except Exception as error:
            patcher.undo()
            disabled[name] = f"{module.__name__} was not recorded: this release of it is not supported"
            _log.warning("%s (%s: %s).", disabled[name], type(error).__name__, error)


def _remove(name: str) -> None:
    disabled.pop(name, None)
    for patcher in reversed(_patchers.pop(name, [])):
        try:
            patcher.undo()
        except wrapt.WrapperNotOutermostError:  # it stays, and does nothing outside a run
            _log.debug("Another library has patched over %s.", name)
