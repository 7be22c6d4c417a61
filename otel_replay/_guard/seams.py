"""The one table of seams, and how a watcher is put on them. The guard is one watcher, a recording another."""

from __future__ import annotations

import functools
import inspect
import logging
import socket
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, current, fault
from otel_replay._data.modes import Effect
from otel_replay._guard import clients, duckdb, processes, sockets
from otel_replay._guard.attempts import Seam, Table

# Is told of each call in a run before it is made, with `self` first. What it raises, the call raises.
Watcher = Callable[[Seam, tuple[Any, ...], dict[str, Any]], None]

# The table's parts, by the effect that their seams mostly have.
TABLES: dict[Effect, Table] = {
    Effect.NETWORK: sockets.SEAMS | clients.NETWORK,
    Effect.PROCESSES: processes.SEAMS,
    Effect.FILES: clients.STORAGE | duckdb.SEAMS,
}

# These look for the names in a query among the variables of whichever Python frame calls them.
_READ_CALLERS_VARIABLES = ("duckdb",)
_CALL = compile("__otel_replay_call__()", "<otel-replay>", "eval")
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

_log = logging.getLogger("otel_replay")


def install(
    table: Table, patch: Patcher, watcher: Watcher, on_moved: Callable[[ModuleType, str], None] | None = None
) -> None:
    """Put `watcher` on the seams of each module as that is imported.

    A seam that this release of a library lacks leaves the others on. `on_moved` is told of its key.
    """

    def cover(name: str, module: ModuleType, _patch: Patcher) -> None:
        for key, seam in table[name].items():
            try:
                watch(module, key, functools.partial(watcher, seam), patch)
            except Exception:
                _log.debug("Could not watch %s in %s", key, name, exc_info=True)
                if on_moved:
                    on_moved(module, key)

    for name in table:
        patch.later(name, functools.partial(cover, name))


def watch(module: ModuleType, key: str, tell: Callable[[Any, Any], None], patch: Patcher) -> None:
    """Call `tell(args, kwargs)` before a run calls what a table's `key` names. Raise if it names none."""
    class_name, _, patterns = key.rpartition(":")
    owner = getattr(module, class_name) if class_name else module
    names = [
        name
        for name in dir(owner)
        if any(fnmatchcase(name, pattern) for pattern in patterns.split())
        and _is_function(inspect.getattr_static(owner, name, None))
    ]
    if not names:
        raise AttributeError(patterns)
    unless = sockets.serves_a_client if owner is socket.socket else None
    for name in names:
        if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE:
            patch.set_native(owner, name, _watched(getattr(owner, name), tell, patch))
        elif module.__name__ in _READ_CALLERS_VARIABLES:
            patch.set(owner, name, _watched(getattr(owner, name), tell, patch, as_caller=True))
        else:
            patch.wrap(owner, name, functools.partial(_tell_first, tell), outside_runs=False, unless=unless)


def _is_function(member: Any) -> bool:
    return callable(member) and not isinstance(member, type | staticmethod)


def _tell_first(
    tell: Callable[[Any, Any], None], wrapped: Original, instance: Any, args: Any, kwargs: Any
) -> Any:
    try:
        tell(args if instance is None else (instance, *args), kwargs)
    except Exception as error:
        if _is_replayed():  # or it could pass for a recording's fault, and the real call would be made
            wrapped.raises(error)
        raise
    return wrapped(*args, **kwargs)


def _is_replayed() -> bool:
    scope = current()
    return scope is not None and scope.session.replaying


def _watched(function: Any, tell: Callable[[Any, Any], None], patch: Patcher, as_caller: bool = False) -> Any:
    """Return a function that tells of a call and makes it, for where `Patcher.wrap` won't do.

    With `as_caller` it makes the call from a frame that has its own caller's variables.
    """
    # These are bound here because Python empties modules at exit, while finalisers still make calls.
    is_finalizing, get_frame, run = sys.is_finalizing, sys._getframe, eval
    partial, code = functools.partial, _CALL

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if patch.on and (patch.lasts_as_long_as or not is_finalizing()) and current() is not None:
            try:
                tell(args, kwargs)
            except Exception as error:
                fault(error, "a call that is no step")
        caller = get_frame().f_back if as_caller else None
        if caller is None:
            return function(*args, **kwargs)
        call = {code.co_names[0]: partial(function, *args, **kwargs)}
        return run(code, caller.f_globals, {**caller.f_locals, **call})

    return watched
