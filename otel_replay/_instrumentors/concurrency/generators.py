"""The user's async generators that a request leaves half read, as when its client hangs up.

Python closes such a generator whenever it frees it, which may be in the middle of another request. Here that
closing is a task of the run that began the generator, and starts at a sync point. A replay closes it there.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from otel_replay._boundary import Role, Scope, current, enter, failsafe, fault, leave, untracked
from otel_replay._boundary.callsite import origin
from otel_replay._boundary.scope import UNPLACED
from otel_replay._data.tasks import start_of
from otel_replay._instrumentors.concurrency.unfinished import Unfinished, follow_task, left_behind, waits_for

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_WHAT = "an abandoned generator"
_LABEL = ".generator"

_Hook = Callable[[Any], None]


class _Followed:
    """One generator. Calling this tells `Unfinished` whether it is yet to be closed."""

    def __init__(self, generator: Any, scope: Scope, loop: AbstractEventLoop) -> None:
        self.scope, self._loop = scope, loop
        self._weak = weakref.ref(generator)
        self.held: Any = None  # the generator, from when it is due to be closed
        self.stays_open = False  # on replay: the recorded run ended before it was closed

    def __call__(self) -> object:
        generator = self.held or self._weak()
        return generator and generator.ag_frame

    def close_soon(self, generator: Any) -> None:
        """Have the loop close the generator, as its own finaliser would. Any thread may call this."""
        self.held = generator
        if not self._loop.is_closed():
            with untracked():
                self._loop.call_soon_threadsafe(self._close)

    def close_as_recorded(self, generator: Any) -> None:
        """Keep the generator from being freed, and close it when its position comes up."""
        self.held, context = generator, copy_context()

        def release(in_order: bool) -> None:
            if in_order and not self.held.ag_running:
                sys.modules["asyncio"].Handle(self._close, (), self._loop, context)._run()
            self.held = None

        if self.scope.session.expect(self.scope, start_of(self.scope.task)):
            self.scope.session.arrange(start_of(self.scope.task), self._loop, release)
        else:
            self.held = None

    def _close(self) -> None:
        token = enter(self.scope)
        try:
            task = self._loop.create_task(self.held.aclose())
            with failsafe(_WHAT, self.scope.session):
                self.scope.session.reach(self.scope, start_of(self.scope.task))
                follow_task(self.scope, task)
        finally:
            self.held = None
            leave(token)


class _Hooks:
    """One thread's hooks for async generators, in front of those of its event loop."""

    def __init__(self, loop: AbstractEventLoop, begin: _Hook, finalise: _Hook) -> None:
        self._loop, self._begin, self._finalise = loop, begin, finalise
        # By the generator's id, since weak references to it are dead by the time that it is finalised.
        self._followed: weakref.WeakValueDictionary[int, _Followed] = weakref.WeakValueDictionary()

    def __call__(self, generator: Any) -> None:
        """Take note of a generator that is read for the first time."""
        followed = None
        try:
            followed = self._follow(generator) if _is_users(generator) else None
        except Exception as error:
            fault(error, _WHAT)
        if not (followed and followed.stays_open):  # or the loop would close it as it shuts down
            self._begin(generator)

    def finalise(self, generator: Any) -> None:
        """Close a generator that is being freed: in its own run, or else in none."""
        followed, scope = None, current()
        with failsafe(_WHAT):
            if _is_users(generator):
                followed, scope = self._followed.pop(id(generator), None), scope and _outside(scope)
        if followed is None or (followed.scope.session.ended and not followed.stays_open):
            token = enter(scope)
            try:
                self._finalise(generator)
            finally:
                leave(token)
        elif not followed.stays_open:
            followed.close_soon(generator)

    def _follow(self, generator: Any) -> _Followed | None:
        self._followed.pop(id(generator), None)
        scope = current()
        if scope is None or not waits_for(scope) or scope.session.format < 3:
            return None
        session, own = scope.session, scope.child(_LABEL)
        followed = self._followed[id(generator)] = _Followed(generator, own, self._loop)
        session.collector(Unfinished).started[own.task] = followed
        if session.will_reach(start_of(own.task)):
            followed.close_as_recorded(generator)
        elif session.offline:
            followed.stays_open = own.task in left_behind(session).cut
        return followed


def _is_users(generator: Any) -> bool:
    return generator.ag_frame is not None and origin(generator.ag_frame).role is Role.USER


def _outside(scope: Scope) -> Scope:
    """Return where a generator that is no part of the current request's run is to be closed."""
    return UNPLACED if waits_for(scope) and not scope.session.replaying else scope


def follow_generators() -> None:
    """Follow the generators of the calling thread's event loop, until that stops and drops its hooks."""
    begin, finalise = sys.get_asyncgen_hooks()
    if type(begin) is _Hooks or not (begin and finalise and "asyncio" in sys.modules):
        return
    if loop := sys.modules["asyncio"]._get_running_loop():
        hooks = _Hooks(loop, begin, finalise)
        sys.set_asyncgen_hooks(hooks, hooks.finalise)
