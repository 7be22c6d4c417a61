"""`signal.alarm` and `setitimer` as timeouts. Each has one value, which says where the alarm went off.

A replay does not set an alarm that never went off, or whose exception is a step's recorded result. One
that went off in a step, a sleep or a timed wait does so there at once. Any other is left to the real clock.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import signal
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, Scope, current, fail_open, failsafe, reader, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.rebinding import builtin
from otel_replay._boundary.values import optional
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.points import SyncPoint, interruptions
from otel_replay.tape import Output

# An alarm's value is one of these, and the name of the wait that it interrupted, if any.
_NEVER, _ENDED_A_STEP, _IN_A_STEP, _IN_A_WAIT, _ELSEWHERE = "never", "result", "step", "wait", "elsewhere"
_WHERE, _LEFT = optional("signal", "alarm"), optional("signal", "left")
_WAITS = tuple(f".{label}" for label in (Label.SLEEP, Label.PAUSE, Label.TIMEOUT, Label.FAILED))
_WAITING = ("otel_replay.", "threading", "queue", "selectors")  # the modules in which a wait is spent
_WHAT = "an alarm"


class _Alarm:
    """One setting of the timer. Until that is over, it stands in for the program's `handler`."""

    def __init__(self, scope: Scope, setter: Origin, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self._scope, self._setter, self._session = scope, setter, scope.session
        self._point = SyncPoint(scope, scope.name(Label.ALARM.made_by(setter.package)))
        where, self._wait = self._value(_ELSEWHERE) if self._session.replaying else (_ELSEWHERE, "")
        self._is_over = False
        self.needs_clock = not self._session.offline or where == _ELSEWHERE
        if where == _IN_A_STEP and not self.needs_clock:
            with untracked():
                _thread.start_new_thread(self._ring_in_turn, ())
        elif self._wait and not self.needs_clock:
            interruptions[self._session, self._wait] = lambda: signal.raise_signal(signal.SIGALRM)
        self._session.state(_Unfinished).alarm = self

    def __call__(self, number: int, frame: FrameType | None) -> Any:
        # Whatever is raised in this very frame counts as the program's own, so the work is done below it.
        return self._go_off(number, frame)

    def _go_off(self, number: int, frame: FrameType | None) -> Any:
        """Take the alarm's position, call the program's handler, and record where that was."""
        where, wait = "", ""
        with failsafe(_WHAT, self._session):
            _step_aside()
            if not self._is_over:
                self._is_over, now, wait = True, current(), _interrupted_wait(frame)
                in_step = now is None or now.root != self._scope.root
                where = _IN_A_STEP if in_step else _IN_A_WAIT if wait else _ELSEWHERE
                self._point.reach()
        try:
            return self.handler(number, frame)
        except BaseException:
            where = _ENDED_A_STEP if where == _IN_A_STEP else where
            raise
        finally:
            if where and not self._session.replaying:
                with failsafe(_WHAT, self._session):
                    self._value(where, wait)
                    if where == _ENDED_A_STEP:
                        self._point.withdraw()

    def cancel(self) -> None:
        """Say that the alarm will not go off in its run, unless it has."""
        if self._is_over:
            return
        self._is_over = True
        interruptions.pop((self._session, self._wait), None)
        if not self._session.replaying:
            self._value(_NEVER)
        elif self._point.came():
            self._session.mark_inexact("an alarm that went off in the recording did not go off in time")
            self._point.reach()

    def _ring_in_turn(self) -> None:
        """Go off at the recorded position, at which the main thread waits for its step's result."""
        with untracked():
            self._point.reach()
            if not self._is_over:
                _thread.interrupt_main(signal.SIGALRM)

    def _value(self, where: str, wait: str = "") -> list[str]:
        value = [where, wait]
        return self._session.value(self._scope, _WHERE, self._setter, value, lambda *_: value)


class _Unfinished:
    """Settles a run's last alarm as the run ends. It has no outputs."""

    alarm: _Alarm | None = None

    def outputs(self) -> Iterable[Output]:
        if self.alarm:
            self.alarm.cancel()
        return ()


def _interrupted_wait(frame: FrameType | None) -> str:
    """The name of the wait that `frame` is in, whose wrapper holds it as `point`, or else ""."""
    while frame and frame.f_globals.get("__name__", "").startswith(_WAITING):
        point = frame.f_locals.get("point")
        if isinstance(point, SyncPoint) and point.name.rpartition("#")[0].endswith(_WAITS):
            point.signalled = True
            return point.name
        frame = frame.f_back
    return ""


def _step_aside() -> _Alarm | None:
    """Put the program's own handler back, and return the alarm that stood in for it."""
    alarm = _signal.getsignal(signal.SIGALRM)
    if not isinstance(alarm, _Alarm):
        return None
    _signal.signal(signal.SIGALRM, alarm.handler)
    return alarm


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _SetTimer(Replacement):
    """Takes the place of `alarm` or `setitimer`."""

    def __call__(self, /, *args: Any) -> Any:
        return fail_open(_set_timer, self.__wrapped__, None, args, {})


def _set_timer(wrapped: Any, _instance: None, args: Any, _kwargs: Any) -> Any:
    left = wrapped(*args)
    which, seconds, *interval = args if wrapped.__name__ == "setitimer" else (signal.ITIMER_REAL, *args)
    if which != signal.ITIMER_REAL or not _in_main_thread():
        return left
    if previous := _step_aside():
        previous.cancel()
    scope, setter = current(), reader()
    if scope is None or setter is None or not setter.records_reads or scope.session.format < 2:
        return left
    handler = _signal.getsignal(signal.SIGALRM)
    if seconds and not any(interval) and _is_the_programs(handler):
        alarm = _Alarm(scope, setter, handler)
        _signal.signal(signal.SIGALRM, alarm)
        if not alarm.needs_clock:
            wrapped.function(*(which, 0)[-len(args) :])  # `alarm` takes the seconds alone
    plain = list(left) if isinstance(left, tuple) else left
    return type(left)(scope.session.value(scope, _LEFT, setter, plain, lambda *_: plain))


def _is_the_programs(handler: Any) -> bool:
    """False for none, and for an event loop's, which hears of the signal by another way."""
    return callable(handler) and not str(getattr(handler, "__module__", "")).startswith(("asyncio", "uvloop"))


def _signal_handler(wrapped: Any, _instance: None, args: Any, kwargs: Any) -> Any:
    """`signal` and `getsignal` show the program its own handler. An alarm goes on to a new one."""
    found = wrapped(*args, **kwargs)
    if not isinstance(found, _Alarm):
        return found
    shown, now = found.handler, _signal.getsignal(signal.SIGALRM)
    if now is not found and callable(now):
        found.handler = now
        _signal.signal(signal.SIGALRM, found)
    elif now is not found:
        found.cancel()
    return shown


def install(patch: Patcher) -> None:
    """Patch `signal`, where the system has alarms."""
    if hasattr(signal, "setitimer"):
        patch.rebind(*(_SetTimer(builtin(_signal, name), "signal") for name in ("alarm", "setitimer")))
        for name in ("signal", "getsignal"):
            patch.wrap(signal, name, _signal_handler)
        patch.on_undo(lambda: _in_main_thread() and _step_aside())
