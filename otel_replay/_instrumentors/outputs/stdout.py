"""Follows what a command's own code prints. The streams stay the same objects, with their own buffering."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import (
    Patcher,
    Replacement,
    Scope,
    Session,
    current,
    enter,
    fault,
    leave,
    note_gap,
    outcomes,
)
from otel_replay._exit import hooks
from otel_replay._instrumentors.files.calls import on_opened
from otel_replay._instrumentors.files.opening import raw_of
from otel_replay._instrumentors.outputs import live
from otel_replay._instrumentors.outputs.printed import Printed
from otel_replay._settings import settings

_DESCRIPTOR = 1
_NAMES = (_DESCRIPTOR, "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_CURE = "Change its buffering or encoding with sys.stdout.reconfigure() instead."


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow standard output under `otel-replay run`, and in a replay."""
    if settings().under_command:
        _follow(patch)
    else:
        patch.for_replay(_follow)


def _follow(patch: Patcher) -> None:
    """Follow the process's own stream, and writes to its descriptor."""
    if sys.__stdout__ is not None:
        _follow_stream(sys.__stdout__, patch)
    patch.set(os, "write", _Write(os.write, "os"))
    patch.later("rich.live_render", live.install)
    patch.listen(on_opened, _follow_reopened)
    patch.listen(outcomes.before_outputs, _catch_up)


def _follow_stream(stream: Any, patch: Patcher) -> None:
    """Give a text stream and its buffer a `write` that also tells the run."""
    buffer = stream.buffer
    real_write, real_flush, real_write_bytes = stream.write, stream.flush, buffer.write
    is_finalizing, get_frame = sys.is_finalizing, sys._getframe  # Python may have emptied our modules

    def write(*args: Any, **kwargs: Any) -> Any:
        count = real_write(*args, **kwargs)
        if not is_finalizing():
            _tell(args[0], get_frame().f_back, str)
        return count

    def flush() -> None:
        real_flush()

    # The text stream hands what it has to its buffer during these two, and that has been told already.
    passing_on = (write.__code__, flush.__code__)

    def write_bytes(*args: Any, **kwargs: Any) -> Any:
        count = real_write_bytes(*args, **kwargs)
        caller = get_frame().f_back
        if (caller is None or caller.f_code not in passing_on) and not is_finalizing():
            _tell(args[0], caller, _decoded)
        return count

    patch.set(buffer, "write", write_bytes)
    patch.set(stream, "write", write)
    patch.set(stream, "flush", flush)


def _follow_reopened(file: Any) -> None:
    """Follow a file that the program has opened, if it leads to standard output.

    Only the `FileIO` beneath its buffer is touched, so the file is still flushed and closed once dropped.
    """
    raw = raw_of(file)
    if raw.name not in _NAMES or raw is file:
        return
    is_finalizing, real_write = sys.is_finalizing, raw.write

    def write(data: Any) -> Any:
        count = real_write(data)
        if count and not is_finalizing():
            _tell(bytes(data)[:count], sys._getframe().f_back, _decoded)
        return count

    raw.write = write


class _Write(Replacement):
    """`os.write`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        count = self.__wrapped__(*args, **kwargs)
        if args[0] == _DESCRIPTOR:
            _tell(args[1], sys._getframe().f_back, lambda data: _decoded(bytes(data)[:count]))
        return count


def _catch_up(session: Session) -> None:
    """Look at a stream that the program has put in the place of `sys.stdout`, as its run ends."""
    stream = sys.stdout
    if not session.compares_stdout() or not isinstance(stream, io.TextIOWrapper) or "write" in vars(stream):
        return
    token = enter(Scope(session))
    with suppress(OSError, ValueError):  # it has been closed, or is no file's
        if any("write" in getattr(layer, "__dict__", ()) for layer in (stream.buffer, raw_of(stream))):
            if hooks.is_exiting():  # Python is about to do the same
                stream.flush()
        elif stream.fileno() == _DESCRIPTOR:
            note_gap("standard output could not be followed, since sys.stdout was opened anew", _CURE)
    leave(token)


def _decoded(data: Any) -> str:
    return bytes(data).decode(errors="backslashreplace")


def _tell(written: Any, writer: FrameType | None, as_text: Callable[[Any], str]) -> None:
    """Add what the frame `writer` wrote to its run's output, unless it is in a tool, which a replay skips."""
    scope = current()
    if scope is None or scope.root or not scope.session.compares_stdout():
        return
    try:
        scope.session.state(Printed).add(as_text(written), writer)
    except Exception as error:
        fault(error, "standard output", scope.session)
