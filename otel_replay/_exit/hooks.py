"""Calls back when this process ends or forks. Its hooks are in place only while there is a callback.

No signal is handled: a Python handler would keep SIGTERM waiting for as long as C code runs.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from otel_replay._boundary import Patcher, Replacement, failsafe, untracked
from otel_replay._exit import status

EndCallback = Callable[[BaseException | None], None]

_at_end: list[EndCallback] = []
_before_exit: list[Callable[[], None]] = []
_after_fork: list[Callable[[], None]] = []
_patch: Patcher | None = None
_fork_hook_registered = False  # Python can't unregister it, so there is only ever one
_finished = False


def at_process_end(callback: EndCallback) -> None:
    """Call `callback` once, with the exception that ends the process or None. The latest is called first."""
    _add(_at_end, callback)
    status.watch()


def before_exit(callback: Callable[[], None]) -> None:
    """Call `callback` as the process ends, after those of `at_process_end`."""
    _add(_before_exit, callback)


def after_fork(callback: Callable[[], None]) -> None:
    """Call `callback` in each forked child, after those that were given earlier."""
    _add(_after_fork, callback)


def follow(patch: Patcher, at_end: EndCallback, in_child: Callable[[], None]) -> None:
    """Do as `at_process_end` and `after_fork` do with these two, until `patch` is undone."""
    at_process_end(at_end)
    patch.on_undo(lambda: forget(at_end))
    after_fork(in_child)
    patch.on_undo(lambda: forget(in_child))


def forget(callback: Callable[..., None]) -> None:
    """Take back a callback of any kind. With the last one, the hooks come off."""
    global _patch
    for callbacks in _at_end, _before_exit, _after_fork:
        if callback in callbacks:
            callbacks.remove(callback)
    if not _at_end:
        status.unwatch()
    if _patch and not (_at_end or _before_exit or _after_fork):
        _patch.undo()
        _patch = None


def is_exiting() -> bool:
    """Whether the program's own code has ended, and exit handlers are running."""
    return not threading.main_thread().is_alive()


def has_finished() -> bool:
    """Whether it is too late to count on the callbacks, so that what is to be sent must be sent now."""
    return _finished


def exit_now(code: int) -> NoReturn:
    """End the process at once, without the callbacks."""
    _at_end.clear()
    _before_exit.clear()
    os._exit(code)


def _add(callbacks: list[Any], callback: Callable[..., None]) -> None:
    global _patch, _fork_hook_registered, _finished
    if callback not in callbacks:
        callbacks.append(callback)
    if _patch is None:
        _patch = Patcher("exit")
        _finished = is_exiting()  # Python does not call an exit handler that another one registers
        atexit.register(_at_exit)
        _patch.on_undo(lambda: atexit.unregister(_at_exit))
        _patch.set(os, "_exit", _OsExit(os._exit, "os"))
    if not _fork_hook_registered and hasattr(os, "register_at_fork"):
        _fork_hook_registered = True
        os.register_at_fork(after_in_child=_in_forked_child)


class _OsExit(Replacement):
    """`os._exit`, by which the children of `multiprocessing` end, past every exit handler."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        try:
            if len(given) == 1 and isinstance(given[0], int):
                with untracked(), failsafe("the end of the process"):
                    _finish(SystemExit(given[0]) if given[0] else None)
        finally:
            self.__wrapped__(*args, **kwargs)


def _at_exit() -> None:
    with untracked():
        ending: BaseException | None = status.unknown()
        with failsafe("the exit status"):
            ending = status.ending()
        with failsafe("the end of the process"):
            _finish(ending)
            status.release()


def _finish(ending: BaseException | None) -> None:
    global _finished
    while _at_end:
        with failsafe("the end of the process's run"):
            _at_end.pop()(ending)
    _finished = True
    for callback in list(_before_exit):
        with failsafe("the last spans"):
            callback()


def _in_forked_child() -> None:
    for callback in list(_after_fork):
        with failsafe("a forked process"):
            callback()
