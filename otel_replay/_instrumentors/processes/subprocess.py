"""Child processes: `subprocess`, asyncio's, `os.system` and `os.popen`. A replay starts none."""

from __future__ import annotations

import os
import subprocess
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, begin, current
from otel_replay._instrumentors.processes import popen
from otel_replay._instrumentors.processes.child import Child, children, note_redirection


def _whole(original: Any, *args: Any, **options: Any) -> Any:
    """`run` and `call` are one step, though they use a Popen inside."""
    if current() is None or not (args or "args" in options):
        return original(*args, **options)
    command = args[0] if args else options["args"]

    def run() -> Any:
        done = original(*args, **options)
        return (
            done
            if type(done) is int
            else {name: vars(done)[name] for name in ("returncode", "stdout", "stderr")}
        )

    step = begin(Child(command).call(original.__name__, input=options.get("input")))
    result = step.pull(run, last=True)
    if not step.live:
        note_redirection(options)
    return result if type(result) is int else subprocess.CompletedProcess(command, **result)


class _System(Replacement):
    def __call__(self, command: Any) -> Any:
        return Child(command).do("system", partial(self.__wrapped__, command))


class _ByProcessId(Replacement):
    """On replay a child's recorded id may be any other process's."""

    def __call__(self, pid: Any, *args: Any) -> Any:
        action = partial(self.__wrapped__, pid, *args)
        child = children.get(abs(pid)) if type(pid) is int else None
        return child.do(self.__name__, action, signal=int(args[0]) if args else None) if child else action()


def install(module: ModuleType, patch: Patcher) -> None:
    if module is not subprocess:
        from otel_replay._instrumentors.processes import async_process

        async_process.install(patch)
        return
    patch.intercept(subprocess.run, _whole)
    patch.intercept(subprocess.call, _whole)
    popen.install(patch)
    by_id = [
        _ByProcessId(getattr(os, name), "os") for name in ("kill", "killpg", "getpgid") if hasattr(os, name)
    ]
    patch.rebind(_System(os.system, "os"), *by_id)
