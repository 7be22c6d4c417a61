"""Work that a run hands to another thread."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from otel_replay._boundary import Scope, enter, failsafe, leave, scope_in, starter
from otel_replay._boundary.callsite import origin
from otel_replay._data.tasks import Label, end_of, is_users_task, start_of
from otel_replay._instrumentors.concurrency.points import SyncPoint
from otel_replay._instrumentors.concurrency.unfinished import Unfinished, follow

T = TypeVar("T")


def is_a_task_of_its_own(scope: Scope) -> bool:
    """Tell whether the caller is an `asyncio.to_thread` that the user's code made a task of.

    No frame of that code is on the stack then, so only the task's name says whose the job is.
    """
    if scope.session.format == 1 or not is_users_task(scope.task):
        return False
    frame = sys._getframe(1)
    while (found := origin(frame)).relays_starts and frame.f_back:
        frame = frame.f_back
        if found.name == "asyncio.threads:to_thread":
            return not frame.f_code.co_flags & inspect.CO_COROUTINE  # nothing awaits it
    return False


class Job:
    """A function that another thread is to run as a task of `parent`'s run.

    It gets the run's background scope instead if it `serves_process`, or if housekeeping starts it.
    `start` is None unless its start and end have places in the run's order. A job that `has_future`
    is retired by that future's last callback, and any other as it ends.

    The calling code decides its label and whether it has those places, unless `package` gives the one
    and `ordered` the other.
    """

    def __init__(
        self,
        parent: Scope,
        serves_process: bool = False,
        has_future: bool = False,
        package: str | None = None,
        ordered: bool = True,
    ) -> None:
        if serves_process:
            package = None
        elif package is None and (owner := starter()):
            package, ordered = owner.package, owner.records_waits
        self._session, self._has_future = parent.session, has_future
        # A job often runs in a copy of the starter's context, which may hold an ancestor's scope.
        self.holders = {parent, scope_in(None) or parent}
        self._starter = threading.get_ident()
        self.scope = (
            parent.session.background if package is None else parent.child(Label.JOB.made_by(package))
        )
        self.start: SyncPoint | None = None
        self._end: SyncPoint | None = None
        self._unfinished: Unfinished | None = None
        self._begun = False
        if self.scope and package is not None and ordered:
            self._unfinished = follow(self.scope, self)
            self._end = SyncPoint(self.scope, end_of(self.scope.task))
            self.start = SyncPoint(self.scope, start_of(self.scope.task))

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function` as this job, on the thread that is to run it."""
        token, raised, self._begun = enter(self.scope), None, True
        try:
            with failsafe("the start of a job", self._session):
                self._begin()
            return function(*args, **kwargs)
        except Exception as error:
            raised = error
            raise
        finally:
            with failsafe("the end of a job", self._session):
                self._finish(raised)
            del raised  # its traceback holds this frame
            leave(token)

    def give_up(self) -> None:
        """Say that the run need not wait for this job, unless it has begun."""
        if self._unfinished and self.scope and not self._begun:
            self._unfinished.end(self.scope)

    def retire(self) -> None:
        """Tell a replay that nothing more will come of this job."""
        if self.start:
            self._session.rest(self.start.scope, ended=True)

    def _begin(self) -> None:
        if self.start:
            if (thread := threading.get_ident()) != self._starter:
                for holder in self.holders:
                    holder.jobs[thread] = self.start.scope
            self.start.reach()

    def _finish(self, error: Exception | None) -> None:
        if self._end:
            for holder in self.holders:
                if holder.jobs.get(thread := threading.get_ident()) is self.scope:
                    del holder.jobs[thread]
            self._end.reach()
        if not self._has_future:
            self.retire()
        if self._unfinished and self.scope:
            self._unfinished.end(self.scope, error)
