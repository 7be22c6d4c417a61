"""asyncio's subprocesses, with the same steps as `Popen`."""

from __future__ import annotations

import asyncio
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterable
from functools import partial
from typing import Any

from otel_replay._boundary import RAW, Patcher, aperform, begin
from otel_replay._instrumentors.processes.child import Child, Feed, children, note_redirection

_LIMIT = 2**16


class _Reader(asyncio.StreamReader):
    """A reader that, whenever it runs dry, takes the next chunk from the real one or from the tape."""

    _buffer: bytearray

    def __init__(self, child: Child, label: str, real: Any, limit: int) -> None:
        super().__init__(limit)
        self._child, self._real, self._feed = child, real, Feed(child, label)

    async def _wait_for_data(self, _caller: str) -> None:
        chunk = b""
        try:
            while not chunk:  # redaction may have emptied one
                with self._feed as step:
                    chunk = await step.apull(self._child.real(self._chunk), RAW)
        except StopAsyncIteration:
            self.feed_eof()
        else:
            self.feed_data(chunk)

    async def _chunk(self) -> bytes:
        chunk: bytes = await self._real.read(_LIMIT)
        if not chunk:
            raise StopAsyncIteration
        return chunk

    def set_exception(self, exc: Any) -> None:
        super().set_exception(exc)
        if self._real:  # which is the one that a pending read waits on
            self._real.set_exception(exc)

    def finish(self, rest: bytes) -> bytes:
        """All that the program has not read, once `communicate` has emptied the real reader."""
        unread = bytes(self._buffer) + rest
        self._buffer.clear()
        self._feed.close()
        self.feed_eof()
        return unread


class _Writer(asyncio.StreamWriter):
    def __init__(self, child: Child, real: Any) -> None:
        self._child, self._real, self._closing = child, real, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __repr__(self) -> str:
        return f"<StreamWriter to {self._child.name}>"

    def __del__(self, *_: Any) -> None:
        pass

    def write(self, data: Any) -> None:
        self._child.do("stdin", lambda: self._real.write(data), input=bytes(data))

    def writelines(self, data: Iterable[Any]) -> None:
        self.write(b"".join(data))

    async def drain(self) -> None:
        await aperform(self._child.call("drain"), self._child.real(lambda: self._real.drain()))

    def can_write_eof(self) -> bool:
        return True

    def close(self) -> None:
        self._closing = True
        if self._real:
            self._real.close()

    write_eof = close

    def is_closing(self) -> bool:
        return self._closing

    async def wait_closed(self) -> None:
        await aperform(self._child.call("close"), self._child.real(lambda: self._real.wait_closed()))


class _Process(Process):
    stdout: _Reader | None
    stderr: _Reader | None

    def __init__(self, child: Child, real: Any, pid: int, options: dict[str, Any]) -> None:
        self._child, self._real, self.pid = child, real, pid
        self._returncode: int | None = None
        self._polls = Feed(child, "poll")
        self._transport = real._transport if real else _NoTransport()
        self.stdin = _Writer(child, real and real.stdin) if options.get("stdin") == PIPE else None
        for label in ("stdout", "stderr"):
            reader = partial(
                _Reader, child, label, real and getattr(real, label), options.get("limit", _LIMIT)
            )
            setattr(self, label, reader() if options.get(label) == PIPE else None)

    def __repr__(self) -> str:
        return f"<Process {self.pid}>"

    def _ended(self, returncode: int | None) -> Any:
        self._returncode = returncode
        if returncode is not None:
            self._polls.close()
        return returncode

    @property
    def returncode(self) -> int | None:
        if self._returncode is None:
            with self._polls as step:
                self._ended(step.pull(self._child.real(lambda: self._real.returncode)))
        return self._returncode

    async def wait(self) -> Any:
        if self._returncode is None:
            self._ended(await aperform(self._child.call("wait"), self._child.real(lambda: self._real.wait())))
        return self._returncode

    async def communicate(self, input: Any = None) -> Any:
        async def communicate() -> dict[str, Any]:
            stdout, stderr = await self._real.communicate(input)
            return {"returncode": self._real.returncode, "stdout": stdout, "stderr": stderr}

        result = await aperform(self._child.call("communicate", input=input), self._child.real(communicate))
        self._ended(result["returncode"])
        return (
            self.stdout and self.stdout.finish(result["stdout"]),
            self.stderr and self.stderr.finish(result["stderr"]),
        )

    def send_signal(self, signal: int) -> None:
        self._child.do("signal", lambda: self._real.send_signal(signal), signal=int(signal))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self._child.do("kill", lambda: self._real.kill())


class _NoTransport:
    """Programs close a process's private transport to silence a warning at exit."""

    def close(self) -> None:
        pass


async def _create(shell: bool, original: Any, *args: Any, **kwargs: Any) -> Process:
    options = (
        dict(zip(("cmd", "stdin", "stdout", "stderr", "limit"), args if shell else (), strict=False)) | kwargs
    )
    child, real = Child(options.get("cmd", args or [options.get("program")])), None

    async def start() -> int:
        nonlocal real
        real = await original(*args, **kwargs)
        return int(real.pid)

    pid = await begin(child.call("start")).apull(start, last=True)
    if real is None:
        child.recorded = True
        note_redirection(options)
    children[pid] = child
    return _Process(child, real, pid, options)


def install(patch: Patcher) -> None:
    patch.intercept(asyncio.subprocess.create_subprocess_exec, partial(_create, False))
    patch.intercept(asyncio.subprocess.create_subprocess_shell, partial(_create, True))
