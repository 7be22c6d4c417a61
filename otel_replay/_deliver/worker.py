"""A thread that carries spans to a slow destination, so that the program never waits for one."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from otel_replay._boundary import untracked
from otel_replay._data.spans import Span

MOST_WAITING = 64 << 20  # bytes
PATIENCE = 5.0  # seconds without progress, after which a flush gives up

_warned: set[str] = set()


class QueuedSpan(NamedTuple):
    span: Span
    weight: int
    rescue: Callable[[list[Span]], None]  # puts it in the store instead


def weigh(span: Span) -> int:
    """A little over its size in OTLP."""
    return 200 + sum([60 + len(value) if type(value) is str else 100 for value in span.attributes.values()])


def warn_once(message: str, *args: object) -> None:
    if message not in _warned:
        _warned.add(message)
        logging.getLogger("otel_replay").warning(message, *args)


class ExportWorker:
    """Subclasses say how to `carry` a batch. What can't be carried, or doesn't fit, is rescued."""

    batch_bytes = 1_000_000  # under the default limit of gRPC, and of nginx
    batch_spans = 512
    linger = 0.0  # seconds to wait for a fuller batch

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[QueuedSpan] = deque()
        self._bytes = 0
        self._later: deque[Iterator[QueuedSpan]] = deque()  # tapes that are read from disk as there is room
        self._carrying: list[QueuedSpan] = []
        self._asked = self._served = 0  # requests to empty the destination's own queue
        self._progress = 0
        self._thread: threading.Thread | None = None
        self._stuck_at = -1

    def carry(self, spans: list[Span]) -> bool:
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until the destination has passed on all that it was given."""

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._carrying or self._later)

    def post(self, queued_spans: list[QueuedSpan]) -> None:
        with self._changed:
            room = MOST_WAITING - self._bytes
            fitting = [queued for queued in queued_spans if (room := room - queued.weight) >= 0]
            was_empty = not self._waiting
            self._waiting += fitting
            self._bytes += sum(queued.weight for queued in fitting)
            if was_empty or self._full():
                self._wake()
        rescue(queued_spans[len(fitting) :])

    def post_later(self, queued_spans: Iterator[QueuedSpan]) -> None:
        with self._changed:
            self._later.append(queued_spans)
            self._wake()

    def hurry(self) -> int:
        with self._changed:
            self._asked += 1
            self._wake()
            return self._asked

    def flush(self, last: bool = False, patience: float = PATIENCE) -> bool:
        """Wait while spans keep leaving. If they stop and this is the `last` chance, rescue the rest."""
        if threading.current_thread() is self._thread:
            return True
        asked = self.hurry()
        if self._thread is None:  # Python 3.12 starts no thread while it exits
            self._work(once=True)
        with self._changed:
            while self._served < asked and self._stuck_at != self._progress:
                before = self._progress
                if not self._changed.wait_for(lambda: self._progress != before, patience):  # noqa: B023
                    self._stuck_at = before if patience >= PATIENCE else -1
                    break
            if self._served >= asked or not last:
                return self._served >= asked
            left, self._carrying = [*self._carrying, *self._waiting], []
            self._waiting.clear()
            self._bytes = 0
        rescue(left)
        return False

    def _full(self) -> bool:
        return self._bytes >= self.batch_bytes or len(self._waiting) >= self.batch_spans

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._thread is None:
            thread = threading.Thread(target=self._work, name="otel-replay", daemon=True)
            with untracked(), contextlib.suppress(RuntimeError):
                thread.start()
                self._thread = thread

    def _work(self, once: bool = False) -> None:
        from opentelemetry import context

        def urgent() -> bool:
            return self._asked > self._served or self._full() or bool(self._later)

        with untracked():
            token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
            while not once or urgent():
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or urgent())
                    self._changed.wait_for(urgent, self.linger)
                    asked = self._asked
                self._round(asked)
            context.detach(token)

    def _round(self, asked: int) -> None:
        with contextlib.suppress(Exception):  # the file was pruned meanwhile
            self._refill()
        with self._changed:
            size = 0
            while self._waiting and len(self._carrying) < self.batch_spans:
                if self._carrying and size + self._waiting[0].weight > self.batch_bytes:
                    break
                self._carrying.append(self._waiting.popleft())
                size += self._carrying[-1].weight
            self._bytes -= size
            emptied = not (self._waiting or self._later)
        delivered = False
        try:
            delivered = not self._carrying or self.carry([queued.span for queued in self._carrying])
            if emptied and asked > self._served:
                self.settle()
        except Exception as error:
            warn_once("Could not export spans: %r", error)
        if not delivered:
            rescue(self._carrying)
            with self._changed:
                if self._asked > self._served:  # someone waits, and each further batch would fail as slowly
                    rescue(list(self._waiting))
                    self._waiting.clear()
                    self._later.clear()
                    self._bytes, emptied, asked = 0, True, self._asked
        with self._changed:
            self._carrying = []
            self._served = asked if emptied else self._served
            self._progress += 1
            self._changed.notify_all()

    def _refill(self) -> None:
        while self._later and not self._full():
            queued = next(self._later[0], None)
            with self._changed:
                if queued is None:
                    self._later.popleft()
                else:
                    self._waiting.append(queued)
                    self._bytes += queued.weight


def rescue(queued_spans: Iterable[QueuedSpan]) -> None:
    runs: dict[Callable[[list[Span]], None], list[Span]] = {}
    for queued in queued_spans:
        runs.setdefault(queued.rescue, []).append(queued.span)
    if runs:
        warn_once("Some spans could not be exported. They are in the local store: see `otel-replay list`.")
    for save, spans in runs.items():
        save(spans)
