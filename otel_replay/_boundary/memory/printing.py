"""Hears what a tool prints when it was handed `print` as a callback.

A profile function is told that a built-in is called, but not with what. So `sys.stdout` is replaced from
that moment until `print` first writes, which it does through the object that it found there.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from otel_replay._boundary.scope import enter, leave
from otel_replay._boundary.session import Scope


class Printing:
    """Stands for `sys.stdout` in one call of `print`, whose text is written as if by the task `caller`."""

    def __init__(self, caller: Scope) -> None:
        self._stream, self._caller, self._thread = sys.stdout, caller, threading.get_ident()
        self._pieces: list[str] = []
        if self._stream is not None:
            sys.stdout = self

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stream.write(text)
        if sys.stdout is self:
            sys.stdout = self._stream
        self._pieces.append(text)
        token = enter(self._caller)
        try:
            return self._stream.write(text)
        finally:
            leave(token)

    def end(self) -> str:
        """Return what was printed, which is nothing if `print` was given another file."""
        if sys.stdout is self:
            sys.stdout = self._stream
        return "".join(self._pieces)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
