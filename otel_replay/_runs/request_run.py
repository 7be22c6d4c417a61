"""The recording of a web request, and its place in a trace.

It starts before the application is called, and so before any server span. Its trace is therefore decided
only once somebody needs it: the server span's if there is one by then, or else that of the request's
`traceparent` header, or else a new one.
"""

from __future__ import annotations

import copy
import sys
from contextvars import ContextVar
from typing import Any, Protocol

from otel_replay._boundary import Scope, failsafe, untracked
from otel_replay._deliver.delivery import Delivery
from otel_replay._instrumentors.concurrency.unfinished import Unfinished
from otel_replay._runs.lasting import Lasting
from otel_replay._settings import settings
from otel_replay._wire import Event
from otel_replay.tape import RunKind


class Request(Protocol):
    """What a run needs to know of its request."""

    def name(self, route: str | None) -> str:
        """Return the method and the route, as in "POST /chat/{id}"."""

    def trace_headers(self) -> dict[str, str]:
        """Return the `traceparent` and `tracestate` headers, as far as it has them."""


class _NoParent:
    """Keeps a new delivery from joining the current span, which may be left over from an earlier request."""

    is_valid = False


_NO_PARENT: Any = _NoParent()


class _LateDelivery(Delivery):
    """A delivery that is told of its parent after it has been made."""

    def join(self, parent: Any) -> None:
        """Become a child of that span context. The trace id may change only before the first span."""
        self._parent, self.trace_id = parent, f"{parent.trace_id:032x}"


class _OneTrace:
    """An id generator that gives every new trace the same id, and leaves all else to `generator`."""

    def __init__(self, generator: Any, trace_id: str) -> None:
        self._generator, self._trace_id = generator, trace_id

    def generate_trace_id(self) -> int:
        return int(self._trace_id, 16)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


class OutermostSpan:
    """Watches a span that has no parent in the request, since its failure is the request's."""

    __slots__ = ("entered", "failed", "span")

    def __init__(self, span: Any) -> None:
        self.span, self.failed = span, False
        self.entered: dict[int, Any] = {}

    def attached(self, token: object) -> None:
        """Note the exception that is being handled as the span becomes the current one."""
        self.entered[id(token)] = token, None, sys.exception()

    def detached(self, entry: Any) -> None:
        """Note whether an exception has left the span's block."""
        self.failed |= isinstance(sys.exception(), Exception) and sys.exception() is not entry[2]

    def set_status(self, status: Any, description: str | None = None) -> None:
        """Stand in for the method of an unsampled span, which takes anything and forgets it."""
        self.failed = getattr(getattr(status, "status_code", status), "name", None) == "ERROR"

    def has_failed(self) -> bool:
        """Return the verdict, and let go of the span, which may hold this in turn."""
        span, self.span = self.span, None
        status = getattr(span, "status", None)  # an unsampled span has none
        return self.failed or (status is not None and not status.is_ok)


class RequestRecording(Lasting):
    """The run of one request. `server_span` is its server span, once that has started."""

    server_span: Any = None
    route: str | None = None  # what a framework's router has matched
    minds_spans = True
    _decided = False
    _remote: Any = None  # the context of the caller's span
    _outermost: tuple[OutermostSpan, ...] = ()

    def __init__(self, served: Request) -> None:
        chosen = settings()
        self._request: Request | None = served
        self._late = _LateDelivery(chosen, parent=_NO_PARENT)
        super().__init__("request", RunKind.SPAN, self._late, chosen, implicit=True)

    @property
    def trace_id(self) -> str:
        """The run's trace id, which never changes once it has been read."""
        if not self._decided:
            self._decided = True
            with untracked(), failsafe("the request's place in its trace", self):
                self._continue_callers_trace()
        return self._late.trace_id

    @trace_id.setter
    def trace_id(self, _: str) -> None:
        """The delivery holds it."""

    def sharing_trace(self, tracer: Any, is_server: bool) -> tuple[Any, Any]:
        """Return the tracer and the context with which to start a span that would begin a new trace."""
        if self.server_span is not None or (is_server and not self._decided):
            return tracer, None
        trace_id = self.trace_id
        if self._remote is not None and not is_server:
            from opentelemetry import trace

            return tracer, trace.set_span_in_context(trace.NonRecordingSpan(self._remote))
        tracer = copy.copy(tracer)
        tracer.id_generator = _OneTrace(tracer.id_generator, trace_id)
        return tracer, None

    def watch(self, span: Any, is_server: bool) -> OutermostSpan | None:
        """Take in a span that has no parent in the request. The first server span is the run's parent."""
        if self._request is None or self.server_span is not None:
            return None
        if is_server:
            self.server_span, self.minds_spans, context = span, False, span.get_span_context()
            if not self._decided or context.trace_id == int(self._late.trace_id, 16):
                self._join(context)
            else:
                self.emitter.links = ((f"{context.trace_id:032x}", f"{context.span_id:016x}"),)
        watched = OutermostSpan(span)
        self._outermost = (*self._outermost[-20:], watched)
        return watched

    def makes_room(self, scope: Scope, has_own_way: bool) -> bool:
        """Leave an untraced request to such a block, as long as the request has nothing worth a tape."""
        if has_own_way and self.server_span is None and self.emitter.dormant:
            self.mark_inexact("part of the request is a run of its own, which record() made")
            return True
        return super().makes_room(scope, has_own_way)

    def finish(self, error: BaseException | None, failed: bool) -> None:
        for watched in self._outermost:
            failed |= watched.has_failed()
        if not self.emitter.dormant or Unfinished in self.states:  # it may leave a tape
            self._describe()
        self._request, self._outermost = None, ()
        super().finish(error, failed)

    def _forget(self) -> None:
        super()._forget()
        self.emitter.notes = self.server_span = None  # a connection's context may keep this for long

    def _event(self) -> Event:
        if not self._has_event:
            self._describe()
        return super()._event()

    def _describe(self) -> None:
        """Decide the run's name and trace, while the request is at hand."""
        header = self.emitter.header
        header.trace_id = self.trace_id
        if self._request:
            with failsafe("the request's name", self):
                self.name = getattr(self.server_span, "name", None) or self._request.name(self.route)
        if not self._has_event:
            header.name = self.name

    def _continue_callers_trace(self) -> None:
        if self._request and (headers := self._request.trace_headers()):
            from opentelemetry import trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            remote = trace.get_current_span(TraceContextTextMapPropagator().extract(headers))
            if remote.get_span_context().is_valid:
                self._remote = remote.get_span_context()
                self._join(self._remote)

    def _join(self, parent: Any) -> None:
        self._decided = True
        self._late.join(parent)


# The run of the request that this context serves. Unlike the scope, it stays the same inside a step.
request: ContextVar[RequestRecording | None] = ContextVar("otel_replay.request", default=None)
# True where a replay sends a request again, and so ends the run itself.
resending: ContextVar[bool] = ContextVar("otel_replay.resending", default=False)
