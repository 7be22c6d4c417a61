"""Whether a command's standard streams are a terminal, and its size. A replay is told what the recording was.

A program lays out what it prints by these, and may choose by them how it asks and how it runs commands.
"""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, current, failsafe
from otel_replay._settings import settings
from otel_replay.tape import Input

_KIND = "terminal"
_STREAMS = ("stdin", "stdout", "stderr")  # by descriptor
_SIZE = re.compile(rb"(\d{1,5})x(\d{1,5})")


class _Kept:
    """The names of the answers that a run has on its tape. It keeps the first answer to each question."""

    def __init__(self) -> None:
        self.names: set[str] = set()


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow the questions under `otel-replay run`, and in a replay."""
    if settings().under_command:
        _follow(patch)
    else:
        patch.for_replay(_follow)


def _follow(patch: Patcher) -> None:
    for descriptor, name in enumerate(_STREAMS):
        if (stream := getattr(sys, f"__{name}__")) is not None:
            patch.set(stream, "isatty", partial(_stream_is_terminal, descriptor, stream.isatty))
    patch.set(os, "isatty", _IsTerminal(os.isatty, "os"))
    patch.set(os, "get_terminal_size", _Size(os.get_terminal_size, "os"))


def _stream_is_terminal(descriptor: int, isatty: Callable[[], bool]) -> bool:
    return _is_terminal(descriptor, isatty(), sys._getframe().f_back)


class _IsTerminal(Replacement):
    """`os.isatty`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        actual = self.__wrapped__(*args, **kwargs)
        return _is_terminal(args[0], actual, sys._getframe().f_back)


def _is_terminal(descriptor: int, actual: bool, asker: FrameType | None) -> bool:
    return _answer("is a terminal", descriptor, b"yes" if actual else b"no", asker) == b"yes"


class _Size(Replacement):
    """`os.get_terminal_size`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        descriptor, asker = args[0] if args else 1, sys._getframe().f_back
        try:
            actual = self.__wrapped__(*args, **kwargs)
        except OSError:
            if size := _SIZE.fullmatch(_answer("size", descriptor, b"none", asker)):
                return os.terminal_size((int(size[1]), int(size[2])))
            raise
        if size := _SIZE.fullmatch(_answer("size", descriptor, b"%dx%d" % actual, asker)):
            return os.terminal_size((int(size[1]), int(size[2])))
        raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))


def _answer(question: str, descriptor: int, actual: bytes, asker: FrameType | None) -> bytes:
    """Return what the code in the frame `asker` is told in place of `actual`."""
    with failsafe("the terminal"):
        scope = current()
        if scope is None or scope.live or descriptor not in (0, 1, 2) or not scope.session.compares_stdout():
            return actual
        if asker and str(asker.f_globals.get("__name__")).startswith("otel_replay."):
            return actual
        session, name = scope.session, f"{_STREAMS[descriptor]} {question}"
        actual = next((found.content for found in session.inputs(_KIND, name)), actual)
        if name not in (kept := session.state(_Kept).names):
            kept.add(name)
            session.keep_input(scope, Input(_KIND, name, actual))
    return actual
