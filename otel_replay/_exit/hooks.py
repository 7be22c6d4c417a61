"""How this process ends: by returning, an exception, `sys.exit`, `os._exit` or SIGTERM."""

from __future__ import annotations

import atexit
import functools
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from otel_replay._boundary import Patcher, untracked

Callback = Callable[[BaseException | None], None]

_callbacks: list[Callback] = []
_savers: list[Callable[[bool], None]] = []
_patch = Patcher("exit")
_watching = False
_handler: Callable[[int, FrameType | None], None] | None = None
_before_ours: Any = None
_exit: SystemExit | None = None
over = False  # the savers have run for the last time


def at_process_end(callback: Callback) -> None:
    """Call `callback` once, with the exception that ends the process: SystemExit, another, or None."""
    if callback not in _callbacks:
        _callbacks.append(callback)
    watch()


def before_death(save: Callable[[bool], None]) -> None:
    """Call `save(certain)` after those callbacks, and on a SIGTERM, which the program may survive."""
    _savers.append(save)


def forget(callback: Callback) -> None:
    """Take back a callback. With the last one, the patches come off."""
    global _patch, _watching
    if callback in _callbacks:
        _callbacks.remove(callback)
    if not _callbacks:
        _release_sigterm()
        _patch.undo()
        _patch = Patcher("exit")
        _watching = False


def exiting() -> bool:
    """Whether the program's own code has ended, and exit handlers are running."""
    return not threading.main_thread().is_alive()


def error() -> BaseException | None:
    """While `exiting`, what ended the program."""
    traceback = getattr(sys, "last_traceback", None)
    # Test runners and the interactive prompt leave exceptions there too, which ended nothing.
    if traceback and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        return _exit or sys.last_value
    return _exit


def watch() -> None:
    global _watching
    if not _watching:
        _watching = True
        _watch_exit_status()
        _watch_os_exit()


def _finish(ending: BaseException | None) -> None:
    global over
    while _callbacks:
        _safely(_callbacks.pop(), ending)
    over = True
    for save in _savers:
        _safely(save, True)


def _safely(action: Callable[[Any], None], argument: object) -> None:
    with untracked():
        try:
            action(argument)
        except Exception:
            logging.getLogger("otel_replay").warning("Could not save what was recorded.", exc_info=True)


def _watch_exit_status() -> None:
    """Python tells no hook of its exit status. But it reads it from `code`, with no frame on the stack."""
    members = gc.get_referents(SystemExit.__dict__)[0]
    code, real_exit = members["code"], sys.exit

    def read(raised: SystemExit) -> Any:
        global _exit
        if sys._getframe().f_back is None and threading.current_thread() is threading.main_thread():
            _exit = raised
        return code.__get__(raised)

    def replace(descriptor: object) -> None:
        previous = members["code"]  # alive until the cache has let go of it
        members["code"] = descriptor
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        del previous

    replace(property(read, code.__set__, code.__delete__, code.__doc__))
    _patch.on_undo(lambda: replace(code))

    @functools.wraps(real_exit)
    def exit(status: Any = None, /) -> NoReturn:
        try:
            real_exit(status)
        except SystemExit:
            raise

    if sys.version_info < (3, 12):  # it makes the exception object only if some handler sees it
        _patch.set(sys, "exit", exit)


def _watch_os_exit() -> None:
    """multiprocessing's children end this way, past every exit handler."""
    real_exit = os._exit

    @functools.wraps(real_exit)
    def _exit(status: int) -> NoReturn:
        try:
            if not sys._getframe(1).f_globals.get("__name__", "").startswith("otel_replay."):
                _finish(SystemExit(status) if status else None)
        finally:
            real_exit(status)

    _patch.set(os, "_exit", _exit)


def watch_sigterm() -> None:
    """Only where spans can wait in memory: a handler delays the signal while C code holds the main thread."""
    global _handler, _before_ours
    if _handler or threading.current_thread() is not threading.main_thread():
        return
    previous = signal.getsignal(signal.SIGTERM)
    if previous is None or previous == signal.SIG_IGN:  # None is a handler written in C
        return

    def handler(number: int, frame: FrameType | None) -> None:
        # A later handler that calls the one before it does not expect the default action.
        fatal = not callable(previous) and signal.getsignal(number) is handler
        for save in _savers:
            _safely(save, fatal)
        if callable(previous):
            previous(number, frame)
        elif fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    _handler, _before_ours = handler, previous
    signal.signal(signal.SIGTERM, handler)


def _release_sigterm() -> None:
    global _handler
    if _handler and threading.current_thread() is threading.main_thread():
        if signal.getsignal(signal.SIGTERM) is _handler:
            signal.signal(signal.SIGTERM, _before_ours)
        _handler = None


def after_fork(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


after_fork(_release_sigterm)
atexit.register(lambda: _finish(error()))
