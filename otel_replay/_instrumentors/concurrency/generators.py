"""The user's generators that an ASGI request leaves half read, as when its client hangs up.

Python closes such a generator whenever it frees it, which may be in the middle of another request. Here that
closing is a task of the run that began the generator, and starts at a sync point. A replay closes it there.
A plain generator is followed if a framework reads it through an async one.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Callable
from contextvars import copy_context
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from otel_replay._boundary import (
    Abort,
    Call,
    OpenStep,
    Role,
    Scope,
    Session,
    current,
    enter,
    failsafe,
    fault,
    leave,
    untracked,
)
from otel_replay._boundary.callsite import origin
from otel_replay._boundary.scope import UNPLACED
from otel_replay._data.tasks import start_of
from otel_replay._instrumentors.concurrency.unfinished import Unfinished, follow_task, left_behind, waits_for

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_WHAT = "an abandoned generator"
_LABEL = ".generator"
# The async generators that read a plain one on other threads, and how to get that from their variables.
_READERS: dict[str, Callable[[Any], Any]] = {
    "starlette.concurrency:iterate_in_threadpool": lambda names: names.get("iterator"),
    "quart.utils:run_sync_iterable.<locals>._gen_wrapper": lambda names: names.get("iterable"),
    "litestar.utils.sync:AsyncIteratorWrapper._async_generator": lambda names: names["self"].iterator,
}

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
                # It may trip over the generators that it reads, which Python closes at the same time.
                follow_task(self.scope, task, may_fail=False)
        finally:
            self.held = None
            leave(token)


class _Plain:
    """A plain generator. No hook tells of its end, so this holds it until nothing else does."""

    def __init__(self, generator: Any, scope: Scope, loop: AbstractEventLoop) -> None:
        self._held, self._scope, self._loop = [generator], scope, loop
        self._is_due = False
        session, point = scope.session, start_of(scope.task)
        self.stays_open = session.offline and scope.task in left_behind(session).cut
        if session.will_reach(point) and session.expect(scope, point):
            self._is_due = True
            session.arrange(point, loop, self._release)

    def __call__(self) -> object:
        """Tell `Unfinished` whether it is yet to be closed, and see to that if it has been abandoned."""
        held = self._held[:]
        if not (held and held[0].gi_frame):
            return None
        # Both lists and the argument refer to it.
        if not (self._is_due or self.stays_open or self._loop.is_closed()) and sys.getrefcount(held[0]) <= 3:
            self._is_due = True
            with untracked():
                self._loop.call_soon_threadsafe(self._close)
        return self

    def discard(self) -> None:
        """Close it now, in the caller's scope."""
        with contextlib.suppress(Exception, Abort):
            self._held.pop().close()

    def _release(self, in_order: bool) -> None:
        self._is_due = in_order
        if in_order:
            self._close()

    def _close(self) -> None:
        scope = self._scope
        token = enter(scope)
        try:
            with failsafe(_WHAT, scope.session):
                scope.session.reach(scope, start_of(scope.task))
            if scope.session.replaying:
                with contextlib.suppress(Exception, Abort):  # as Python's finaliser passes on neither
                    self._held[0].close()
            self._held.clear()
        finally:
            leave(token)
        if unfinished := scope.session.states.get(Unfinished):
            unfinished.end(scope)


class _Discarded(Session):
    """Where a replay frees the generators that its recording never closed. They can do nothing here."""

    replaying = offline = True

    def __init__(self, replay: Session) -> None:
        super().__init__()
        self._replay, self.trace_id, self.folder = replay, replay.trace_id, replay.folder
        self.background = Scope(self)

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        raise GeneratorExit  # which ends a generator that is being closed, without a word

    def guard(self, scope: Scope) -> Any:
        return self._replay.guard(scope)


def discard_generators(replay: Session) -> None:
    """Free what a replay has left of generators, or their `finally` would run for real later."""
    started = replay.state(Unfinished).started
    token = enter(_Discarded(replay).background)
    try:
        for work in list(started.values()):
            if isinstance(work, _Plain):
                work.discard()
        gc.collect()
    finally:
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
            found = origin(generator.ag_frame)
            if found.role is Role.USER:
                followed = self._follow(generator)
            elif found.name in _READERS:
                self._follow_plain(_READERS[found.name](generator.ag_frame.f_locals))
        except Exception as error:
            fault(error, _WHAT)
        if not (followed and followed.stays_open):  # or the loop would close it as it shuts down
            self._begin(generator)

    def finalise(self, generator: Any) -> None:
        """Close a generator that is being freed: in its own run, or else in none."""
        scope = current()
        with failsafe(_WHAT):
            if _is_users(generator):
                followed, scope = self._followed.pop(id(generator), None), scope and _outside(scope)
                if followed and followed.stays_open:
                    return
                if followed and not followed.scope.session.ended:
                    followed.close_soon(generator)
                    return
        token = enter(scope)
        try:
            self._finalise(generator)
        finally:
            leave(token)

    def _follow(self, generator: Any) -> _Followed | None:
        self._followed.pop(id(generator), None)
        scope = current()
        if scope is None or not _follows(scope):
            return None
        session, own = scope.session, scope.child(_LABEL)
        followed = self._followed[id(generator)] = _Followed(generator, own, self._loop)
        session.state(Unfinished).started[own.task] = followed
        if session.will_reach(start_of(own.task)):
            followed.close_as_recorded(generator)
        elif session.offline:
            followed.stays_open = own.task in left_behind(session).cut
        return followed

    def _follow_plain(self, generator: Any) -> None:
        frame = generator.gi_frame if type(generator) is GeneratorType else None
        scope = current()
        if frame and scope and _follows(scope) and origin(frame).role is Role.USER:
            own = scope.child(_LABEL)
            scope.session.state(Unfinished).started[own.task] = _Plain(generator, own, self._loop)


def _follows(scope: Scope) -> bool:
    return waits_for(scope) and scope.session.format > 2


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
