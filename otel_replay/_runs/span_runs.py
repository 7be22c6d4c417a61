"""Makes a run of each outermost local span: a web request, a job.

The SDK tells no hook of an unsampled span, or of a span becoming the current one, so both are patched.
"""

from __future__ import annotations

import functools
import sys
from contextvars import ContextVar, Token
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, enter, leave
from otel_replay._deliver.delivery import Delivery
from otel_replay._record.session import Recording
from otel_replay._runs.opening import Run, open_run
from otel_replay._settings import settings

_TAG = "_otel_replay_run"

# The web request that this context serves, which takes the run of the next server span.
request: ContextVar[Any] = ContextVar("otel_replay.request", default=None)


class SpanRun:
    """A span that starts a run once it becomes current. The run ends when nothing holds it any more."""

    __slots__ = ("entered", "error", "failed", "held", "name", "run", "server", "span", "span_ended")

    def __init__(self, span: Any, name: str, server: bool) -> None:
        self.span, self.name, self.server = span, name, server
        self.run: Run | None = None
        self.entered: dict[int, tuple[object, Token[Scope | None], BaseException | None]] = {}
        self.error: BaseException | None = None
        self.failed = self.span_ended = self.held = False

    def open(self) -> Run | None:
        span = self.span
        run = open_run(self.name, "span", self._record)
        if not run.owner:
            self._untag()
            return None
        self.run = run
        span.end = self._end
        if not span.is_recording():
            span.set_status = self._set_status
        if self.server and (exchange := request.get()):
            self.held = exchange.take(self)
        return run

    def _record(self) -> Recording:
        chosen = settings()
        return Recording(
            self.name, "span", Delivery(chosen, parent=self.span.get_span_context()), chosen, True
        )

    def _set_status(self, status: Any, description: str | None = None) -> None:
        self.failed = getattr(status, "status_code", status).name == "ERROR"

    def _end(self, *args: Any, **kwargs: Any) -> None:
        span = self.span
        type(span).end(span, *args, **kwargs)
        self.span_ended = True
        self.settle()

    def settle(self) -> None:
        # A server's span ends with the response, before an exception gets out or background tasks run.
        if self.span_ended and not self.held and not (self.server and self.entered):
            if not self.error and any(before is not sys.exception() for *_, before in self.entered.values()):
                self.error = sys.exception()
            self.close(self.error)

    def close(self, error: BaseException | None) -> None:
        run, self.run = self.run, None
        if run is None:
            return
        span, recording = self.span, run.recording
        self._untag()
        if recording and recording.emitter.dormant:
            recording.abandon()
            return
        if recording:
            recording.name = getattr(span, "name", self.name)
        status = getattr(span, "status", None)
        run.close(error, self.failed or (status is not None and not status.is_ok))

    def _untag(self) -> None:
        """Also frees the span at once, which a cycle would leave to the garbage collector."""
        fields = self.span.__dict__
        fields.pop("end", None)
        fields.pop("set_status", None)
        if not self.entered:
            fields.pop(_TAG, None)


def _is_free(scope: Scope | None) -> bool:
    """Whether a span that starts here may be a run: not inside a step, nor in a run that it would join."""
    return scope is not None and getattr(scope.session, "kind", "process") == "process"


def install(sdk: Any, patch: Patcher) -> None:
    from opentelemetry import context
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation import _SPAN_KEY

    runtime = context._RUNTIME_CONTEXT
    real_start, real_attach, real_detach = sdk.Tracer.start_span, runtime.attach, runtime.detach
    get_current = runtime.get_current
    outgoing = (SpanKind.CLIENT, SpanKind.PRODUCER)

    @functools.wraps(real_start)
    def start_span(tracer: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        # Ids, samplers and processors are telemetry. Their reads stay off the tape, the quick way.
        token = enter(scope and scope.session.background)
        try:
            span = real_start(tracer, name, *args, **kwargs)
        finally:
            leave(token)
        if _is_free(scope):
            kind = args[1] if len(args) > 1 else kwargs.get("kind")
            if kind not in outgoing and span.get_span_context().is_valid:
                setattr(span, _TAG, SpanRun(span, str(name), kind is SpanKind.SERVER))
        return span

    def attach(context: Any) -> Any:
        token = real_attach(context)
        tagged = getattr(context.get(_SPAN_KEY), _TAG, None) if context else None
        if tagged and not tagged.span_ended and _is_free(scope := current()):
            run = tagged.run
            if run is None:
                run = tagged.open() if getattr(tagged.span, "end_time", None) is None else None
            elif scope and scope.session is run.scope.session:
                run = None
            if run:
                tagged.entered[id(token)] = token, enter(run.scope), sys.exception()
        return token

    def detach(token: Any) -> None:
        context = get_current()
        tagged = getattr(context.get(_SPAN_KEY), _TAG, None) if context else None
        if tagged and (entry := tagged.entered.pop(id(token), None)):
            leave(entry[1])
            if (raised := sys.exception()) is not entry[2]:
                tagged.error = raised
            if tagged.run:
                tagged.settle()
            else:
                tagged._untag()
        real_detach(token)

    patch.set(sdk.Tracer, "start_span", start_span)
    patch.set(runtime, "attach", attach)
    patch.set(runtime, "detach", detach)
