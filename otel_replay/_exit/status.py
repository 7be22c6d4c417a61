"""Finds out what ends this process. Python tells an exit handler neither the status nor the `SystemExit`.

From Python 3.12, `sys.monitoring` shows each exception that leaves a frame, and the answer is always
known. Without it, `inference` works the answer out, and in a few cases can't.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from types import CodeType

from otel_replay._boundary import Patcher, failsafe, untracked
from otel_replay._exit.inference import UNKNOWN, Inference, without_frames

_SPARE_TOOL_IDS = (4, 3)  # those that `sys.monitoring` sets aside for no debugger or profiler

_patch: Patcher | None = None
_inference: Inference | None = None
_uncaught_exit: SystemExit | None = None


def watch() -> None:
    """Start watching, unless that is being done."""
    global _patch, _inference, _uncaught_exit
    if _patch is None:
        _patch, _uncaught_exit = Patcher("exit status"), None
        with untracked(), failsafe("the exit status"):
            if not _monitor(_patch):
                _inference = Inference(_patch)


def unwatch() -> None:
    """Stop watching, and take off what `watch` put in place."""
    global _patch, _inference
    if _patch is not None:
        _patch.undo()
        _patch = _inference = None


def await_program() -> None:
    """Say that Python is still starting up, and that the program's first frame is about to come."""
    if _inference:
        _inference.await_program()


def look_at_program() -> None:
    """Note what the main thread is doing. Call it at each step of a run that lasts as long as the process."""
    if _inference:
        with failsafe("the exit status"):
            _inference.look()


def ending() -> BaseException | None:
    """In an exit handler, return the exception that ended the program: perhaps `unknown()`, or None."""
    if _uncaught_exit is not None:
        return _uncaught_exit
    traceback = getattr(sys, "last_traceback", None)
    if _ended_at_the_prompt():  # where an exception ends nothing
        return None
    if traceback and traceback.tb_frame.f_back is None:  # otherwise a test runner left it there
        return sys.last_value
    return _inference.ending() if _inference else None


def _ended_at_the_prompt() -> bool:
    """Tell whether Python's own prompt came last. IPython sets `sys.ps1` too, even for a debugger."""
    asked = sys.flags.interactive or sys.flags.inspect or os.environ.get("PYTHONINSPECT")
    return hasattr(sys, "ps1") and bool(asked or sys.argv[:1] in ([""], ["-"]))


def release() -> None:
    """Let go of the program once it has ended, or its finalisers would run only after modules are emptied."""
    global _uncaught_exit
    _uncaught_exit = None
    if _inference:
        _inference.release()


def unknown() -> SystemExit:
    """Return the stand-in for an exit whose status was not seen. It counts as a failure, to be safe."""
    return SystemExit(UNKNOWN)


def is_unknown(error: object) -> bool:
    """Whether `error` is that stand-in, or a copy of it from a tape."""
    return isinstance(error, SystemExit) and isinstance(error.code, str) and error.code == UNKNOWN


def number(error: SystemExit | None) -> int:
    """Return the status that the parent of a process sees when `error` ends it."""
    if error is None or error.code is None:
        return 0
    if not isinstance(error.code, int):
        return 1
    return error.code % 256 if os.name == "posix" else error.code


def _monitor(patch: Patcher) -> bool:
    """Have `sys.monitoring` report exceptions that leave a frame. Return False if it can't."""
    if sys.version_info >= (3, 12):
        monitoring, event = sys.monitoring, sys.monitoring.events.PY_UNWIND
        for tool in _SPARE_TOOL_IDS:
            if monitoring.get_tool(tool) is None:
                monitoring.use_tool_id(tool, "otel-replay")
                patch.on_undo(functools.partial(monitoring.free_tool_id, tool))
                monitoring.register_callback(tool, event, _on_unwind)
                patch.on_undo(functools.partial(monitoring.register_callback, tool, event, None))
                monitoring.set_events(tool, event)
                patch.on_undo(functools.partial(monitoring.set_events, tool, 0))
                return True
    return False


def _on_unwind(_code: CodeType, _offset: int, error: BaseException) -> None:
    global _uncaught_exit
    if not issubclass(type(error), SystemExit) or sys._getframe(1).f_back is not None:
        return
    main = threading.main_thread()
    # An exit handler's SystemExit changes no status.
    if isinstance(error, SystemExit) and threading.get_ident() == main.ident and main.is_alive():
        _uncaught_exit = without_frames(error)
