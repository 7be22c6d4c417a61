"""`select` and selectors that watch nothing, and so are sleeps. On replay they take no time."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher, Replacement, current, failsafe, require
from otel_replay._boundary.rebinding import builtin
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.points import called_by_user, users_point
from otel_replay._instrumentors.concurrency.thread_waits import is_duration

_WHAT = "a sleep"
_SELECTORS = ("SelectSelector", "PollSelector", "EpollSelector", "DevpollSelector", "KqueueSelector")

# Each is given `select.select` and its arguments. It may return a function to call in its place.
other_selects: list[Callable[[Callable[..., Any], tuple[Any, ...]], Callable[[], Any] | None]] = []


def _pause(sleep: Callable[[float], Any], seconds: float) -> Any:
    """Return `sleep(seconds)`, and give its end a position."""
    point = None
    with failsafe(_WHAT):
        if (scope := current()) and is_duration(seconds):
            point = users_point(scope, Label.PAUSE)
    result = sleep(0 if point and point.taped else seconds)
    if point:
        with failsafe(_WHAT):
            point.reach()
    return result


class _Select(Replacement):
    """Takes the place of `select.select`."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # by then Python may have emptied this module

    def __call__(self, /, *args: Any) -> Any:
        is_sleep = False
        if len(args) == 4 and not self._is_finalizing():
            with failsafe(_WHAT):
                watches = any(type(each) not in (list, tuple) or each for each in args[:3])
                is_sleep = not watches and called_by_user()
        if is_sleep:
            return _pause(functools.partial(self.__wrapped__, *args[:3]), args[3])
        instead = None
        if not self._is_finalizing() and current() is not None:
            with failsafe("a wait for input"):
                instead = next(filter(None, (other(self.__wrapped__, args) for other in other_selects)), None)
        return instead() if instead else self.__wrapped__(*args)


def _pausing(original: Callable[..., Any]) -> Callable[..., Any]:
    """A selector's `select`. An event loop calls that at each turn, so this is no `wrap`."""

    @functools.wraps(original)
    def select(self: Any, timeout: Any = None) -> Any:
        is_sleep = False
        if not self._fd_to_key:
            with failsafe(_WHAT):
                is_sleep = called_by_user()
        return _pause(functools.partial(original, self), timeout) if is_sleep else original(self, timeout)

    return select


def _install_selectors(selectors: Any, patch: Patcher) -> None:
    for name in filter(vars(selectors).__contains__, _SELECTORS):
        cls = getattr(selectors, name)
        require(cls, "_fd_to_key")
        select = _pausing(cls.select)
        select.__qualname__ = f"{cls.__qualname__}.select"  # where pickle is to look for it
        patch.set(cls, "select", select)


def install(select: Any, patch: Patcher) -> None:
    """Patch `select`, and `selectors` once that is imported."""
    patch.rebind(_Select(builtin(select, "select"), "select"))
    patch.later("selectors", _install_selectors)
