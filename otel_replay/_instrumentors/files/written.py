"""One file that a run's own code has changed, and what has become of it."""

from __future__ import annotations

import os
import weakref
from _io import FileIO
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader
from typing import Any

from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import digests
from otel_replay._instrumentors.files.authors import is_a_log

DELETED = "deleted"

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Written:
    """A file or folder at `path`, which follows it as it is renamed.

    What it holds is measured as it is closed, since a tool or another run may change it afterwards. Of a
    file that is appended to only the added bytes count, since a replay finds it longer.
    """

    path: str
    name: str
    existed: bool  # something was at this path before the run first changed it
    compared: bool  # it is no temporary file, log or cache
    site: str = ""
    state: str = ""  # what it was last found to hold, in words
    added: digests.Digest | None = None
    unseen_appends: int = 0  # opened for appending in a way that hides what is added
    unmeasured: bool = False
    shared: bool = False  # a tool or another run has written to it too
    untouched: tuple[int, int] | None = None  # its size and time, if it was opened with its content kept
    descriptor: tuple[int, os.stat_result] | None = None  # from its latest opening
    file: weakref.ref[Any] | None = None
    own_from: int = -1  # the run's own code wrote all its bytes from here on; -1 if none are known to be
    sealed: tuple[int, int] | None = None  # its size and time as the run left it, unless that goes on writing
    watched: bool = False  # the closing of `file` is seen
    readers: list[int] = field(default_factory=list)  # descriptors of ours, to close when `file` is

    @property
    def is_open(self) -> bool:
        """Whether the descriptor from its latest opening still leads to it."""
        with suppress(OSError):
            if self.descriptor:
                return os.path.samestat(native_os.fstat(self.descriptor[0]), self.descriptor[1])
        return False

    def is_open_twice(self) -> bool:
        """Tell whether the program has a further descriptor of it, as a memory map does that outlives it."""
        if self.descriptor is None:
            return False
        own, status = self.descriptor
        with suppress(OSError):  # Windows has no such list
            for descriptor in set(map(int, native_os.listdir("/dev/fd"))) - {own, *self.readers}:
                with suppress(OSError):
                    if os.path.samestat(native_os.fstat(descriptor), status):
                        return True
        return False

    @property
    def content(self) -> str:
        """What became of it, or "" if nothing did."""
        if self.unseen_appends:
            added = "added to"
        else:
            added = f"added {self.added}" if self.added and self.added.size else ""
        return ", then ".join(filter(None, (self.state, added)))

    def own_bytes_from(self, status: os.stat_result) -> int:
        """Return `own_from`, unless `status` shows that others have changed the file since."""
        return self.own_from if self.sealed in (None, (status.st_size, status.st_mtime_ns)) else -1

    def seal(self, real: str) -> None:
        """Take any further change of the real file for the work of others."""
        with suppress(OSError):
            status = native_os.stat(real)
            self.sealed = status.st_size, status.st_mtime_ns

    def start_over(self, state: str = "") -> None:
        """Forget what it held."""
        self.state, self.added, self.unseen_appends = state, None, 0
        self.unmeasured, self.untouched = False, None

    def spare_if_a_log(self) -> None:
        """Stop comparing it if `logging` writes to its file object, since records hold the real time."""
        if self.file and (file := self.file()) is not None and is_a_log(file):
            self.compared = False

    def flush(self) -> None:
        """Write out what its file object still holds."""
        if self.file and (file := self.file()) is not None:
            with suppress(OSError, ValueError, RuntimeError):  # it is closed, or is being written to
                file.flush()

    def measure(self, real: str, *, closing: bool = False) -> None:
        """Find out what it holds now, from the real path `real`."""
        self.unmeasured = False
        try:
            status = native_os.stat(real)
        except OSError:
            self.state = "written"
            return
        if (status.st_size, status.st_mtime_ns) == self.untouched:
            return
        self.start_over(digests.size_phrase(status.st_size))
        # Closing any descriptor of a file gives up all of the process's `lockf` locks on it.
        stays_open = self.is_open and not closing
        if self.watched or not stays_open:
            with suppress(OSError):
                self.readers.append(reader := native_os.open(real, _READING))
                with BufferedReader(FileIO(reader, closefd=False)) as file:
                    self.state = digests.describe(file, status.st_size)
        if not stays_open:
            self.close_readers()

    def close_readers(self) -> None:
        """Close the descriptors through which it was measured."""
        while self.readers:
            native_os.close(self.readers.pop())
