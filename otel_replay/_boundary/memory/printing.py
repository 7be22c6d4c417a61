"""Hears what a tool prints when it was handed `print` as a callback.

A profile function is told that a built-in is called, but not with what. So `sys.stdout` is replaced from
that moment until `print` first writes, which it does through the object that it found there.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from typing import Any

from otel_replay._boundary.faults import failsafe
from otel_replay._boundary.scope import enter, leave
from otel_replay._boundary.session import Scope

# Older Pythons' `print` does not own the stream that it finds, which in another thread may be one of these.
_recent: deque[Printing] = deque(maxlen=1000)


class Printing:
    """Stands for `sys.stdout` in one call of `print`, whose text is written as if by the task `caller`."""

    def __init__(self, caller: Scope) -> None:
        self._stream, self._caller, self._thread = sys.stdout, caller, threading.get_ident()
        self._pieces: list[str] = []
        self._needed = True  # in `sys.stdout`
        if self._stream is not None:
            _recent.append(self)
            sys.stdout = self

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stream.write(text)
        with failsafe("what a tool printed"):
            self._withdraw()
        self._pieces.append(text)
        token = enter(self._caller)
        try:
            return self._stream.write(text)
        finally:
            leave(token)

    def end(self) -> str:
        """Return what was printed, which is nothing if `print` was given another file."""
        self._withdraw()
        self._thread = 0  # whoever has picked this up meanwhile writes straight through
        text, self._pieces = "".join(self._pieces), []
        return text

    def _withdraw(self) -> None:
        """Put the stream back. Another thread's stand-in may lie above this one, and then does so."""
        self._needed = False
        while type(top := sys.stdout) is Printing and not top._needed:
            sys.stdout = top._stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
