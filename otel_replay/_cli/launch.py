"""Starts the user's program with our start-up file in it, and stands in for it until it ends."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from otel_replay._cli import verdicts
from otel_replay._data.text import inert
from otel_replay.errors import UsageError

_BOOT = os.path.join(os.path.dirname(__file__), "boot")
_PLAN_VARIABLE = "OTEL_REPLAY_BOOT"
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def say(text: str) -> None:
    """Write a line to the process's real stderr, after what the program has printed so far."""
    with suppress(OSError, ValueError, AttributeError):  # closed, or None
        sys.stdout.flush()
    with suppress(OSError):
        os.write(2, f"otel-replay: {inert(text)}\n".encode())


def announce(trace_id: str) -> None:
    """Say that a run was recorded, and how to replay it."""
    say(f"recorded. To run it again from the tape: otel-replay replay {trace_id}")


def environment(plan: dict[str, Any], hash_seed: str) -> dict[str, str]:
    """The environment in which Python hands `plan` to `child.start`."""
    path = os.pathsep.join(filter(None, [_BOOT, os.environ.get("PYTHONPATH")]))
    seed = {"PYTHONHASHSEED": hash_seed} if is_seed(hash_seed) else {}
    return {**os.environ, **seed, "PYTHONPATH": path, _PLAN_VARIABLE: json.dumps(plan)}


def is_seed(text: str) -> bool:
    """Whether `text` is a value of PYTHONHASHSEED that fixes the seed."""
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**32


def become(command: Sequence[str], env: dict[str, str]) -> NoReturn:
    """Replace this process with the program, which so keeps its id, its signals and its exit status."""
    if os.name != "posix":
        end_as(supervise(command, env))
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores them, and that would be inherited
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise _cannot_start(command, error) from None


def supervise(command: Sequence[str], env: dict[str, str]) -> int:
    """Run the program, passing signals on to it. Return its status, negative if a signal ended it.

    A replay's verdict that had to assume an exit status is checked against the real one.
    """
    import subprocess

    def pass_on(number: int, _frame: object) -> None:
        # The terminal has already sent its signals to the program.
        if not (signal.Signals(number).name in _FROM_KEYBOARD and _in_foreground()):
            process.send_signal(number)

    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        raise _cannot_start(command, error) from None
    for name in _PASSED_ON:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), pass_on)
    status = process.wait()
    if folder := json.loads(env[_PLAN_VARIABLE]).get("folder"):
        verdicts.check_assumed_status(Path(folder), process.pid, status)
    return status


def end_as(status: int) -> NoReturn:
    """End as the program did, so that a shell's loop stops on Ctrl-C."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _cannot_start(command: Sequence[str], error: OSError) -> UsageError:
    return UsageError(f"Cannot start {command[0]!r}: {error.strerror}.")
