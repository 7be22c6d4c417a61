"""The seams of the ways to start a process or to signal one."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from otel_replay._boundary import Patcher, Role, current, fault
from otel_replay._boundary.callsite import origin
from otel_replay._data.modes import Effect
from otel_replay._guard.attempts import Attempt, Seam, Table, always

START = always(Effect.PROCESSES, "start a process")
_HAND_OVER = always(Effect.PROCESSES, "hand a job to another process")  # which may be older than the run
_WRITE = always(Effect.PROCESSES, "write to a process that is older than instrument()")
# These pass on what their caller sends. A pool sends for itself, and is judged as it takes a job.
_CHANNELS = (
    *("multiprocessing.queues:", "multiprocessing.connection:", "multiprocessing.managers:", "otel_replay."),
)


def _run(program: Any = None, arguments: Any = None, /, *_: Any, **__: Any) -> Attempt:
    """Describe the start of a program. Only its name is shown, since its arguments may hold a secret."""
    if isinstance(arguments, list | tuple) and arguments:
        program = program or arguments[0]
        if len(arguments) > 2 and arguments[1] == "-c" and str(program).endswith("sh"):
            program = arguments[2]
    command = program or arguments
    words = os.fsdecode(command).split() if isinstance(command, str | bytes | os.PathLike) else []
    return Attempt(Effect.PROCESSES, f"run {next((word for word in words if '=' not in word), '')!r}")


def _execute_child(_popen: Any, arguments: Any, program: Any, /, *_: Any, **__: Any) -> Attempt:
    return _run(program, arguments)


def _use_pool(pool: Any) -> Attempt | None:
    """Describe the check with which a pool begins each way to take a job."""
    return None if isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool) else _HAND_OVER()


def _send(*_: Any, **__: Any) -> Attempt | None:
    """Describe a message on a queue or pipe of `multiprocessing`, which a lone process sends to itself."""
    process = sys.modules["multiprocessing.process"]
    if not (process._children or process.parent_process()):
        return None
    frame = sys._getframe(1)
    while (sender := origin(frame)).name.startswith(_CHANNELS) and frame.f_back:
        frame = frame.f_back
    if sender.package == "logging":  # a log handler finds the network down
        return Attempt(Effect.NETWORK, "send a log record to another process")
    return _HAND_OVER() if sender.role in (Role.USER, Role.LIBRARY) else None


def _communicate(process: Any, input: Any = None, *_: Any, **__: Any) -> Attempt | None:
    return _WRITE() if input and _is_older(process) else None


def _is_older(process: Any) -> bool:
    """Tell whether a `Popen` has a pipe to its child whose writes are no steps."""
    return "_replay_state" not in vars(process) and getattr(process, "stdin", None) is not None


def _may_have_children() -> bool:
    """Return False if this process has no child, which spares a search of the memory. It reaps none."""
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def watch_older(patch: Patcher, watcher: Callable[[Seam, Any, Any], None]) -> None:
    """Tell `watcher` of each write to a child that `subprocess` started before it was patched."""
    popen = getattr(sys.modules.get("subprocess"), "Popen", None)
    if not isinstance(popen, type) or not _may_have_children():
        return

    def write(original: Callable[..., Any], /, *args: Any) -> Any:
        if patch.on and not is_finalizing() and current() is not None:
            try:
                watcher(_WRITE, (), {})
            except Exception as error:
                fault(error, "a write to a child process")
        return original(*args)

    is_finalizing = sys.is_finalizing
    for found in gc.get_referrers(popen, *popen.__subclasses__()):
        if issubclass(type(found), popen) and _is_older(found) and found.returncode is None:
            with suppress(AttributeError, TypeError):  # the program has put something else there
                patch.set(found.stdin, "write", partial(write, found.stdin.write))


def _kill(process: int, signal: int) -> Attempt | None:
    if not signal or process == os.getpid():
        return None
    return Attempt(Effect.PROCESSES, f"send signal {int(signal)} to process {process}")


# Calls that raise no audit event. Windows' event loop starts its processes with `Popen`, which does.
SEAMS: Table = {
    "multiprocessing.process": {"BaseProcess: start": START},
    "concurrent.futures.process": {"ProcessPoolExecutor: submit": _HAND_OVER},
    "joblib.externals.loky.process_executor": {"ProcessPoolExecutor: submit": _HAND_OVER},
    "multiprocessing.pool": {"Pool: _check_running": _use_pool},
    "multiprocessing.queues": {"Queue: put": _send, "JoinableQueue: put": _send},
    "multiprocessing.connection": {"_ConnectionBase: send send_bytes": _send},
    "subprocess": {"Popen: communicate": _communicate},
    "uvloop": {"Loop: subprocess_exec subprocess_shell": START},
}
if hasattr(os, "openpty"):
    SEAMS["os"] = {"openpty": always(Effect.PROCESSES, "open a pseudo-terminal")}

EVENTS: dict[str, Seam] = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.startfile"), _run),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn"), START),
    **dict.fromkeys(("os.kill", "os.killpg"), _kill),
}

# The calls behind `EVENTS`, for a recording. A fork, which `os.spawnv` and `pty` make too, has its own hook.
AUDITED: Table = {"subprocess": {"Popen: _execute_child": _execute_child}}
BUILT_IN: dict[str, Seam] = {
    **dict.fromkeys(("execv", "execve", "posix_spawn", "posix_spawnp", "startfile"), _run),
    **dict.fromkeys(("spawnv", "spawnve"), START),  # which are built in only on Windows
}
