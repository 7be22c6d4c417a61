"""Which temporary files are a run's own. Native code may write to those."""

from __future__ import annotations

import os
import tempfile
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import Original, Patcher, Session, current
from otel_replay._data import made_up
from otel_replay._guard import scratch

_names: WeakKeyDictionary[Session, made_up.Names] = WeakKeyDictionary()  # made up outside its tools


def note_names(patch: Patcher) -> None:
    """Keep track of the names that `tempfile` makes up, and of the run for which it does so."""
    patch.wrap(tempfile, "_RandomNameSequence.__next__", _next_name)


def _next_name(wrapped: Original, _sequence: Any, args: Any, kwargs: Any) -> Any:
    note_name(name := wrapped(*args, **kwargs))
    return name


def note_name(name: str) -> None:
    """Note a random name that the calling code gets."""
    scope = current()
    made_up.in_process.add(name)
    if scope is not None and not scope.root:
        _names.setdefault(scope.session, made_up.Names()).add(name)


def own_names(text: str) -> list[str]:
    """Return the random names in `text` that `tempfile` has made up for the current run's own code."""
    scope = current()
    names = _names.get(scope.session) if scope else None
    return names.within(text) if names else []


def is_the_runs_own(path: str) -> bool:
    """Tell whether a real path lies in a temporary file or folder that the current run has made."""
    scope = current()
    if scope is None or scope.session.replaying:
        return scratch.holds(path)
    folder = os.path.join(os.path.realpath(scratch.temporary_folder()), "")
    return path.startswith(folder) and bool(own_names(path.removeprefix(folder).partition(os.sep)[0]))
