"""Tells what a program prints through rich from the live display that rich draws again beneath it.

That display is a spinner, a progress bar or the like, and its content depends on the real clock.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, current

_ERASES = re.compile(r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")  # what takes the last display off the screen

_drawn = threading.local()  # `display` is the console and the line breaks of the thread's next write


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `rich.live_render`."""
    patch.wrap(module.LiveRender, "__rich_console__", _render, outside_runs=False)


def _render(wrapped: Original, _display: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    segments: list[Any] = wrapped.also(list, wrapped.function(*args, **kwargs))
    if (scope := current()) and scope.session.format > 2:
        _drawn.display = args[0], sum(segment.text.count("\n") for segment in segments)
    return iter(segments)


def without_display(text: str, writer: FrameType | None) -> str:
    """Return what the frame `writer` has written, less a live display that came with it."""
    console, breaks = vars(_drawn).pop("display", (None, 0))
    if console is None or writer is None or writer.f_globals.get("__name__") != "rich.console":
        return text
    if writer.f_locals.get("self") is not console:
        return text
    above = text.split("\n")[: -1 - breaks]
    return _ERASES.sub("", "".join(f"{line}\n" for line in above))
