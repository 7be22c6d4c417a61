"""Installs the hooks that show the guard the side effects which no instrumentor covers.

They watch Python's audit events and a few calls that raise none. Native code can go around all of those,
so the guard protects against accidents and is no sandbox.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from otel_replay._boundary import Patcher, guarding
from otel_replay._boundary.faults import Original
from otel_replay._guard import calls, files

_log = logging.getLogger("otel_replay")
_lock = threading.Lock()
_patcher: Patcher | None = None
_hooked = False
_watched: dict[str, Callable[..., None]] = {}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every id() and sys._getframe(), so the usual case is one look-up.
    if event in _watched and (guard := guarding()) is not None and (watch := _watched.get(event)):
        watch(guard, *arguments)


def install() -> None:
    """Start watching. Nothing is stopped except where `guarding()` gives a guard."""
    global _hooked, _patcher
    with _lock:
        if _patcher is not None:
            return
        if not _hooked:  # An audit hook can't be removed, only left with nothing to watch.
            sys.addaudithook(_audit)
            _hooked = True
        _patcher = patcher = Patcher("guard")
        _watched.update(calls.EVENTS | files.EVENTS)
    for module in calls.SEAMS:
        patcher.later(module, partial(_wrap_seams, module))


def uninstall() -> None:
    """Stop watching, and take off every patch."""
    global _patcher
    with _lock:
        patcher, _patcher = _patcher, None
        _watched.clear()
    if patcher is not None:
        patcher.undo()


def _wrap_seams(name: str, module: Any, patcher: Patcher) -> None:
    """Watch each of the module's calls that can be patched, and warn of each that can't.

    This must not raise: `Patcher.later` would take off the guard's other patches too.
    """
    for attribute, seam in calls.SEAMS[name].items():
        try:
            patcher.wrap(module, attribute, partial(_when_guarded, seam))
        except Exception:
            if attribute not in calls.ONLY_IN_NEWER_VERSIONS:
                _log.warning("otel-replay cannot guard %s.%s in this version.", name, attribute)


def _when_guarded(seam: calls.Seam, wrapped: Original, instance: Any, args: Any, kwargs: Any) -> Any:
    """Make the call through `seam` if a guard watches the caller. Whatever that raises stands."""
    guard = guarding()
    if guard is None:
        return wrapped(*args, **kwargs)
    try:
        return seam(guard, partial(wrapped, *args, **kwargs), instance)
    except Exception as error:
        wrapped.raises(error)  # or it could pass for a fault of ours, and the real call would be made
        raise
