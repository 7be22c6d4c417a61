"""Makes a run of each outermost local span, such as a job's, unless it is part of a request's run.

The SDK tells no hook of an unsampled span, or of a span becoming the current one, so both are patched.
These patches run for every span of the program, so they handle their own faults in the cheapest way.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import Token
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, enter, fault, leave, require, require_parameters
from otel_replay._data.tasks import is_queued_work
from otel_replay._deliver.delivery import Delivery
from otel_replay._runs.lasting import Lasting
from otel_replay._runs.opening import Run, leaves_room, open_run
from otel_replay._runs.request_run import RequestRecording, request, resending
from otel_replay._settings import settings
from otel_replay.tape import RunKind

_TAG = "_otel_replay_run"  # the attribute of a span that holds its `SpanRun`
_WHAT = "a span's run"

# For one time that a span was made current: OpenTelemetry's token, held so that its id stays its own,
# the token to leave the run with, and the exception that was being handled at the time.
_Entry = tuple[object, Token[Scope | None], BaseException | None]


class SpanRun:
    """A span that starts a run once it becomes current. The run ends when nothing holds it any more."""

    __slots__ = ("entered", "error", "failed", "held", "name", "run", "server", "span", "span_ended")

    def __init__(self, span: Any, name: str, server: bool) -> None:
        self.span, self.name, self.server = span, name, server
        self.run: Run | None = None
        self.entered: dict[int, _Entry] = {}  # by the id of OpenTelemetry's token
        self.error: BaseException | None = None
        self.failed = self.span_ended = self.held = False

    def attached(self, token: object) -> None:
        """Enter the run, which starts the first time, now that the span has been made the current one."""
        if self.span_ended or not _is_free(scope := current()):
            return
        run = self.run
        if run is None:
            run = self._open() if getattr(self.span, "end_time", None) is None else None
        elif scope and scope.session is run.scope.session:
            return
        if run:
            self.entered[id(token)] = token, enter(run.scope), sys.exception()

    def detached(self, entry: _Entry) -> None:
        """Note the exception, if any, with which the span's block was left, and end the run if it is due."""
        if (raised := sys.exception()) is not entry[2]:
            self.error = raised
        if self.run:
            self._settle()
        else:
            self._untag()

    def close(self, error: BaseException | None) -> None:
        """End the run, now or once the work that it left behind has ended."""
        run, self.run = self.run, None
        if run is None:
            return
        span, session = self.span, run.scope.session
        self._untag()
        status = getattr(span, "status", None)  # an unsampled span has neither
        failed = self.failed or (status is not None and not status.is_ok)
        if isinstance(session, Lasting):
            session.name = getattr(span, "name", self.name)
            session.finish(error, failed)
        elif session.replaying:
            from otel_replay._runs import leftovers  # a process that only records never loads the replay

            leftovers.end_when_over(session, functools.partial(run.close, error, failed))
        else:
            run.close(error, failed)

    def _open(self) -> Run | None:
        """Start the run and watch for the span's end, unless the span turns out to be part of another run."""
        span = self.span
        run = open_run(self.name, RunKind.SPAN, self._record)
        if not run.owner:
            self._untag()
            return None
        self.run = run
        span.end = self._end
        if not span.is_recording():
            span.set_status = self._set_status
        self.held = resending.get()
        return run

    def _record(self) -> Lasting:
        chosen = settings()
        delivery = Delivery(chosen, parent=self.span.get_span_context())
        return Lasting(self.name, RunKind.SPAN, delivery, chosen, implicit=True)

    def _set_status(self, status: Any, description: str | None = None) -> None:
        """Stand in for the method of an unsampled span, which takes anything and forgets it."""
        code = getattr(status, "status_code", status)
        self.failed = getattr(code, "name", None) == "ERROR"

    def _end(self, *args: Any, **kwargs: Any) -> None:
        """Stand in for the span's `end`."""
        span = self.span
        type(span).end(span, *args, **kwargs)
        self.span_ended = True
        try:
            self._settle()
        except Exception as error:
            fault(error, _WHAT)

    def _settle(self) -> None:
        """End the run if its span has ended and nothing holds it open."""
        # A server's span ends with the response, before an exception gets out or background tasks run.
        if self.span_ended and not self.held and not (self.server and self.entered):
            if not self.error and any(before is not sys.exception() for *_, before in self.entered.values()):
                self.error = sys.exception()
            self.close(self.error)

    def _untag(self) -> None:
        """Take our attributes off the span, which ends the cycle that would keep it in memory."""
        fields = self.span.__dict__
        fields.pop("end", None)
        fields.pop("set_status", None)
        if not self.entered:
            fields.pop(_TAG, None)


