"""Where one run's finished spans go: to an exporter, to the store, or nowhere until the run fails."""

from __future__ import annotations

import _random
import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from otel_replay import _wire as wire
from otel_replay._boundary import current
from otel_replay._data.spans import Span
from otel_replay._deliver import routes
from otel_replay._deliver.buffer import SpanBuffer
from otel_replay._deliver.worker import QueuedSpan, weigh
from otel_replay._exit import hooks
from otel_replay._settings import Settings
from otel_replay._storage.store import State
from otel_replay._wire.pieces import SPILL_NAME

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

    from otel_replay._deliver.exporters import Route

_ROOM = 128  # attributes a span, unless the SDK allows fewer

_open: weakref.WeakSet[Delivery] = weakref.WeakSet()  # those that have had a span
_generation = 0  # of forks
# For span ids. It is neither the program's generator nor patched, and os.urandom would give up the GIL.
_chance = _random.Random()


class Delivery:
    """One for each run. Most runs never have a span, so making one does next to nothing.

    With `local` nothing is exported. A run joins `parent`, or else the current span's trace, unless it is
    the `whole_process`'s.
    """

    exporting = False  # the route has had all of the tape so far
    _buffer: SpanBuffer | None = None
    _way: Route | None = None
    _sampled: bool | None = None
    _kept = _held = _closed = False
    _light = False  # the route has had the spans so far, but without their tape
    _token: Any = None
    _service = ""

    def __init__(
        self,
        settings: Settings,
        *,
        parent: SpanContext | None = None,
        local: bool = False,
        whole_process: bool = False,
    ) -> None:
        self._settings, self._local, self._generation = settings, local, _generation
        if parent is None and not (local or whole_process) and "opentelemetry.trace" in sys.modules:
            parent = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
        self._parent = parent if parent is not None and parent.is_valid else None
        self.trace_id = (self._parent.trace_id.to_bytes(16) if self._parent else os.urandom(16)).hex()
        self.run_id = self.new_id()

    @property
    def parent_id(self) -> str | None:
        return f"{self._parent.span_id:016x}" if self._parent else None

    def prepare(self) -> int:
        """Find the way that the next spans go, and return the longest piece that it takes."""
        route = self._way = self._route()
        return route.piece_length if route else wire.LONGEST_PIECE

    def new_id(self) -> str:
        return _chance.getrandbits(64).to_bytes(8).hex()

    def send(self, span: Span, pieces: list[str]) -> None:
        """Deliver a finished step's span."""
        self._deliver(span, pieces, "open")

    def close(self, span: Span, pieces: list[str], failed: bool) -> None:
        """Deliver the run's own span, which is its last."""
        self._deliver(span, pieces, "failed" if failed else "kept" if self._kept else "ok")
        _open.discard(self)
        if hooks.over:
            routes.flush(certain=True)

    def hold(self) -> None:
        """Deliver nothing at all until `keep` is called."""
        self._held = True

    def keep(self) -> None:
        """Deliver the tape whatever the run's outcome, the sampler and the `keep` setting."""
        self._kept, self._held = True, False
        if self._buffer and not self._closed and self._generation == _generation:
            with self._lock:
                self._release(self._buffer, self._route())
                self._buffer.write()

    def activate(self) -> None:
        """Make the run's span the current one, so that the program's own spans share its trace."""
        if routes.provider(self._settings) is None or self._local:
            return
        from opentelemetry import context, trace

        flags = trace.TraceFlags(int(self._is_sampled(self._route())))
        state = self._parent.trace_state if self._parent else None
        own = trace.SpanContext(int(self.trace_id, 16), int(self.run_id, 16), False, flags, state)
        self._token = context.attach(trace.set_span_in_context(trace.NonRecordingSpan(own)))

    def deactivate(self) -> None:
        if self._token is not None:
            from opentelemetry import context

            context.detach(self._token)
            self._token = None

    def _route(self) -> Route | None:
        return None if self._local else routes.find(self._settings)

    def _is_sampled(self, route: Route | None) -> bool:
        if self._parent:
            return self._parent.trace_flags.sampled
        if self._sampled is None and route:
            self._sampled = route.samples(self.trace_id)
        return self._sampled is not False

    def _deliver(self, span: Span, pieces: list[str], state: State) -> None:
        if self._generation != _generation:  # the run is the parent process's
            return
        settings, route, buffer = self._settings, self._way, self._buffer or self._begin(span)
        with self._lock:
            self._closed = state != "open"
            needed = self._kept or state == "failed"
            wanted = needed or settings.keep == "all"
            sampled = route and self._is_sampled(route)
            span.service = self._service
            room = route.room if route else _ROOM
            if route and (needed or (wanted and sampled)):
                self._release(buffer, route)
                spans = wire.spread(span, pieces, room, self.new_id)
                self._export(route, spans)
            elif route and sampled and not self.exporting:
                spans = self._apart(span, pieces, room, route)
            else:
                self.exporting = False
                spans = wire.spread(span, pieces, room, self.new_id)
            stored = not route or settings.store.named or settings.every_step
            if self._held:
                buffer.discard() if self._closed else buffer.hold(spans)
            elif not self._closed:
                buffer.add(spans, write=needed or stored)
            elif needed or (stored and wanted) or buffer.rescuing:
                buffer.close(spans, state)
            else:
                buffer.discard()

    def _begin(self, span: Span) -> SpanBuffer:
        self._lock = threading.RLock()
        self._service = routes.service(self._settings)
        self._buffer = SpanBuffer(self._settings, span.start_ns, self.trace_id, self.run_id)
        _open.add(self)
        return self._buffer

    def _apart(self, span: Span, pieces: list[str], room: int, route: Route) -> list[Span]:
        """Export the span alone. Its tape goes on children of it, which can follow if the run fails."""
        self._light = True
        ends = span.end_ns, span.end_ns
        if span.name == SPILL_NAME:
            return wire.spread(span, pieces, room, self.new_id)
        carrier = Span(span.trace_id, self.new_id(), span.span_id, SPILL_NAME, *ends, service=span.service)
        self._export(route, [span])
        return [span, *wire.spread(carrier, pieces, room, self.new_id)]

    def _release(self, buffer: SpanBuffer, route: Route | None) -> None:
        """Export what was held back, or was recorded before there was a route."""
        if route is None or self.exporting:
            return
        self.exporting = True
        spans = (span for span in buffer.spans() if not self._light or _has_tape(span))
        if buffer.large:
            route.post_later(QueuedSpan(span, weigh(span), buffer.rescue) for span in spans)
        else:
            self._export(route, spans)

    def _export(self, route: Route, spans: Iterable[Span]) -> None:
        assert self._buffer is not None
        if queued_spans := [QueuedSpan(span, weigh(span), self._buffer.rescue) for span in spans]:
            route.send(queued_spans)


def _has_tape(span: Span) -> bool:
    return any(map(wire.is_tape, span.attributes))


def _save(certain: bool) -> None:
    """The process is dying, or may be about to. A run that it cuts short counts as one to keep."""
    for delivery in list(_open):
        # Another thread may be stuck in the user's exporter, holding the lock.
        if delivery._buffer and not delivery._held and delivery._lock.acquire(timeout=0.2):
            try:
                delivery.keep() if certain else delivery._buffer.write()
            finally:
                delivery._lock.release()
    routes.flush(certain)


def _in_forked_child() -> None:
    global _generation
    _generation += 1
    _chance.seed()
    _open.clear()
    scope = current()
    if scope and not scope.session.replaying and hasattr(scope.session, "abandon"):
        scope.session.abandon()


hooks.before_death(_save)
hooks.after_fork(_in_forked_child)
