"""Takes one run's finished spans to the store and the exporter, as `policy` decides."""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from os import getpid
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from otel_replay import _wire as wire
from otel_replay._boundary import current, failsafe, fault, process_scope, untracked
from otel_replay._data.spans import Span
from otel_replay._data.system import native_os
from otel_replay._deliver import environment, policy, routes
from otel_replay._deliver.buffer import SpanBuffer, has_tape
from otel_replay._deliver.environment import OtlpTarget
from otel_replay._deliver.policy import Export, Retention
from otel_replay._deliver.worker import QueuedSpan, weigh
from otel_replay._exit import hooks, status
from otel_replay._settings import Settings
from otel_replay._wire.pieces import SPILL_NAME

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

    from otel_replay._deliver.route import Route

_ATTRIBUTES_A_SPAN = 128  # where no route sets a limit
_ID_MASK = 2**64 - 1

# The runs that have had a span and not yet ended, by id. Unlike a WeakSet's, its items can be listed
# while other threads change it.
_open: weakref.WeakValueDictionary[str, Delivery] = weakref.WeakValueDictionary()
_hooked = False
_span_ids: Iterator[int] = itertools.count()


class Delivery:
    """The way out for one run's spans. Most runs never have a span, so making one does next to nothing.

    With `local` nothing is exported. The run joins the trace of `parent`, or else of the current span,
    unless it is the `whole_process`'s.
    """

    exporting = False  # the route has had all of the tape so far

    _buffer: SpanBuffer | None = None
    _route: Route | None = None
    _target: OtlpTarget | None = None
    _target_is_read = False
    _sampled: bool | None = None
    _kept = _held = _closed = False
    _sent_without_tape = False
    _context_token: Any = None
    _service = ""

    def __init__(
        self,
        settings: Settings,
        *,
        parent: SpanContext | None = None,
        local: bool = False,
        whole_process: bool = False,
    ) -> None:
        if not _hooked:
            _hook_process()
        self._settings, self._local, self._whole_process = settings, local, whole_process
        self._pid = getpid()
        self._lock = threading.RLock()
        if parent is None and not (local or whole_process) and "opentelemetry.trace" in sys.modules:
            parent = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
        self._parent = parent if parent is not None and parent.is_valid else None
        self.trace_id = (self._parent.trace_id.to_bytes(16) if self._parent else native_os.urandom(16)).hex()
        self.run_id = self.new_id()

    @property
    def parent_id(self) -> str | None:
        """The id of the span that the run's own span is a child of."""
        return f"{self._parent.span_id:016x}" if self._parent else None

    def prepare(self) -> int:
        """Find the route that the next spans take, and return the longest piece of tape that it allows."""
        route = self._find_route()
        return route.piece_length if route else wire.LONGEST_PIECE

    def new_id(self) -> str:
        """Return a new span id."""
        return (next(_span_ids) & _ID_MASK).to_bytes(8).hex()

    def send(self, span: Span, pieces: list[str]) -> None:
        """Deliver a finished step's span, with the pieces of tape that it is to carry."""
        if self._pid != getpid():  # the run is the parent process's
            return
        with self._lock:
            buffer = self._buffer or self._begin(span)
            spans, leaving = self._arrange(span, pieces, self._kept)
            if self._held:
                buffer.hold(spans)
            else:
                buffer.add(spans)
            self._export(buffer, leaving)
        if self._whole_process:
            status.look_at_program()

    def close(self, span: Span, pieces: list[str], failed: bool) -> None:
        """Deliver the run's own span, which is its last, and keep or remove the run's file."""
        if self._pid != getpid():
            return
        with self._lock:
            buffer = self._buffer or self._begin(span)
            self._closed = True
            _open.pop(self.run_id, None)
            if self._whole_process and self._route is None:  # it may have set the variables since
                self._target_is_read = False
                self._find_route()
            important = failed or self._kept
            spans, leaving = self._arrange(span, pieces, important)
            retention = Retention.REMOVE if self._held else self._retention(important)
            if retention is Retention.KEEP:
                buffer.close(spans, "failed" if failed else "kept" if self._kept else "ok")
            elif retention is Retention.UNTIL_EXPORTED:
                buffer.add(spans)
            else:
                buffer.discard(spans)
            self._export(buffer, leaving)
            if retention is Retention.UNTIL_EXPORTED and self._route:
                self._route.after_export(buffer.discard)
        if hooks.has_finished():
            routes.flush()

    def hold(self) -> None:
        """Deliver nothing at all until `keep` is called."""
        self._held = True

    def keep(self) -> None:
        """Deliver the tape whatever the run's outcome, the sampler and the `keep` setting."""
        self._kept, self._held = True, False
        if self._buffer and not self._closed and self._pid == getpid():
            with self._lock:
                self._buffer.write()
                if self._find_route() and not self.exporting:
                    self._export_earlier(self._buffer)

    def activate(self) -> None:
        """Make the run's span the current one, so that the program's own spans share its trace."""
        if self._local or routes.provider(self._settings) is None:
            return
        from opentelemetry import context, trace

        self._find_route()
        flags = trace.TraceFlags(int(self._is_sampled()))
        state = self._parent.trace_state if self._parent else None
        own = trace.SpanContext(int(self.trace_id, 16), int(self.run_id, 16), False, flags, state)
        self._context_token = context.attach(trace.set_span_in_context(trace.NonRecordingSpan(own)))

    def deactivate(self) -> None:
        """Undo `activate`."""
        if self._context_token is not None:
            from opentelemetry import context

            context.detach(self._context_token)
            self._context_token = None

    def _begin(self, span: Span) -> SpanBuffer:
        if not _hooked:  # `uninstrument()` was called inside this run
            _hook_process()
        settings = self._settings
        self._service = routes.service_name(settings)
        self._buffer = SpanBuffer(
            settings.store, settings.store_cap, span.start_ns, self.trace_id, self.run_id
        )
        _open[self.run_id] = self
        return self._buffer

    def _find_route(self) -> Route | None:
        """Look the route up again, since a provider or its exporter may be set at any time."""
        if not self._local:
            self._route = routes.find(self._settings, self._otlp_target)
        return self._route

    def _otlp_target(self) -> OtlpTarget | None:
        """Read the environment once for a run, since doing so for each step is slow."""
        if not self._target_is_read:
            self._target, self._target_is_read = environment.otlp_target(), True
        return self._target

    def _is_sampled(self) -> bool:
        if self._sampled is None:
            if self._parent:
                self._sampled = self._parent.trace_flags.sampled
            elif self._route:
                self._sampled = True  # if the user's sampler raises
                with failsafe("the sampler's decision"):
                    self._sampled = self._route.samples(self.trace_id)
        return self._sampled is not False

    def _retention(self, important: bool) -> Retention:
        settings = self._settings
        return policy.retention(
            settings.keep,
            has_route=self._route is not None,
            sampled=self._is_sampled(),
            important=important,
            store_chosen=settings.store.named or settings.under_command,
        )

    def _arrange(self, span: Span, pieces: list[str], important: bool) -> tuple[list[Span], list[Span]]:
        """Put the pieces on spans. Return all of those spans, and the ones that are to be exported now.

        If the tape starts to leave with them, what was held back is exported first.
        """
        route = self._route
        span.service = self._service
        if route is None:
            self.exporting = False
            return wire.spread(span, pieces, _ATTRIBUTES_A_SPAN, self.new_id), []
        room = route.attributes_a_span
        export = policy.export(self._settings.keep, sampled=self._is_sampled(), important=important)
        if export is Export.SPAN_AND_TAPE:
            if self._buffer and not self.exporting:
                self._export_earlier(self._buffer)
            spans = wire.spread(span, pieces, room, self.new_id)
            return spans, spans
        self.exporting = False
        if export is Export.NOTHING or span.name == SPILL_NAME:
            return wire.spread(span, pieces, room, self.new_id), []
        # The tape goes on children of the span, which can follow it if the run fails.
        self._sent_without_tape = True
        end = span.end_ns
        child = Span(span.trace_id, self.new_id(), span.span_id, SPILL_NAME, end, end, service=span.service)
        return [span, *wire.spread(child, pieces, room, self.new_id)], [span]

    def _export_earlier(self, buffer: SpanBuffer) -> None:
        """Export what was held back, or was recorded before there was a route."""
        self.exporting = True
        with failsafe("the export of spans"):
            spans = filter(has_tape, buffer.spans()) if self._sent_without_tape else buffer.spans()
            if buffer.large and self._route:
                self._route.enqueue_backlog(_queued(buffer, spans))
            else:
                self._export(buffer, list(spans))

    def _export(self, buffer: SpanBuffer, spans: list[Span]) -> None:
        if spans and self._route:
            try:
                self._route.send(list(_queued(buffer, spans)), promptly=self.exporting)
            except Exception as error:
                buffer.keep_unexported(spans)
                fault(error, "the export of spans")


