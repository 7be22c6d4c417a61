"""Open files and buffers that a tool can reach: what it wrote to them, and where it left them."""

from __future__ import annotations

import io
import os
import stat
import weakref
from contextlib import suppress
from typing import Any

from otel_replay._boundary.memory.holders import Change, Holder, Lost
from otel_replay._boundary.memory.probes import Probe

MOST_BYTES = 16 << 20  # of what one call writes to one file
_COMPARED = 256 << 10  # of a larger file, only what lies after its position is taken to be written

_LAYERS: dict[type, str] = {
    io.TextIOWrapper: "buffer",
    io.BufferedReader: "raw",
    io.BufferedWriter: "raw",
    io.BufferedRandom: "raw",
}
COMPRESSING = ("bz2", "gzip", "lzma")  # the modules whose files have a position that can be read
TYPES = frozenset((*_LAYERS, io.FileIO, io.BytesIO, io.StringIO))

_readers: weakref.WeakKeyDictionary[io.FileIO, int] = weakref.WeakKeyDictionary()


def open_file(file: Any) -> Holder | None:
    """Return the holder of a file, or None if it is closed or leads outside, as a pipe or a terminal does."""
    bottom = file
    with suppress(OSError, ValueError):
        while type(bottom) in _LAYERS:
            bottom = getattr(bottom, _LAYERS[type(bottom)])
        if type(bottom) is io.FileIO:
            number = bottom.fileno()
            return File(file, bottom) if number > 2 and stat.S_ISREG(os.fstat(number).st_mode) else None
        if type(bottom) in (io.BytesIO, io.StringIO) and not bottom.closed:
            return File(file, bottom)
        if type(bottom).__module__ in COMPRESSING:
            return Probe(bottom, lambda each: None if each.closed else each.tell())
    return None


class File(Holder):
    """A file or a buffer. One that can be written is flushed, since that is the only way to read it back."""

    def __init__(self, value: Any, bottom: Any) -> None:
        super().__init__(value)
        self.bottom = bottom
        self.on_disk = type(bottom) is io.FileIO
        self.writable = value.writable()
        self.position = self._tell()
        self.size, self.stamp = self._measure()
        appends = self.on_disk and "a" in bottom.mode
        self.start = self.size if appends else min(self.position or 0, self.size)
        self.before = None
        if self.writable and self.size <= _COMPARED and value.readable():
            with suppress(Lost):
                self.before = self._read(0)

    def _tell(self) -> int | None:
        """Return the position, or None in the middle of a `for` loop over text, where Python can't tell."""
        try:
            position: int = self.value.tell()
        except OSError:
            return None
        if self.writable:
            self.value.flush()
        return position

    def _measure(self) -> tuple[int, int]:
        """Return the size, and for a file the time of its last change."""
        if not self.on_disk:
            return len(self.bottom.getvalue()), 0
        found = os.stat(self._path()) if self.bottom.closed else os.fstat(self.bottom.fileno())
        return found.st_size, found.st_mtime_ns

    def _path(self) -> str:
        """Return a name by which the file can be opened again."""
        if not self.bottom.closed and os.path.exists(link := f"/proc/self/fd/{self.bottom.fileno()}"):
            return link
        if type(self.bottom.name) is int:
            raise Lost
        return os.fsdecode(self.bottom.name)

    def _read(self, start: int) -> Any:
        """Return the content from `start` on, without moving the file."""
        if not self.on_disk:
            return self.bottom.getvalue()[start:]
        if not self.bottom.closed and self.bottom.readable() and hasattr(os, "pread"):
            number = self.bottom.fileno()
            return os.pread(number, max(os.fstat(number).st_size - start, 0), start)
        try:
            with self._reader() as again:
                again.seek(start)
                return again.readall()
        except OSError:
            raise Lost from None

    def _reader(self) -> io.FileIO:
        """Open the file again, for reading.

        Closing any descriptor of a file gives up the process's `lockf` locks on it. So while the program
        has the file open, ours lasts as long as its object does.
        """
        if self.bottom.closed:
            return io.FileIO(self._path())
        if self.bottom not in _readers:
            _readers[self.bottom] = os.open(self._path(), os.O_RDONLY)
            weakref.finalize(self.bottom, os.close, _readers[self.bottom])
        return io.FileIO(_readers[self.bottom], closefd=False)

    def change(self) -> Change | None:
        try:
            if self.value.closed:
                return self._written() | {"closed": True}
            position = self._tell()
            if position is None or self.position is None:
                raise Lost
            written = self._written()
        except (OSError, ValueError):
            raise Lost from None
        return written | {"position": position} if written or position != self.position else None

    def _written(self) -> Change:
        """Return the content from the first place at which it may be new, or nothing if it is not."""
        gone = self.bottom.closed and not (self.on_disk and os.path.exists(str(self.bottom.name)))
        if not self.writable or gone:
            return {}
        size, stamp = self._measure()
        start = min(self.start, size)
        if self.before is None and (size, stamp) == (self.size, self.stamp):
            return {}
        if size - start > MOST_BYTES:
            raise Lost
        if self.before is not None:
            now = self._read(0)
            if now == self.before:
                return {}
            start = self.size if now.startswith(self.before) else 0
        elif size <= self.size and start == size:  # written over, from some earlier place
            start = 0
        appended = start == self.size
        return {"from": None if appended else start, "content": self._read(start)}

    def apply(self, change: Change) -> None:
        file = self.value
        if "content" in change:
            file.flush()
            start = self.size if change["from"] is None else change["from"]
            binary = file.buffer if type(file) is io.TextIOWrapper else file
            binary.seek(start)
            binary.truncate()
            content = change["content"]
            while content:  # a file without a buffer may take only a part
                content = content[binary.write(content) :]
            binary.flush()
        if change.get("closed"):
            file.close()
        elif "content" in change and change["from"] is None and not file.readable():
            file.seek(0, os.SEEK_END)  # it may have been longer when it was recorded
        else:
            file.seek(change["position"])
