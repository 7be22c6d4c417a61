"""Which run and task the calling code belongs to.

Code is unplaced if it has no scope, or one of a run that has ended. It then belongs to the process.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import Context, ContextVar, Token
from typing import Any

from otel_replay._boundary.finalisers import AT_RISK, collection, keep_table, kept
from otel_replay._boundary.session import Scope, Session

UNPLACED = Scope(Session())  # entering it is like having entered no scope
UNPLACED.session.ended = True

_scope: ContextVar[Scope | None] = ContextVar("otel_replay.scope")
_process: Scope | None = None
_default: Scope | None = None  # for a context without a scope; UNPLACED has `current` ask the two below
_greenlet: Callable[[], Any] | None = None
_stray: Callable[[], Scope | None] | None = None

# Each is told of a `record()` or `replay()` block's scope: with True as it opens, and False as it closes.
block_listeners: list[Callable[[Scope, bool], None]] = []


def _enter_safely(scope: Scope | None) -> Token[Scope | None]:
    if kept or collection.args[0] == "start":
        keep_table()
    return _scope.set(scope)


enter: Callable[[Scope | None], Token[Scope | None]] = _enter_safely if AT_RISK else _scope.set


def leave(token: Token[Scope | None]) -> None:
    """Go back to the scope that was current before the `enter` that returned `token`."""
    if collection.args[0] == "start":
        keep_table()
    try:  # noqa: SIM105 - this runs for every streamed chunk
        _scope.reset(token)
    except ValueError:  # the garbage collector is closing a coroutine, in some other context
        pass


def enter_block(scope: Scope) -> Token[Scope | None]:
    """Do as `enter` does, for a block of the program's, which may be closed in another context."""
    for listener in block_listeners:
        listener(scope, True)
    return enter(scope)


def leave_block(scope: Scope, token: Token[Scope | None]) -> None:
    """Undo the `enter_block(scope)` that returned `token`."""
    keep_table()
    try:
        _scope.reset(token)
    except ValueError:
        if _scope.get(None) is scope:
            enter(UNPLACED if token.old_value is Token.MISSING else token.old_value)
    for listener in block_listeners:
        listener(scope, False)


def current() -> Scope | None:
    """Return the calling code's scope: None outside every run, and inside a step that is not a tool."""
    scope = _scope.get(_default)
    if scope is None:
        return None
    if scope.session.ended:
        if _greenlet and scope is UNPLACED and (parent := _greenlet().parent) is not None:
            scope = _inherited(parent)
            if scope is None:
                return None
        if scope.session.ended:
            if _process is None or _process.session.ended:
                return _stray() if _stray else None
            scope = _process
    if _stray and is_the_process(scope) and (stray := _stray()):
        return stray
    # gevent replaces `get_ident`, at any time, with one that tells its threads apart.
    return scope.jobs.get(threading.get_ident(), scope) if scope.jobs else scope


def _inherited(parent: Any) -> Scope | None:
    """Return the scope of a greenlet that has none: it takes turns with `parent`, and so is part of it.

    That does not hold beneath gevent's hub, which is the parent of every task of its thread.
    """
    while parent is not None and not hasattr(parent, "loop"):
        context = parent.gr_context
        if context is not None and _scope in context:
            scope: Scope | None = context[_scope]
            return scope if scope is None or scope.session.format > 1 else UNPLACED
        parent = parent.parent
    return UNPLACED


def is_the_process(scope: Scope) -> bool:
    """Tell whether `scope` belongs to the recording of the whole process, which has what no other run has."""
    return _process is not None and scope.session is _process.session and not scope.session.replaying


def own_scope() -> Scope | None:
    """Return what `current` would if no replay were watching for strays."""
    scope = current()
    if scope is not None and scope.session.ended:
        return None if _process is None or _process.session.ended else _process
    return scope


def entered() -> Scope | None:
    """Return the scope that the calling context has entered last, whatever has become of its run."""
    return _scope.get(UNPLACED)


def scope_in(context: Context | None) -> Scope | None:
    """Return the scope that a callback with that context will run in."""
    scope = _scope.get(_process) if context is None else context.get(_scope, _process)
    return None if scope is None or scope.session.ended else scope


def process_scope() -> Scope | None:
    """Return the scope of all code that has none of its own."""
    return _process


def set_process_scope(scope: Scope | None) -> Scope | None:
    """Set the scope of all code that has none of its own, and return the one it replaces."""
    global _process
    previous, _process = _process, scope
    _choose_default()
    return previous


def follow_greenlets(getcurrent: Callable[[], Any] | None) -> None:
    """Have greenlets share the scope of their parent. `getcurrent` is greenlet's, or None to stop."""
    global _greenlet
    _greenlet = getcurrent
    _choose_default()


def watch_for_strays(stray: Callable[[], Scope | None] | None) -> None:
    """Have `current` prefer what `stray` gives, for code that is unplaced or the process's. None stops it.

    The session of such a scope counts as ended, so what is started in it is unplaced in its turn.
    """
    global _stray
    _stray = stray
    _choose_default()


def _choose_default() -> None:
    global _default
    _default = UNPLACED if _greenlet or _stray else _process


class untracked:
    """A block that is neither recorded, replayed nor guarded."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = enter(None)

    def __exit__(self, *exc_info: object) -> None:
        leave(self._token)


def replaying() -> bool:
    """Tell whether the calling code is being replayed, and so must not reach the outside.

    A client then opens no connection and makes do with a dummy key. This is False inside a step that
    a replay runs for real.
    """
    scope = current()
    return scope is not None and scope.session.replaying and not scope.live


def guarding() -> Any:
    """Return the guard that watches the calling code, or None."""
    scope = current()
    return None if scope is None else scope.session.guard(scope)
