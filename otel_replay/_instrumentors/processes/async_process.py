"""asyncio's subprocesses, with the same steps as `Popen`."""

from __future__ import annotations

import asyncio
import signal
from asyncio.subprocess import PIPE, Process, create_subprocess_exec, create_subprocess_shell
from functools import partial
from typing import Any

from otel_replay._boundary import Original, Patcher, afail_open, begin, fail_open, require, require_parameters
from otel_replay._instrumentors.processes.async_pipes import LIMIT, Reader, Writer
from otel_replay._instrumentors.processes.child import (
    Child,
    Feed,
    report_redirection,
    signal_number,
)

_SHELL_OPTIONS = ("cmd", "stdin", "stdout", "stderr", "limit")


class _Process(Process):
    """Stands in front of the `real` process. One from the tape has none."""

    def __init__(self, child: Child, real: Any, pid: int, options: dict[str, Any]) -> None:
        self._child, self._real, self.pid = child, real, pid
        self._returncode: int | None = None
        self._polls = Feed(child, "poll")
        self._transport = real._transport if real else _NoTransport()
        self.stdin = Writer(child, real and real.stdin) if options.get("stdin") == PIPE else None
        self._readers = self.stdout, self.stderr = [
            Reader(child, label, real and getattr(real, label), options.get("limit", LIMIT))
            if options.get(label) == PIPE
            else None
            for label in ("stdout", "stderr")
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)

    def __repr__(self) -> str:
        return f"<Process {self.pid}>"

    @property
    def returncode(self) -> Any:
        return fail_open(_poll, partial(getattr, self._real, "returncode"), self, (), {})

    async def wait(self) -> Any:
        return await afail_open(_wait, self._real and self._real.wait, self, (), {})

    async def communicate(self, input: Any = None) -> Any:
        outputs = list(
            await afail_open(_communicate, self._real and self._real.communicate, self, (input,), {})
        )
        for at, reader in enumerate(self._readers):
            if reader:  # it may hold what it took from the real reader, and the program has not read
                outputs[at] = bytes(reader._buffer) + outputs[at]
                reader._buffer.clear()
                reader.feed_eof()
        return tuple(outputs)

    def send_signal(self, signal: int) -> None:
        fail_open(_send_signal, self._real and self._real.send_signal, self, (signal,), {})

    def terminate(self) -> None:
        fail_open(_send_signal, self._real and self._real.send_signal, self, (signal.SIGTERM,), {})

    def kill(self) -> None:
        fail_open(_kill, self._real and self._real.kill, self, (), {})


class _NoTransport:
    """Stands for a process's private transport, which programs close to silence a warning at exit."""

    def close(self) -> None:
        pass


def _set_returncode(process: _Process, returncode: int | None) -> None:
    process._returncode = returncode
    if returncode is not None:
        process._polls.close()


def _poll(wrapped: Original, process: _Process, _args: Any, _kwargs: Any) -> int | None:
    if process._returncode is None:
        with process._polls as step:
            _set_returncode(process, step.pull(process._child.if_real(wrapped)))
    return process._returncode


async def _wait(wrapped: Original, process: _Process, _args: Any, _kwargs: Any) -> int | None:
    if process._returncode is None:
        _set_returncode(process, await process._child.aperform("wait", wrapped))
    return process._returncode


async def _communicate(wrapped: Original, process: _Process, args: Any, _kwargs: Any) -> tuple[Any, Any]:
    async def communicate() -> dict[str, Any]:
        stdout, stderr = await wrapped(*args)
        return {"returncode": process._real.returncode, "stdout": stdout, "stderr": stderr}

    result = await process._child.aperform("communicate", communicate, input=args[0])
    _set_returncode(process, result["returncode"])
    for reader in filter(None, process._readers):
        reader._feed.close()
    return result["stdout"], result["stderr"]


def _send_signal(wrapped: Original, process: _Process, args: Any, _kwargs: Any) -> None:
    process._child.perform("signal", partial(wrapped, *args), signal=signal_number(args[0]))


def _kill(wrapped: Original, process: _Process, _args: Any, _kwargs: Any) -> None:
    process._child.perform("kill", wrapped)


async def _create(shell: bool, original: Original, /, *args: Any, **kwargs: Any) -> Process:
    """Start a process as a step. With `shell`, the arguments are those of `create_subprocess_shell`."""
    options = dict(zip(_SHELL_OPTIONS, args if shell else (), strict=False)) | kwargs
    child, real = Child(options.get("cmd", args or [options.get("program")]), options), None

    async def start() -> int:
        nonlocal real
        real = await original(*args, **kwargs)
        return int(real.pid)

    pid = await begin(child.call("start")).apull(start, last=True)
    if real is None:
        child.from_tape = True
        report_redirection(options)
    child.started(pid)
    return _Process(child, real, pid, options)


def install(patch: Patcher) -> None:
    """Patch the two functions with which asyncio starts a process."""
    require(asyncio.StreamReader, "_wait_for_data", "_buffer")
    require(Process, "_transport")
    require_parameters(create_subprocess_shell, *_SHELL_OPTIONS)
    patch.intercept(create_subprocess_exec, partial(_create, False))
    patch.intercept(create_subprocess_shell, partial(_create, True))
