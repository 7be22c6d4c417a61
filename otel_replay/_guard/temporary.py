"""Which temporary files are a run's own, so that native code may write to them."""

from __future__ import annotations

import os
import tempfile
from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import Original, Patcher, Session, current
from otel_replay._guard import scratch

_MOST_NAMES = 1000

_names: WeakKeyDictionary[Session, deque[str]] = WeakKeyDictionary()  # that `tempfile` has made up


def note_names(patch: Patcher) -> None:
    """Keep track of the temporary files and folders that each recording makes."""
    patch.wrap(tempfile, "_RandomNameSequence.__next__", _next_name, outside_runs=False)


def _next_name(wrapped: Original, _sequence: Any, args: Any, kwargs: Any) -> Any:
    name, scope = wrapped(*args, **kwargs), current()
    if scope is not None and not scope.root:
        _names.setdefault(scope.session, deque(maxlen=_MOST_NAMES)).append(name)
    return name


def is_the_runs_own(path: str) -> bool:
    """Tell whether a real path lies in a temporary file or folder that the current run has made."""
    scope = current()
    if scope is None or scope.session.replaying:
        return scratch.holds(path)
    names = list(_names.get(scope.session, ()))
    if not names:
        return False
    folder = os.path.join(os.path.realpath(tempfile.gettempdir()), "")
    first = path.removeprefix(folder).partition(os.sep)[0]
    return path.startswith(folder) and any(name in first for name in names)
