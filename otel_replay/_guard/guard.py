"""Installs the hooks that show the guard the side effects which no instrumentor covers.

They watch Python's audit events and the table of seams. Native code can go around all of those, so the
guard protects against accidents and is no sandbox.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, guarding
from otel_replay._data.modes import Effect
from otel_replay._guard import files, logs, processes, seams, sockets
from otel_replay._guard.attempts import Seam, always
from otel_replay._guard.policy import Guard

_EXPORTERS = [f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter" for protocol in ("http", "grpc")]

_log = logging.getLogger("otel_replay")
_lock = threading.Lock()
_patcher: Patcher | None = None
_hooked = False
_watched: dict[str, Callable[..., None]] = {}


def _audit_hook() -> Callable[[str, tuple[Any, ...]], None]:
    """Return the audit hook. Python goes on calling it after it has emptied this module at exit."""
    watched, is_finalizing, patches, failure = _watched, sys.is_finalizing, Patcher, Exception

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in watched:  # it is called for every id() and sys._getframe()
            return
        try:
            guard = guarding()
        except failure:
            if is_finalizing() and patches.lasts_as_long_as is None:  # no replay holds the process
                return
            raise
        if guard is not None and (watch := watched.get(event)):
            watch(guard, *arguments)

    return audit


def install() -> None:
    """Start watching. Nothing is stopped except where `guarding()` gives a guard."""
    global _hooked, _patcher
    with _lock:
        if _patcher is not None:
            return
        if not _hooked:  # An audit hook can't be removed, only left with nothing to watch.
            sys.addaudithook(_audit_hook())
            _hooked = True
        _patcher = patcher = Patcher("guard")
        events = sockets.EVENTS | processes.EVENTS
        _watched.update({event: partial(_check, seam) for event, seam in events.items()} | files.EVENTS)
    for effect, table in seams.TABLES.items():
        seams.install(table, patcher, _watch, partial(_close_off, patcher, effect))
    sockets.note_accepted(patcher)
    processes.watch_older(patcher, _watch)
    logs.install(patcher)
    for module in _EXPORTERS:
        patcher.later(module, _quieten_exporter)


def uninstall() -> None:
    """Stop watching, and take off every patch."""
    global _patcher
    with _lock:
        patcher, _patcher = _patcher, None
        _watched.clear()
    if patcher is not None:
        patcher.undo()


def _check(seam: Seam, guard: Guard, /, *args: Any, **kwargs: Any) -> None:
    if attempt := seam(*args, **kwargs):
        guard.check(*attempt)


def _watch(seam: Seam, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if (guard := guarding()) is not None:
        _check(seam, guard, *args, **kwargs)


def _close_off(patcher: Patcher, effect: Effect, module: ModuleType, key: str) -> None:
    """Refuse every public call that might have taken the place of a seam which this release lacks."""
    name = module.__name__
    _log.warning("otel-replay cannot guard %s in this release of %s, so a replay refuses more.", key, name)
    members = {each: member for each, member in vars(module).items() if callable(member)}
    own = [each for each, member in members.items() if getattr(member, "__module__", None) == name]
    class_name = key.rpartition(":")[0]
    tell = partial(_watch, always(effect, f"use {name}, whose release it can't guard"))
    for each in [class_name] if class_name in members else own:
        with suppress(Exception):  # a class may have no such method
            public = f"{each}: [!_]* __call__" if isinstance(members[each], type) else each
            seams.watch(module, public, tell, patcher)


def _quieten_exporter(module: ModuleType, patcher: Patcher) -> None:
    # If this raised, the guard's other patches would come off. Without it, spans are dropped all the same.
    with suppress(AttributeError):
        patcher.wrap(module, "OTLPSpanExporter.export", _export)


def _export(wrapped: Original, _exporter: Any, args: Any, kwargs: Any) -> Any:
    """Drop a batch of spans quietly. Left to find the network down, exporters log errors and retry."""
    guard = guarding()
    if guard is None or Effect.NETWORK in guard.allow:
        return wrapped(*args, **kwargs)
    from opentelemetry.sdk.trace.export import SpanExportResult

    return SpanExportResult.SUCCESS
