"""The recording of a span or a request, which lasts until the work that it left behind has ended.

Some work never ends, and nothing tells it apart at the start. So a run stops waiting once that work has
made no step for a while, and in any case after a longest time. What is still going on then is cut off,
and belongs to the process from there on.
"""

from __future__ import annotations

import _thread
import contextlib
import threading
import time
from typing import NamedTuple

import orjson

from otel_replay import _codec as codec
from otel_replay._boundary import Call, OpenStep, Patcher, Scope, enter, failsafe, outcomes, untracked
from otel_replay._boundary.scope import UNPLACED
from otel_replay._data.tasks import parent_of
from otel_replay._deliver import routes
from otel_replay._exit import hooks
from otel_replay._instrumentors.concurrency.unfinished import NOTE, Unfinished
from otel_replay._record.session import Recording
from otel_replay._record.steps import RecordedStep
from otel_replay.errors import OtelReplayError

END = "/run/end#1"  # the sync point at which the run stopped waiting

_WHAT = "the work that a run left behind"
_WORK = ("model", "tool")
_MOST_NAMES = 1000
_POLL = 0.25  # seconds


class Limits(NamedTuple):
    """The seconds for which a run waits."""

    no_step: float  # while no step is made
    no_work: float  # while no model or tool is called
    longest: float  # in all


LIMITS = Limits(10, 60, 900)
LIMITS_AFTER_FAILURE = Limits(2, 10, 30)  # somebody may be waiting for this tape

_lock = threading.RLock()
_lingering: set[Lasting] = set()
_watching = False


class Lasting(Recording):
    """A recording that `finish` ends. It is `lingering` from then until it is closed."""

    lingering = False
    minds_spans = False  # a span that has no parent in the run has to be looked at

    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep:
        if self.lingering:
            with failsafe(_WHAT, self):
                self._note_activity([call.kind])
        return Recording.begin(self, call, scope, site, inner)

    def finish(self, error: BaseException | None, failed: bool) -> None:
        """Give the run its outcome, and close it now or once its work has ended. This never blocks."""
        unfinished: Unfinished | None = self.states.get(Unfinished)
        if unfinished is None or not (unfinished.started and unfinished.busy()):
            self._end(error, failed, unfinished is not None)
            return
        if failed or outcomes.is_failure(error):
            self.fail(error)
        self._error, self._unfinished = error, unfinished
        with untracked(), failsafe(_WHAT, self):
            self._error = None if error is None else _without_frames(error)
        self._ended_work: dict[str, str] = {}
        self._cut: list[str] = []
        self._had_a_job: set[str] = set()
        self._since = self._last_step = self._last_work = time.monotonic()
        self.lingering = self.minds_spans = True
        _watch(self)
        unfinished.on_end = self._work_ended
        self._work_ended(None, None)  # another thread may have ended the last of it meanwhile

    def lets_go(self, scope: Scope, surely: bool) -> bool:
        """Tell whether a task that starts a job of its own, such as a new trace, has now left this run.

        A task that was left behind may do that once as part of the run, unless it is `surely` a worker.
        """
        if not self.lingering or scope.root or scope.task not in self._unfinished.started:
            return False
        if not (surely or scope.task in self._had_a_job):
            self._had_a_job.add(scope.task)
            return False
        self._cut.append(scope.task)
        del self._unfinished.started[scope.task]
        enter(UNPLACED)
        self._work_ended(None, None)
        return True

    def makes_room(self, scope: Scope, has_own_way: bool) -> bool:
        """Tell whether a `record()` block that opens in `scope` is a run of its own, and no part of this.

        `has_own_way` says that it has a store of its own, or arguments with which to replay it.
        """
        return self.lets_go(scope, False)

    def stop_waiting(self) -> None:
        """Close a lingering run now."""
        with _lock:
            if self not in _lingering:
                return
            _lingering.remove(self)
        self._unfinished.on_end = None
        error, self._error = self._error, None
        with failsafe(_WHAT, self):
            if any(kind in _WORK for kind in self._awaited_steps()):
                self.mark_inexact("a task that the run left behind was cut off in a model or tool call")
            cut = [*self._cut, *self._unfinished.busy(), *self._unfinished.idle.copy()][:_MOST_NAMES]
            self.note(NOTE, orjson.dumps({"ended": self._ended_work.copy(), "cut": cut}))
        self._end(error, False, True)

    def check(self) -> None:
        """Stop waiting if nothing is left to wait for, or a limit has been reached."""
        self._note_activity(self._awaited_steps())
        now, limits = time.monotonic(), LIMITS_AFTER_FAILURE if self._failed else LIMITS
        waited = now - self._last_step, now - self._last_work, now - self._since
        if not self._unfinished.busy() or any(map(float.__gt__, waited, limits)):
            self.stop_waiting()

    def _end(self, error: BaseException | None, failed: bool, had_tasks: bool) -> None:
        """Close the run. One that called no model or tool leaves no tape."""
        if self.emitter.dormant:
            self.abandon()
            return
        if had_tasks:
            self.reach(self.root, END)
        self.close(error, failed)

    def _awaited_steps(self) -> list[str]:
        """Return the kind of each step that the program is waiting in."""
        steps = list(self._open.values())
        return [each.step.kind for each in steps if isinstance(each, RecordedStep) and each.waiting]

    def _note_activity(self, kinds: list[str]) -> None:
        if kinds:
            self._last_step = time.monotonic()
            if any(kind in _WORK for kind in kinds):
                self._last_work = self._last_step

    def _work_ended(self, task: str | None, error: BaseException | None) -> None:
        """Note how a task has ended. Its exception fails the run, unless its starter is there to catch it."""
        is_failure = isinstance(error, Exception)
        if task and len(self._ended_work) + len(self._cut) < _MOST_NAMES:
            if is_failure or error is None:
                self._ended_work[task] = type(error).__qualname__ if is_failure else ""
            else:  # whoever cancelled it may have no part in a replay
                self._cut.append(task)
        if task and is_failure and parent_of(task) not in self._unfinished.started:
            self.fail(error)
        if not self._unfinished.busy():
            self.stop_waiting()


