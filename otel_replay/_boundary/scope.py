"""Which run and task the calling code belongs to."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, ContextVar, Token
from threading import get_ident
from typing import Any

from otel_replay._boundary.session import Scope

_scope: ContextVar[Scope | None] = ContextVar("otel_replay.scope")
_process: Scope | None = None

enter: Callable[[Scope | None], Token[Scope | None]] = _scope.set


def leave(token: Token[Scope | None]) -> None:
    """Go back to the scope that was current before the `enter` that returned `token`."""
    try:  # noqa: SIM105 - this runs for every streamed chunk
        _scope.reset(token)
    except ValueError:  # the garbage collector is closing a coroutine, in some other context
        pass


def current() -> Scope | None:
    """Return the calling code's scope: None outside every run, and inside a step that is not a tool."""
    scope = _scope.get(_process)
    if scope is None:
        return None
    if scope.session.ended:
        return None if _process is None or _process.session.ended else _process
    return scope.jobs.get(get_ident(), scope) if scope.jobs else scope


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
    return previous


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