def _queued(buffer: SpanBuffer, spans: Iterable[Span]) -> Iterator[QueuedSpan]:
    for span in spans:
        yield QueuedSpan(span, weigh(span), buffer.keep_unexported)


def shut_down() -> None:
    """Export what waits, and take off all that delivery has put in place. A later run puts it back."""
    global _hooked
    with untracked():
        routes.close()
    if _hooked and not _open and process_scope() is None:
        _hooked = False
        hooks.forget(_save_open_runs)
        hooks.forget(_leave_runs_to_parent)


def _hook_process() -> None:
    global _hooked
    _restart_span_ids()
    hooks.before_exit(_save_open_runs)
    hooks.after_fork(_leave_runs_to_parent)
    _hooked = True


def _restart_span_ids() -> None:
    """Count from a random start in random odd strides, which repeats no 64-bit id.

    That draws nothing from the program's `random`, and unlike `os.urandom` it never gives up the GIL.
    """
    global _span_ids
    _span_ids = itertools.count(
        int.from_bytes(native_os.urandom(8)), int.from_bytes(native_os.urandom(8)) | 1
    )


def _save_open_runs() -> None:
    """Export all that waits as the process ends. A run that this cuts short counts as one to keep."""
    for reference in _open.valuerefs():
        delivery = reference()
        # Another thread may be stuck in the user's exporter, holding the lock.
        if delivery and not delivery._held and delivery._lock.acquire(timeout=0.2):
            try:
                with failsafe("a run that was cut short"):
                    delivery.keep()
            finally:
                delivery._lock.release()
    routes.flush()


@runtime_checkable
class _Recording(Protocol):
    """The part of a recording that delivery, which lies below it, may call."""

    def abandon(self) -> None: ...


def _leave_runs_to_parent() -> None:
    """In a forked child, stop the runs that are the parent's, and send none of their spans."""
    _restart_span_ids()
    _open.clear()
    routes.leave_to_parent()
    scope = current()
    if scope and not scope.session.replaying and isinstance(scope.session, _Recording):
        scope.session.abandon()
