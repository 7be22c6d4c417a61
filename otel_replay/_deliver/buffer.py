"""Holds all of one run's spans so far: in the run's file, or in memory while that can't be written."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import BinaryIO, ClassVar

from otel_replay._data.spans import Span
from otel_replay._deliver.log import warn_of, warn_once
from otel_replay._deliver.worker import weigh
from otel_replay._storage.otlp_json import otlp_lines
from otel_replay._storage.store import RunFile, State, Store
from otel_replay._wire import is_tape

# Bytes that may wait in memory for a store that can't be written.
MOST_A_RUN = 2 << 20
MOST_IN_ALL = 64 << 20

_LARGE_FILE = 8 << 20


class SpanBuffer:
    """One run's spans. Any thread may call it, and no method raises for a full or read-only disk.

    `cap` is the store's, in bytes.
    """

    # By each buffer's id. One dict, since summing its values is safe while other threads change it.
    _bytes_in_memory: ClassVar[dict[int, int]] = {}

    def __init__(self, store: Store, cap: int, start_ns: int, trace_id: str, run_id: str) -> None:
        self._store, self._cap = store, cap
        self._file = RunFile(store, start_ns, trace_id, run_id)
        self._lock = threading.RLock()
        self._unwritten: list[Span] = []
        self._state: State = "open"
        self._write_failed = False
        self._cut_short = False  # it takes no more spans, since a tape with a hole could not be replayed
        self._export_failed = False
        self._removed = False

    def __del__(self) -> None:
        self._bytes_in_memory.pop(id(self), None)

    @property
    def large(self) -> bool:
        """Whether the spans are too many to read back in one go."""
        return self._file.size > _LARGE_FILE

    def add(self, spans: list[Span]) -> None:
        """Write spans to the store. If that fails they wait in memory, and past its limits the run is cut."""
        with self._lock:
            if self._cut_short:
                return
            self._unwritten += spans
            if not self._write_failed:
                self.write()
            if self._write_failed and self._overflows(spans):
                self.write()
                self._cut_short |= self._write_failed
                self._forget_unwritten()

    def hold(self, spans: list[Span]) -> None:
        """Keep spans in memory, however many, until the next write."""
        with self._lock:
            self._unwritten += spans

    def write(self) -> None:
        """Try to write the spans that are in memory."""
        with self._lock:
            if not self._unwritten:
                return
            try:
                if not self._cut_short:
                    self._file.append(otlp_lines(self._unwritten), self._state)
            except OSError as error:
                self._write_failed = True
                return self._warn(error)
            self._write_failed = False
            self._forget_unwritten()
            if self._file.size > self._cap:  # one endless run must not fill the disk
                self._cut_short = True
                warn_once(
                    "A run outgrew the store's cap, and is cut short there. Raise OTEL_REPLAY_STORE_SIZE."
                )

    def close(self, spans: list[Span], state: State) -> None:
        """Write the run's last spans, and leave its file in the store under the name for `state`."""
        with self._lock:
            self._state = state
            self._unwritten += spans
            self.write()
            self._forget_unwritten()
            self._settle(self._file.size)

    def discard(self, last_spans: Sequence[Span] = ()) -> None:
        """Remove a successful run from the store. If its export has failed, close it there instead."""
        with self._lock:
            if self._export_failed:
                return self.close(list(last_spans), "ok")
            self._forget_unwritten()
            self._state, self._removed = "ok", True
            try:
                self._file.remove()
            except OSError as error:
                self._warn(error)

    def keep_unexported(self, spans: list[Span]) -> None:
        """See that the store has these spans of the run, which could not be exported."""
        if not any(map(has_tape, spans)):
            return
        with self._lock:
            self._export_failed = True
            if self._removed:
                self._unwritten += spans
                self.write()
                self._forget_unwritten()
                self._settle(sum(map(weigh, spans)))

    def spans(self) -> Iterator[Span]:
        """Return the spans so far. Those in the file are read when asked for, even if it is renamed first."""
        with self._lock:
            unwritten = list(self._unwritten)
            if not self._file.path:
                return iter(unwritten)
            try:
                return itertools.chain(_read(open(self._file.path, "rb"), self._file.size), unwritten)
            except OSError as error:
                self._warn(error)
                return iter(unwritten)

    def _overflows(self, added: list[Span]) -> bool:
        in_memory = self._bytes_in_memory
        size = in_memory[id(self)] = in_memory.get(id(self), 0) + sum(map(weigh, added))
        return size > MOST_A_RUN or sum(in_memory.values()) > MOST_IN_ALL

    def _forget_unwritten(self) -> None:
        self._unwritten = []
        self._bytes_in_memory.pop(id(self), None)

    def _settle(self, written: int) -> None:
        try:
            self._file.settle(self._state)
            if self._file.path:
                self._store.tend(self._cap, written)
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        message = "Could not write to the store, %s: %s. Runs are not being saved there."
        warn_of(error, message, self._store.folder, error.strerror)


def has_tape(span: Span) -> bool:
    """Whether the span carries a piece of a tape."""
    return any(map(is_tape, span.attributes))


def _read(file: BinaryIO, size: int) -> Iterator[Span]:
    from otel_replay._storage.sources.streams import Reader

    with file:
        yield from Reader("the store", None).spans(lambda most: file.read(min(most, size - file.tell())))
