"""A thread that exports spans in batches, so that the program never waits for a slow destination."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import NamedTuple

from otel_replay._boundary import failsafe, fault, untracked
from otel_replay._data.spans import Span
from otel_replay._deliver.log import warn_once

MOST_WAITING = 64 << 20  # bytes
MOST_CALLBACKS = 10_000
PATIENCE = 5.0  # seconds without progress, after which a flush gives up


class QueuedSpan(NamedTuple):
    """A span on its way out, with its size and the function that stores it if it can't be exported."""

    span: Span
    weight: int
    store: Callable[[list[Span]], None]


def weigh(span: Span) -> int:
    """Estimate the span's size in OTLP, in bytes, erring a little on the high side."""
    return 200 + sum([60 + len(value) if type(value) is str else 100 for value in span.attributes.values()])


def store_instead(queued_spans: Iterable[QueuedSpan]) -> None:
    """Hand spans that can't be exported back to their runs' files, and warn of it once."""
    runs: dict[Callable[[list[Span]], None], list[Span]] = {}
    for queued in queued_spans:
        runs.setdefault(queued.store, []).append(queued.span)
    if runs:
        warn_once("Some spans could not be exported. They are in the local store: see `otel-replay list`.")
    for store, spans in runs.items():
        store(spans)


class ExportWorker:
    """A queue of spans and the thread that empties it. A subclass says how to `export` a batch.

    What can't be exported, or doesn't fit in the queue, goes to the store. The thread starts with the
    first work, and ends when the worker is closed or no longer referred to.
    """

    batch_bytes = 1_000_000  # under the default limit of gRPC, and of nginx
    batch_spans = 512
    linger = 0.25  # seconds to wait for a fuller batch, and so about what a kill leaves unsent

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[QueuedSpan] = deque()
        self._waiting_bytes = 0
        self._backlogs: deque[Iterator[QueuedSpan]] = deque()
        self._batch: list[QueuedSpan] = []  # being exported now
        self._callbacks: list[Callable[[], None]] = []
        self._flush_due = False
        self._flushes_asked = self._flushes_done = 0
        self._rounds = 0
        self._stuck_in_round = -1
        self._thread: threading.Thread | None = None
        self._inbox: SimpleQueue[ExportWorker | None] = SimpleQueue()
        self._awake = False

    def export(self, batch: list[QueuedSpan]) -> bool:
        """Pass a batch to the destination, and return whether that took it."""
        raise NotImplementedError

    def flush_destination(self) -> None:
        """Wait until the destination has passed on all that it was given."""

    def exporting_context(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which the two methods above are called."""
        return contextlib.nullcontext()

    @property
    def idle(self) -> bool:
        """Whether every span has been passed to the destination or the store."""
        return not (self._waiting or self._batch or self._backlogs)

    @property
    def settled(self) -> bool:
        """Whether it is idle, and has also called all that waited for the export."""
        return self.idle and not self._awake

    def enqueue(self, queued_spans: list[QueuedSpan]) -> None:
        """Have the thread export these spans."""
        with self._changed:
            fitting = 0
            for queued in queued_spans:
                if self._waiting_bytes + queued.weight > MOST_WAITING:
                    break
                self._waiting.append(queued)
                self._waiting_bytes += queued.weight
                fitting += 1
            if not self._awake or self._batch_is_full():
                self._wake()
        if fitting < len(queued_spans):
            store_instead(queued_spans[fitting:])

    def enqueue_backlog(self, queued_spans: Iterator[QueuedSpan]) -> None:
        """Have the thread export spans that are in the store, reading them only as it has room."""
        with self._changed:
            self._backlogs.append(queued_spans)
            self._wake()

    def flush_soon(self) -> None:
        """Have the thread flush the destination within `linger` seconds."""
        with self._changed:
            self._flush_due = True
            if not self._awake:
                self._wake()

    def after_export(self, callback: Callable[[], None]) -> None:
        """Call `callback` once all the spans so far have left or gone to the store.

        If too many callbacks wait already, it is called at once.
        """
        with self._changed:
            if len(self._callbacks) < MOST_CALLBACKS:
                self._callbacks.append(callback)
                return self.flush_soon()
        callback()

    def flush(self, last: bool = False, patience: float = PATIENCE) -> bool:
        """Wait for as long as spans keep leaving, and return whether all have.

        It gives up after `patience` seconds without progress. If this is the `last` chance, the rest
        then go to the store.
        """
        if threading.current_thread() is self._thread:
            return True
        with self._changed:
            asked = self._flushes_asked = self._flushes_asked + 1
            self._wake()
        if self._thread is None:  # Python 3.12 starts no thread while it exits
            self._work()
        with self._changed:
            while self._flushes_done < asked and self._stuck_in_round != self._rounds:
                if not self._next_round_ends(patience):
                    self._stuck_in_round = self._rounds if patience >= PATIENCE else -1
                    break
            if self._flushes_done >= asked or not last:
                return self._flushes_done >= asked
            left, self._batch = [*self._batch, *self._take_all()], []
        store_instead(left)
        return False

    def close(self) -> None:
        """Send or store all that waits, and end the thread."""
        flushed = not self._awake or self.flush(last=True)
        with self._changed:
            thread, self._thread, self._awake = self._thread, None, False
            self._inbox.put(None)
            self._inbox = SimpleQueue()
        if thread and flushed and thread is not threading.current_thread():
            thread.join(PATIENCE)

    def _next_round_ends(self, seconds: float) -> bool:
        before = self._rounds
        return self._changed.wait_for(lambda: self._rounds != before, seconds)

    def _batch_is_full(self) -> bool:
        return self._waiting_bytes >= self.batch_bytes or len(self._waiting) >= self.batch_spans

    def _is_urgent(self) -> bool:
        return self._flushes_asked > self._flushes_done or self._batch_is_full() or bool(self._backlogs)

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._thread is None:
            inbox = self._inbox
            watch = weakref.ref(self, lambda _: inbox.put(None))
            thread = threading.Thread(target=_serve, args=(inbox, watch), name="otel-replay", daemon=True)
            with untracked(), contextlib.suppress(RuntimeError):
                thread.start()
                self._thread = thread
        if self._thread is not None and not self._awake:
            self._awake = True
            self._inbox.put(self)

    def _work(self) -> None:
        """Export batch after batch, until there is nothing left to do."""
        with untracked(), self.exporting_context():
            while True:
                with self._changed:
                    if not (self._waiting or self._flush_due or self._is_urgent()):
                        self._awake = False
                        return
                    self._changed.wait_for(self._is_urgent, self.linger)
                    asked = self._flushes_asked
                finished = False
                with failsafe("the export of spans"):
                    finished = self._round(asked)
                with self._changed:
                    self._batch = []
                    self._flushes_done = asked if finished else self._flushes_done
                    self._rounds += 1
                    self._changed.notify_all()

    def _round(self, asked: int) -> bool:
        """Export one batch. Return whether that leaves nothing waiting from before the flush `asked`."""
        self._read_backlog()
        callbacks: list[Callable[[], None]] = []
        with self._changed:
            batch = self._batch = self._take_batch()
            finished = not (self._waiting or self._backlogs)
            flushing = finished and (self._flush_due or asked > self._flushes_done)
            if flushing:
                callbacks, self._callbacks, self._flush_due = self._callbacks, [], False
        exported = False
        try:
            exported = not batch or self.export(batch)
            if flushing:
                self.flush_destination()
        except Exception as error:  # the user's exporter or processor
            warn_once("Could not export spans: %r", error)
        if not exported:
            with self._changed:
                # Someone waits, and each further batch would fail as slowly.
                if self._flushes_asked > self._flushes_done:
                    batch, finished = batch + self._take_all(), True
                    callbacks, self._callbacks, self._flush_due = callbacks + self._callbacks, [], False
            store_instead(batch)
        for callback in callbacks:
            callback()
        return finished

    def _take_batch(self) -> list[QueuedSpan]:
        batch: list[QueuedSpan] = []
        size = 0
        while self._waiting and len(batch) < self.batch_spans:
            if batch and size + self._waiting[0].weight > self.batch_bytes:
                break
            batch.append(self._waiting.popleft())
            size += batch[-1].weight
        self._waiting_bytes -= size
        return batch

    def _take_all(self) -> list[QueuedSpan]:
        """Empty the queue, and return the spans that were in memory. A backlog is in the store already."""
        waiting = list(self._waiting)
        self._waiting.clear()
        self._backlogs.clear()
        self._waiting_bytes = 0
        return waiting

    def _read_backlog(self) -> None:
        while self._backlogs and not self._batch_is_full():
            queued = next(self._backlogs[0], None)
            with self._changed:
                if queued is not None:
                    self._waiting.append(queued)
                    self._waiting_bytes += queued.weight
                elif self._backlogs:
                    self._backlogs.popleft()


def _serve(inbox: SimpleQueue[ExportWorker | None], _watch: weakref.ref[ExportWorker]) -> None:
    """The thread's body. It refers to its worker only while that has work, so an idle one can be freed."""
    while worker := inbox.get():
        try:
            worker._work()
        except Exception as error:
            worker._awake = False  # so that the next span or flush wakes it again
            fault(error, "the export of spans")
        del worker