def _without_frames(error: BaseException) -> BaseException:
    """Return a copy that a tape can't tell from `error`, whose frames may hold an abandoned generator."""
    with contextlib.suppress(OtelReplayError):
        copy = codec.loads(codec.dumps(error))
        if type(copy) is type(error) and outcomes.message(copy) == outcomes.message(error):
            error = copy
    return error


def _watch(run: Lasting) -> None:
    """Have a thread check the run's limits. That thread lasts only while some run lingers."""
    global _watching
    with _lock:
        _lingering.add(run)
        if not _watching:
            try:
                with untracked():
                    _thread.start_new_thread(_check_all, ())
                _watching = True
            except RuntimeError:  # Python is exiting, which ends the run too
                pass


def _check_all() -> None:
    global _watching
    enter(None)
    while True:
        time.sleep(_POLL)
        with _lock:
            if not (runs := list(_lingering)):
                _watching = False
                return
        for run in runs:
            with failsafe(_WHAT, run):
                run.check()


def stop_all(_ending: BaseException | None = None) -> None:
    """Close every lingering run, because the process or its export is about to end."""
    for run in list(_lingering):
        with failsafe(_WHAT, run):
            run.stop_waiting()


def _leave_to_parent() -> None:
    global _lock, _watching
    _lock, _watching = threading.RLock(), False
    while _lingering:
        _lingering.pop().abandon()


def install(patch: Patcher) -> None:
    """Close the lingering runs when the process exits, its provider shuts down, or `patch` is undone."""
    hooks.follow(patch, stop_all, _leave_to_parent)
    patch.listen(routes.before_provider_shutdown, stop_all)
    patch.on_undo(stop_all)
