"""Tells a run's ledger of each file that is opened for writing, and of what then happens to it."""

from __future__ import annotations

import io
import os
import stat
import weakref
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Scope, current, failsafe
from otel_replay._data.system import native_os
from otel_replay._guard.overlay.tree import is_kernels
from otel_replay._instrumentors.files import authors
from otel_replay._instrumentors.files.authors import Author
from otel_replay._instrumentors.files.digests import Digest
from otel_replay._instrumentors.files.finalising import Lasting
from otel_replay._instrumentors.files.history import Fact
from otel_replay._instrumentors.files.ledger import Ledger, ledger_of
from otel_replay._instrumentors.files.written import DELETED, Written

_WHAT = "a change to a file"


def flags_of(mode: str) -> int:
    """Return the flags that matter here for a mode of `open`. They are 0 if it only reads."""
    if "w" in mode or "x" in mode:
        return os.O_TRUNC
    return (os.O_APPEND if "a" in mode else 0) | (os.O_RDWR if "+" in mode else 0)


def raw_of(file: Any) -> Any:
    """Return the `FileIO` at the bottom of a file object that `open` has made."""
    buffered = file.buffer if isinstance(file, io.TextIOWrapper) else file
    return getattr(buffered, "raw", buffered)


def follow_opening(scope: Scope, path: Any, flags: int, folder: int | None, call: Callable[[], Any]) -> Any:
    """Return what `call` does, which opens `path` for writing and gives a descriptor or a file object."""
    ledger = ledger_of(scope)
    absolute = ledger.absolute(path, folder)
    if not absolute:
        return call()
    if scope.root:
        ledger.share(absolute)
    ledger.make_way(os.path.dirname(absolute))
    existed = bool(ledger.mode(absolute, follow=True))
    opened = call()
    if not scope.root:
        _opened(ledger, absolute, existed, flags, opened if type(opened) is int else opened.fileno())
    elif not existed:
        ledger.created_by_tool(absolute, scope.root)
    return opened


def _opened(ledger: Ledger, path: str, existed: bool, flags: int, descriptor: int) -> None:
    status, author = native_os.fstat(descriptor), authors.author()
    is_file = stat.S_ISREG(status.st_mode) and status.st_nlink and not is_kernels(path)
    if not is_file or author in (Author.LOGGER, Author.OTHER) or authors.inside_move():
        return
    written = ledger.descriptors[descriptor] = ledger.entry(path, author, existed)
    written.descriptor, written.file, written.watched = (descriptor, status), None, False
    ledger.created(written)
    own_from = written.own_bytes_from(status) if status.st_size and not flags & os.O_RDWR else 0
    written.own_from, written.sealed = status.st_size if own_from < 0 else own_from, None
    if authors.inside_touch():  # what it holds later is the work of SQLite, a command or another opening
        ledger.seal(written)
        return
    ledger.unsealed.add(written)
    if flags & (os.O_TRUNC | os.O_EXCL):
        written.start_over()
        written.unmeasured = True
    elif not flags & os.O_APPEND:
        if not written.unmeasured and written.content in ("", DELETED):
            written.untouched = status.st_size, status.st_mtime_ns
        written.unmeasured = True
    elif not written.unmeasured:
        written.unseen_appends += 1
        if written.compared:
            ledger.history.add(Fact.ADDED, written.name)


def watch(ledger: Ledger, file: Any) -> None:
    """Follow the file object that `open` has made for a descriptor which the ledger knows."""
    written = ledger.descriptors.pop(file.fileno(), None)
    if written is None or not written.is_open:
        return
    written.file = weakref.ref(file)
    raw = raw_of(file)
    if raw is not file:  # or the reference to itself would keep it open once the program has dropped it
        _Watcher(ledger, written, raw)


class _Watcher(Lasting):
    """Sees a file being closed, and the bytes that are appended to it.

    A buffer looks up `write` and `close` by name on the `FileIO` beneath it, so two attributes of that
    object are enough. The file object that the program holds stays as it is.
    """

    def __init__(self, ledger: Ledger, written: Written, raw: Any) -> None:
        self._ledger, self._written, self._session = ledger, written, ledger.session
        self._attributes, self._write, self._close = vars(raw), raw.write, raw.close
        self._rewrites, self._may_be_mapped = written.unmeasured, raw.readable()
        raw.close, written.watched = self.close, True
        if written.unseen_appends and not written.unmeasured:
            raw.write = self.write
            written.unseen_appends -= 1

    def write(self, data: Any) -> Any:
        count = self._write(data)
        if count and not (self._ledger.ended or self._session.ended or self.is_finalizing()):
            with failsafe(_WHAT, self._session):
                self._added(memoryview(data).cast("B")[:count])
        return count

    def _added(self, data: memoryview) -> None:
        written, scope = self._written, current()
        if scope is not None and (scope.root or scope.session is not self._session):
            self._ledger.stop_measuring(written)
        written.added = written.added or Digest()
        written.added.add(data)

    def close(self) -> None:
        try:
            self._attributes.pop("close", None)
            self._attributes.pop("write", None)
            if not self.is_finalizing():
                with failsafe(_WHAT, self._session):
                    self._closing()
        finally:
            self._close()

    def _closing(self) -> None:
        written = self._written
        if not (self._ledger.ended or self._session.ended):
            written.spare_if_a_log()
            self._ledger.seal(written)
            written.unmeasured = written.unmeasured or self._rewrites
            if not (self._may_be_mapped and written.compared and written.is_open_twice()):
                self._ledger.measure(written, closing=True)
        written.descriptor = None
        written.close_readers()
