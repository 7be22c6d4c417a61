"""All of one run's spans so far: in memory while they are few and unwanted, otherwise in the store."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from otel_replay._data.spans import Span
from otel_replay._deliver.worker import warn_once, weigh
from otel_replay._exit import hooks
from otel_replay._settings import Settings
from otel_replay._storage.store import RunFile, State, otlp_lines
from otel_replay._wire import is_tape

MOST_A_RUN = 2 << 20  # bytes in memory
MOST_IN_ALL = 64 << 20

_in_memory: weakref.WeakSet[SpanBuffer] = weakref.WeakSet()
_added = 0  # to memory, since all of it was last added up
_crowded = False


class SpanBuffer:
    """No method raises for a full or read-only disk."""

    def __init__(self, settings: Settings, start_ns: int, trace_id: str, run_id: str) -> None:
        self._store, self._cap = settings.store, settings.store_cap
        self._file = RunFile(self._store, start_ns, trace_id, run_id)
        self._lock = threading.RLock()
        self._spans: list[Span] = []
        self._bytes = 0
        self._state: State = "open"
        self._discarded = self._failing = self._broken = False
        self.rescuing = False  # an exporter lost some of it, so the store is to have it all

    @property
    def large(self) -> bool:
        """Too much to read back in one go."""
        return self._file.size > 4 * MOST_A_RUN

    def add(self, spans: list[Span], write: bool) -> None:
        with self._lock:
            self._spans += spans
            if (write or self._file.path or self.rescuing) and not self._failing:
                self.write()
            elif self._overflows(sum(map(weigh, spans))):
                self.write()
                # The file ends here, since a tape with a gap could not be replayed at all.
                if self._failing:
                    self._broken = True
                    self.write()

    def hold(self, spans: list[Span]) -> None:
        """In memory however large: a replay's own recording is no larger than the tape that it holds."""
        with self._lock:
            self._spans += spans

    def write(self) -> None:
        with self._lock:
            if not self._spans:
                return
            try:
                if not self._broken:
                    self._append(self._spans)
                self._spans, self._bytes, self._failing = [], 0, False
            except OSError as error:
                _complain(self._store.folder, error)
                self._failing = True

    def close(self, spans: list[Span], state: State) -> None:
        with self._lock:
            self._state = state
            self._spans += spans
            self.write()
            self._spans = []
            self._tidy(self._file.size)

    def discard(self) -> None:
        with self._lock:
            self._spans, self._bytes, self._state, self._discarded = [], 0, "ok", True
            try:
                self._file.remove()
            except OSError as error:
                _complain(self._store.folder, error)

    def rescue(self, spans: list[Span]) -> None:
        """Store spans that could not be exported. The courier's thread calls this too."""
        if not any(is_tape(name) for span in spans for name in span.attributes):
            return
        with self._lock:
            self.rescuing = True
            if self._discarded:  # otherwise they are here already
                self._spans += spans
            self.write()
            if self._discarded:
                self._spans = []
                self._tidy(sum(map(weigh, spans)))

    def spans(self) -> Iterator[Span]:
        """Those so far. The ones in the store are read when asked for, even if the file is renamed first."""
        with self._lock:
            held = list(self._spans)
            if not self._file.path:
                return iter(held)
            try:
                return itertools.chain(_read(open(self._file.path, "rb"), self._file.size), held)
            except OSError as error:
                _complain(self._store.folder, error)
                return iter(held)

    def _append(self, spans: list[Span]) -> None:
        self._file.append(otlp_lines(spans), self._state)
        if self._file.size > self._cap:  # one endless run must not fill the disk
            self._broken = True
            warn_once("A run outgrew the store's cap, and is cut short there. Raise OTEL_REPLAY_STORE_SIZE.")

    def _overflows(self, size: int) -> bool:
        global _added, _crowded
        if not self._bytes:
            _in_memory.add(self)
        self._bytes += size
        _added += size
        if _added > MOST_IN_ALL // 16:
            _added = 0
            _crowded = sum(buffer._bytes for buffer in _all_in_memory()) > MOST_IN_ALL
        return _crowded or self._bytes > MOST_A_RUN

    def _tidy(self, written: int) -> None:
        try:
            self._file.settle(self._state)
            if self._file.path:
                self._store.tend(self._cap, written)
        except OSError as error:
            _complain(self._store.folder, error)


def _all_in_memory() -> list[SpanBuffer]:
    return [buffer for reference in list(_in_memory.data) if (buffer := reference())]  # type: ignore[attr-defined]


def _read(file: BinaryIO, size: int) -> Iterator[Span]:
    from otel_replay._storage.sources.streams import Reader

    with file:
        yield from Reader("the store", None).spans(lambda most: file.read(min(most, size - file.tell())))


def _complain(folder: Path, error: OSError) -> None:
    warn_once("Could not write to the store, %s: %s. Runs are not being saved there.", folder, error.strerror)


hooks.after_fork(_in_memory.clear)
