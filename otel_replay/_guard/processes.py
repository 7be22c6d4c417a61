"""The seams of the ways to start a process or to signal one."""

from __future__ import annotations

import os
import sys
from typing import Any

from otel_replay._data.modes import Effect
from otel_replay._guard.attempts import Attempt, Seam, Table, always

START = always(Effect.PROCESSES, "start a process")
_HAND_OVER = always(Effect.PROCESSES, "hand a job to another process")  # which may be older than the run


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