def _is_free(scope: Scope | None) -> bool:
    """Tell whether a span that starts here may be a run: it is in no step, and has no run to join."""
    if scope is None:
        return False
    if scope.session.replaying:  # before format 3, a request's run began with its server span
        return scope.session.format < 3 or not resending.get()
    return leaves_room(scope)


def install(sdk: Any, patch: Patcher) -> None:
    """Patch `opentelemetry.sdk.trace`, and the context in which OpenTelemetry keeps the current span."""
    from opentelemetry import context
    from opentelemetry.trace import propagation

    require(context, "_RUNTIME_CONTEXT.attach", "_RUNTIME_CONTEXT.detach", "_RUNTIME_CONTEXT.get_current")
    require(propagation, "_SPAN_KEY")
    require(sdk, "Tracer.start_span", "Span.end", "Span.end_time", "Span.name", "Span.status")
    require_parameters(sdk.Tracer.start_span, "name", "context", "kind")
    runtime, span_key = context._RUNTIME_CONTEXT, propagation._SPAN_KEY
    patch.set(sdk.Tracer, "start_span", _tagging(sdk.Tracer.start_span))
    patch.set(runtime, "attach", _entering(runtime.attach, span_key))
    patch.set(runtime, "detach", _leaving(runtime.detach, runtime.get_current, span_key))


def _tagging(real_start: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `Tracer.start_span` that gives a `SpanRun` to each span that may become a run.

    In a request's run, it keeps a span that would begin a new trace in the request's.
    """
    from opentelemetry.trace import SpanKind, get_current_span

    outgoing, server = (SpanKind.CLIENT, SpanKind.PRODUCER), SpanKind.SERVER
    incoming = server, SpanKind.CONSUMER

    @functools.wraps(real_start)
    def start_span(self: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        scope, served, tracer, is_part = current(), None, self, False
        kind = args[1] if len(args) > 1 else kwargs.get("kind")
        try:
            run = scope.session if scope else request.get()
            if isinstance(run, Lasting) and not run.ended and not (scope and _is_visitor(scope)):
                is_part, given = True, args[0] if args else kwargs.get("context")
                parent = get_current_span(given).get_span_context() if run.minds_spans else None
                if parent is not None and (parent.is_remote or not parent.is_valid):
                    if scope and kind not in outgoing and run.lets_go(scope, kind in incoming):
                        scope, is_part = current(), False
                    elif isinstance(run, RequestRecording):
                        served = run
                if served and parent and not parent.is_valid and (given is None or kind is server):
                    tracer, context = served.sharing_trace(self, kind is server)
                    if context is not None and not args:
                        kwargs["context"] = context
        except Exception as error:
            fault(error, _WHAT)
        # Ids, samplers and processors are telemetry. Their reads stay off the tape, the quick way.
        token = enter(scope and scope.session.background)
        try:
            span = real_start(tracer, name, *args, **kwargs)
            try:
                may_matter = served or (not is_part and _is_free(scope))
                if may_matter and kind not in outgoing and span.get_span_context().is_valid:
                    _tag(span, str(name), kind is server, served)
            except Exception as error:
                fault(error, _WHAT, scope.session if scope else None)
            return span
        finally:
            leave(token)

    return start_span


def _is_visitor(scope: Scope) -> bool:
    """Tell whether a task is an older worker, whose spans are runs of their own."""
    return bool(scope.task) and is_queued_work(scope.task)


def _tag(span: Any, name: str, is_server: bool, served: RequestRecording | None) -> None:
    """Watch a new span: as an outermost one of the request `served`, or else as a possible run."""
    if served is None:
        setattr(span, _TAG, SpanRun(span, name, is_server))
    elif (watched := served.watch(span, is_server)) and not span.is_recording():
        setattr(span, _TAG, watched)
        span.set_status = watched.set_status


def _entering(real_attach: Callable[[Any], Any], span_key: str) -> Callable[[Any], Any]:
    """Return an `attach` that enters the run of the span that it makes current."""

    def attach(context: Any) -> Any:
        token = real_attach(context)
        try:
            if context and (tagged := getattr(context.get(span_key), _TAG, None)):
                tagged.attached(token)
        except Exception as error:
            fault(error, _WHAT)
        return token

    return attach


def _leaving(
    real_detach: Callable[[Any], None], get_current: Callable[[], Any], span_key: str
) -> Callable[[Any], None]:
    """Return a `detach` that leaves the run which the matching `attach` entered."""

    def detach(token: Any) -> None:
        try:
            context = get_current()
            tagged = getattr(context.get(span_key), _TAG, None) if context else None
            if tagged and (entry := tagged.entered.pop(id(token), None)):
                if entry[1]:
                    leave(entry[1])
                tagged.detached(entry)
        except Exception as error:
            fault(error, _WHAT)
        finally:
            real_detach(token)

    return detach
