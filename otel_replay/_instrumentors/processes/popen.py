"""`Popen`: the start, each pipe, each write and the end of a process are steps of their own.

Pipes are recorded below their buffers, so any way of reading one replays, with the real file types.
"""

from __future__ import annotations

import inspect
import io
import subprocess
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from otel_replay._boundary import RAW, Patcher, begin, current, untracked
from otel_replay._instrumentors.common.uncaptured import refuse
from otel_replay._instrumentors.processes.child import Child, Feed, children, note_redirection

_OPTIONS = list(inspect.signature(subprocess.Popen).parameters)
_CHUNK = 65536


class _Pipe(io.RawIOBase):
    def __init__(self, child: Child, label: str, real: Any) -> None:
        self.child, self.label, self.real = child, label, real
        self.feed = Feed(child, label)
        self.left = b""
        self.ended = False
        self.name = getattr(real, "name", label)
        self.mode = "wb" if label == "stdin" else "rb"

    def readable(self) -> bool:
        return self.label != "stdin"

    def writable(self) -> bool:
        return self.label == "stdin"

    def fileno(self) -> int:
        if self.real is None:
            refuse(f"reads or writes on the file descriptor of {self.child.name!r}'s {self.label}")
        return int(self.real.fileno())

    def readinto(self, buffer: Any) -> Any:
        if current() is None and self.real is not None and not self.left:
            return self.real.readinto(buffer)
        while not (self.left or self.ended):
            try:
                with self.feed as step:
                    # Redaction may empty a chunk, or make it longer than was asked for.
                    self.left = step.pull(self.child.real(partial(self._chunk, len(buffer))), RAW)
            except StopIteration:
                self.ended = True
            except BlockingIOError:
                return None
        size = min(len(buffer), len(self.left))
        buffer[:size], self.left = self.left[:size], self.left[size:]
        return size

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_CHUNK) or b"", b""))

    def _chunk(self, size: int) -> bytes:
        chunk: bytes | None = self.real.read(size)
        if not chunk:
            raise BlockingIOError if chunk is None else StopIteration
        return chunk

    def write(self, data: Any) -> Any:
        if self.real is None and current() is None:
            return len(data)

        def unwritten() -> int | None:
            written = self.real.write(data)
            return None if written is None else len(data) - int(written)

        # The rest, not the count: on replay the data may hold a placeholder of another length.
        rest = self.child.do("stdin", unwritten, input=bytes(data))
        return None if rest is None else len(data) - rest

    def close(self) -> None:
        self.feed.close()
        super().close()
        if self.real is not None:
            self.real.close()


def _is_text(options: dict[str, Any]) -> bool:
    return any(options.get(name) for name in ("text", "universal_newlines", "encoding", "errors"))


def _reopened(child: Child, label: str, stream: Any, options: dict[str, Any]) -> Any:
    """The stack of buffers that Popen builds, on top of our pipe."""
    while hasattr(stream, "detach"):
        stream = stream.detach()
    stream = _Pipe(child, label, stream)
    size = options.get("bufsize")
    if size != 0:
        buffered = io.BufferedWriter if label == "stdin" else io.BufferedReader
        stream = buffered(stream, size if size and size > 1 else io.DEFAULT_BUFFER_SIZE)
    if _is_text(options):
        encoding = options.get("encoding") or ("utf-8" if sys.flags.utf8_mode else "locale")
        eager = label == "stdin"
        stream = io.TextIOWrapper(stream, encoding, options.get("errors"), None, eager and size == 1, eager)
    return stream


def _start(wrapped: Any, process: Any, args: Any, kwargs: Any) -> None:
    options = dict(zip(_OPTIONS, args, strict=False)) | kwargs
    if "args" not in options or _for_asyncio():
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    child = Child(options["args"])

    def start() -> Any:
        wrapped(*args, **kwargs)
        return process.pid

    step = begin(child.call("start"))
    pid = step.pull(start, last=True)
    if not step.live:
        child.recorded = True
        note_redirection(options)
        vars(process).update(args=options["args"], pid=pid, returncode=None, _sigint_wait_secs=0)
        vars(process).update({name: options.get(name) for name in ("encoding", "errors")})
        process.text_mode = _is_text(options)
    process._replay_child = children[pid] = child
    process._replay_polls = Feed(child, "poll")
    for label in ("stdin", "stdout", "stderr"):
        piped = options.get(label) == subprocess.PIPE
        setattr(process, label, _reopened(child, label, vars(process).get(label), options) if piped else None)


def _for_asyncio() -> bool:
    """An event loop's own Popen is polled at moments of its choosing. Its process is recorded higher up."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("wrapt"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("asyncio.")


def _is_ours(process: Any) -> bool:
    child = vars(process).get("_replay_child")
    return child is not None and (child.recorded or current() is not None)


def _poll(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(process) or process.returncode is not None:
        return wrapped(*args, **kwargs) if process._child_created else process.returncode
    with process._replay_polls as step:
        return _ended(process, step.pull(process._replay_child.real(wrapped)))


def _wait(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(process):
        return wrapped(*args, **kwargs)
    if process.returncode is not None:
        return process.returncode
    return _ended(process, process._replay_child.do("wait", partial(wrapped, *args, **kwargs)))


def _ended(process: Any, returncode: int | None) -> int | None:
    if returncode is not None:
        process.returncode = returncode
        process._replay_polls.close()
    return returncode


def _communicate(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(process):
        return wrapped(*args, **kwargs)

    def communicate() -> dict[str, Any]:
        stdout, stderr = wrapped(*args, **kwargs)
        return {"returncode": process.returncode, "stdout": stdout, "stderr": stderr}

    try:
        result = process._replay_child.do(
            "communicate", communicate, input=args[0] if args else kwargs.get("input")
        )
    except subprocess.TimeoutExpired:
        if process._replay_child.recorded:
            _close(process.stdin)
        raise
    _close(process.stdin, process.stdout, process.stderr)
    _ended(process, result["returncode"])
    return result["stdout"], result["stderr"]


def _close(*streams: Any) -> None:
    with untracked():
        for stream in filter(None, streams):
            with suppress(BrokenPipeError):
                stream.close()


def _send_signal(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if not _is_ours(process):
        return wrapped(*args, **kwargs)

    def send() -> int | None:
        wrapped(*args, **kwargs)
        return process.returncode  # type: ignore[no-any-return]

    if process.returncode is None:
        _ended(
            process, process._replay_child.do("signal", send, signal=int(args[0] if args else kwargs["sig"]))
        )


def install(patch: Patcher) -> None:
    for name, wrapper in [
        ("__init__", _start),
        ("poll", _poll),
        ("wait", _wait),
        ("communicate", _communicate),
        ("send_signal", _send_signal),
    ]:
        patch.wrap(subprocess.Popen, name, wrapper)
