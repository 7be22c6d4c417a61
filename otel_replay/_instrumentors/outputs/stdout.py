"""Follows what a command's own code prints. The streams stay the same objects, with their own buffering."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, fault
from otel_replay._instrumentors.outputs.printed import Printed
from otel_replay._settings import settings


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow standard output under `otel-replay run`, and in a replay."""
    if settings().under_command:
        _follow(patch)
    else:
        patch.for_replay(_follow)


def _follow(patch: Patcher) -> None:
    """Give the process's own text stream and its buffer a `write` that also tells the run."""
    stream = sys.__stdout__
    if stream is None:
        return
    real_write, real_flush, real_write_bytes = stream.write, stream.flush, stream.buffer.write
    is_finalizing, get_frame = sys.is_finalizing, sys._getframe  # Python may have emptied our modules

    def write(*args: Any, **kwargs: Any) -> int:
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
        if caller and caller.f_code not in passing_on and not is_finalizing():
            _tell(args[0], caller, _decoded)
        return count

    patch.set(stream, "write", write)
    patch.set(stream, "flush", flush)
    patch.set(stream.buffer, "write", write_bytes)


def _decoded(data: Any) -> str:
    return bytes(data).decode(errors="backslashreplace")


def _tell(written: Any, writer: FrameType | None, as_text: Callable[[Any], str]) -> None:
    """Add what the frame `writer` wrote to its run's output, unless it is in a tool, which a replay skips."""
    scope = current()
    if scope is None or scope.root or not scope.session.compares_stdout():
        return
    try:
        scope.session.collector(Printed).add(as_text(written), writer)
    except Exception as error:
        fault(error, "standard output", scope.session)
