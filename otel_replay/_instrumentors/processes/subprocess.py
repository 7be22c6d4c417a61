"""Child processes: `subprocess`, asyncio's, `os.system` and `os.popen`. A replay starts none."""

from __future__ import annotations

import os
import subprocess
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Original,
    Patcher,
    Replacement,
    begin,
    current,
    fail_open,
    note_gap,
    replaying,
)
from otel_replay._instrumentors.processes import popen
from otel_replay._instrumentors.processes.child import Child, children, report_redirection, signal_number


def _whole_command(original: Original, /, *args: Any, **options: Any) -> Any:
    """Make one step of `run` or `call`, though they use a `Popen` inside."""
    if current() is None or not (args or "args" in options):
        return original(*args, **options)
    command = args[0] if args else options["args"]
    real = None

    def run() -> Any:
        nonlocal real
        real = original(*args, **options)
        if isinstance(real, subprocess.CompletedProcess):
            return {"returncode": real.returncode, "stdout": real.stdout, "stderr": real.stderr}
        return real

    child = Child(command, popen.options_of(args, options))
    step = begin(child.call(original.__name__, input=options.get("input")))
    result = step.pull(run, last=True)
    if step.live:
        return real
    report_redirection(options)
    return subprocess.CompletedProcess(command, **result) if type(result) is dict else result


class _System(Replacement):
    """Takes the place of `os.system`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(_system, self.__wrapped__, None, args, kwargs)


def _system(wrapped: Original, _instance: None, args: Any, kwargs: Any) -> Any:
    command = args[0] if args else kwargs.get("command")
    return Child(command, {}).perform("system", partial(wrapped, *args, **kwargs))


class _ByProcessId(Replacement):
    """Takes the place of `os.kill` or one of its kin. On replay a child's id may be any other process's."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(_by_process_id, self.__wrapped__, None, args, kwargs)


def _by_process_id(wrapped: Original, _instance: None, args: Any, kwargs: Any) -> Any:
    pid = args[0] if args else kwargs.get("pid")
    child = children.get(abs(pid)) if type(pid) is int else None
    if child is None:
        if args[1:] and args[1] and pid != os.getpid() and not replaying():  # a replay's guard refuses it
            note_gap(f"no step covers the signal to process {pid}")
        return wrapped(*args, **kwargs)
    signal = signal_number(args[1]) if len(args) > 1 else None
    return child.perform(wrapped.__name__, partial(wrapped, *args, **kwargs), signal=signal)


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `module`, which is subprocess or asyncio.subprocess."""
    if module is not subprocess:
        from otel_replay._instrumentors.processes import async_process

        async_process.install(patch)
        return
    patch.intercept(subprocess.run, _whole_command)
    patch.intercept(subprocess.call, _whole_command)
    if subprocess.Popen.__module__ != "gevent.subprocess":  # gevent's is left to the guard
        popen.install(patch)
    by_id = [
        _ByProcessId(getattr(os, name), "os") for name in ("kill", "killpg", "getpgid") if hasattr(os, name)
    ]
    patch.rebind(_System(os.system, "os"), *by_id)
