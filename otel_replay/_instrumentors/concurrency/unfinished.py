"""The tasks, threads and pool jobs of a span's or request's run that have not ended yet."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from otel_replay._boundary import Scope, Session, failsafe, untracked
from otel_replay.errors import DamagedTape
from otel_replay.tape import RunKind

NOTE = "left_behind"  # a `LeftBehind`, if the run outlasted its span or response

_WHAT = "the end of a task"


class LeftBehind(NamedTuple):
    """What became of the tasks that a run left behind."""

    ended: dict[str, str]  # the class of each one's exception, or ""
    cut: set[str]  # those that the run stopped waiting for


class Unfinished:
    """One run's unfinished work, by the name of its task. It keeps none of that work alive.

    `on_end` is called with a task's name and exception as that ends, or with neither when one goes idle.
    """

    __slots__ = ("failures", "held", "idle", "on_end", "started")

    def __init__(self) -> None:
        self.started: dict[str, Callable[[], object]] = {}  # each gives None once its work is gone
        self.idle: dict[str, Any] = {}  # the queue at which each of these waits for an item
        self.failures: dict[str, str] = {}  # on replay, the class of the exception that ended each
        self.held: list[object] = []  # on replay, failed tasks that asyncio is not to log within the run
        self.on_end: Callable[[str | None, BaseException | None], None] | None = None

    def busy(self) -> list[str]:
        """Return the names of those that may go on: not one that was dropped, or waits at an empty queue."""
        idle = self.idle.copy()
        return [
            name
            for name, work in self.started.copy().items()
            if work() is not None and not (name in idle and _is_empty(idle[name]))
        ]

    def end(self, scope: Scope, error: BaseException | None = None) -> None:
        """Say that a task has ended, or will never start."""
        with failsafe(_WHAT, scope.session):
            if scope.task not in self.started:
                return
            if error is not None and scope.session.replaying:
                self.failures[scope.task] = type(error).__qualname__
            self.started.pop(scope.task, None)
            self.idle.pop(scope.task, None)
            if self.on_end:
                self.on_end(scope.task, error)


def _is_empty(source: Any) -> bool:
    """Tell whether a queue is empty, without its lock and without a sync point."""
    return not (source.queue if hasattr(source, "queue") else source._queue)


def left_behind(session: Session) -> LeftBehind:
    """On replay, return what became of the work that the recorded run left behind."""
    if (stored := session.recall(NOTE)) is None:
        return LeftBehind({}, set())
    try:
        note = orjson.loads(stored)
        ended = {task: str(error) for task, error in note["ended"].items()}
        return LeftBehind(ended, set(map(str, note["cut"])))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedTape(f"Trace {session.trace_id} holds a list of tasks that cannot be read.") from error


def waits_for(scope: Scope) -> bool:
    """Tell whether a task's run waits for it. A replay skips a tool, and with it what that has started."""
    session = scope.session
    return not scope.root and (session.tape.kind if session.tape else session.kind) is RunKind.SPAN


def follow(scope: Scope, work: object) -> Unfinished | None:
    """Count `work`, whose task is `scope`, as unfinished, if its run waits for it."""
    if not waits_for(scope):
        return None
    unfinished = scope.session.state(Unfinished)
    unfinished.started[scope.task] = weakref.ref(work)
    return unfinished


def follow_task(scope: Scope, task: Any, may_fail: bool = True) -> None:
    """Do as `follow` does for an asyncio task, and see to its end. Its exception counts if it `may_fail`."""
    unfinished = follow(scope, task)
    if unfinished is None:
        return

    def done(task: Any) -> None:
        import asyncio

        # Asking for the exception would keep asyncio from logging one that nobody has retrieved.
        error = asyncio.CancelledError() if task.cancelled() else getattr(task, "_exception", None)
        if not may_fail:
            error = None
        if error and scope.session.replaying and scope.task in left_behind(scope.session).ended:
            unfinished.held.append(task)
        if unfinished.on_end:
            # The run may end with this task, but not before its other callbacks. The task is held until
            # then, so that its exception has the run's note when asyncio logs it.
            task.get_loop().call_soon(lambda _: unfinished.end(scope, error), task)
        else:
            unfinished.end(scope, error)

    with untracked():
        task.add_done_callback(done)


def wait_at(scope: Scope, source: Any) -> None:
    """Say that a task waits for an item of the queue `source`, or with None that it no longer does."""
    unfinished: Unfinished | None = scope.session.states.get(Unfinished)
    if unfinished is None or scope.task not in unfinished.started:
        return
    if source is None:
        unfinished.idle.pop(scope.task, None)
    else:
        unfinished.idle[scope.task] = source
        if unfinished.on_end:
            unfinished.on_end(None, None)
