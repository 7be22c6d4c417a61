"""The two routes out of the process. This module imports the SDK, so it is loaded only when one is used."""

from __future__ import annotations

import importlib
import random
import sys
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, Tracer, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from otel_replay import _wire as wire
from otel_replay._boundary import Patcher, untracked
from otel_replay._data.spans import Span
from otel_replay._deliver.worker import PATIENCE, ExportWorker, QueuedSpan, rescue
from otel_replay._storage.store import SCOPE

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_ERROR, _UNSET = Status(StatusCode.ERROR), Status(StatusCode.UNSET)
_SHORTEST_PIECE = 80  # below this a piece's own header leaves no room
_JITTERING = ("common.http", "proto.grpc.exporter", "proto.http.trace_exporter")


class Route(ExportWorker):
    exports = True

    def __init__(self, provider: Any) -> None:
        super().__init__()
        self._provider = provider
        limits = getattr(provider, "_span_limits", None) or SpanLimits()
        length, count = limits.max_span_attribute_length, limits.max_span_attributes
        self.piece_length = max(min(length or wire.LONGEST_PIECE, wire.LONGEST_PIECE), _SHORTEST_PIECE)
        self.room = max(min(128 if count is None else count, 128), 1)
        # Exporters draw their retry jitter from `random`, which would shift the program's seeded sequence.
        for name in _JITTERING:
            module = sys.modules.get(f"opentelemetry.exporter.otlp.{name}")
            if module and getattr(module, "random", None) is random:
                vars(module)["random"] = random.SystemRandom()

    def samples(self, trace_id: str) -> bool:
        """The sampler's verdict on a new trace."""
        sampler = getattr(self._provider, "sampler", sampling.ALWAYS_ON)
        empty = trace.set_span_in_context(trace.INVALID_SPAN)
        verdict = sampler.should_sample(empty, int(trace_id, 16), SCOPE, SpanKind.INTERNAL, {}, ())
        return bool(verdict.decision.is_sampled())

    def send(self, queued_spans: list[QueuedSpan]) -> None:
        self.post(queued_spans)

    def disown(self) -> None:
        """In a forked child."""


class Private(Route):
    """An OTLP exporter set by the environment. Unlike a batch processor, we learn what it loses."""

    linger = 1.0

    def __init__(self, protocol: str) -> None:
        module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
        super().__init__(TracerProvider(shutdown_on_exit=False))
        self._exporter = module.OTLPSpanExporter()
        self._scope = InstrumentationScope(SCOPE)

    def carry(self, spans: list[Span]) -> bool:
        return self._exporter.export(list(map(self._readable, spans))) is SpanExportResult.SUCCESS

    def _readable(self, span: Span) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            context(span.trace_id, span.span_id),
            context(span.trace_id, span.parent_id) if span.parent_id else None,
            self._provider.resource,
            span.attributes,
            links=[Link(context(*link)) for link in span.links],
            kind=SpanKind.CLIENT if span.client else SpanKind.INTERNAL,
            status=_ERROR if span.error else _UNSET,
            start_time=span.start_ns,
            end_time=span.end_ns,
            instrumentation_scope=self._scope,
        )


class _ChosenIds(IdGenerator, threading.local):
    span: Span

    def generate_span_id(self) -> int:
        return int(self.span.span_id, 16)

    def generate_trace_id(self) -> int:
        return int(self.span.trace_id, 16)


class Users(Route):
    """The user's provider. A batch processor drops what overflows and never says, so it is fed slowly.

    Spans go straight in while little of ours is in its queue. Beyond that they wait here, and the
    courier flushes the queue between batches.
    """

    def __init__(self, provider: Any, before_shutdown: list[Callable[[], None]]) -> None:
        if not isinstance(provider, TracerProvider):  # a vendor's wrapper may hold the real one
            inner = getattr(provider, "provider", None)
            provider = inner if isinstance(inner, TracerProvider) else provider
        super().__init__(provider)
        self._ids = _ChosenIds()
        self._tracer = tracer = provider.get_tracer(SCOPE)
        self._processor = getattr(provider, "_active_span_processor", None)
        self._force_flush = getattr(self._processor or provider, "force_flush", lambda *_: None)
        self._given = [0, 0]  # bytes and spans, since the last flush
        self._shut = isinstance(tracer, trace.NoOpTracer)
        self._patch = Patcher("export")
        if isinstance(tracer, Tracer):
            # We keep to the limits ourselves. The SDK would evict pieces for a processor's attributes.
            tracer._span_limits = SpanLimits(
                max_span_attributes=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET
            )
            tracer.sampler, tracer.id_generator = sampling.ALWAYS_ON, self._ids
        if self._processor is not None:
            self._hook(self._processor, before_shutdown)

    @property
    def exports(self) -> bool:  # type: ignore[override]
        enabled = getattr(self._tracer, "_is_enabled", lambda: True)
        return not self._shut and bool(self._processors()) and enabled()

    def send(self, queued_spans: list[QueuedSpan]) -> None:
        if self._shut:
            return rescue(queued_spans)
        processors = self._processors()
        if all(type(processor) is SimpleSpanProcessor for processor in processors):
            for queued in queued_spans:
                self._give(queued.span)
            return
        queues = [queue for processor in processors if (queue := _queue(processor)) is not None]
        self.batch_spans = max(min([512, *(queue.maxlen // 4 for queue in queues)]), 1)
        with self._changed:
            given = self._given
            size, count = (
                given[0] + sum(queued.weight for queued in queued_spans),
                given[1] + len(queued_spans),
            )
            crowded = any(len(queue) > queue.maxlen // 2 for queue in queues)
            if not self.idle or crowded or size > self.batch_bytes or count > self.batch_spans:
                return self.post(queued_spans)
            given[:] = size, count
        for queued in queued_spans:
            self._give(queued.span)

    def carry(self, spans: list[Span]) -> bool:
        self.settle()
        if self._shut:
            return False
        self._given[:] = sum(queued.weight for queued in self._carrying), len(spans)
        for span in spans:
            self._give(span)
        return True

    def settle(self) -> None:
        size, count = self._given
        self._force_flush()
        with self._changed:
            self._given[:] = self._given[0] - size, self._given[1] - count

    def disown(self) -> None:
        self._patch.undo()

    def _processors(self) -> tuple[Any, ...]:
        return getattr(self._processor, "_span_processors", (None,))

    def _give(self, span: Span) -> None:
        self._ids.span = span
        parent_id = span.parent_id
        if not parent_id and not isinstance(self._tracer, Tracer):  # only a parent can name the trace
            parent_id = span.span_id
        parent = NonRecordingSpan(context(span.trace_id, parent_id)) if parent_id else trace.INVALID_SPAN
        started = self._tracer.start_span(
            span.name,
            trace.set_span_in_context(parent),
            SpanKind.CLIENT if span.client else SpanKind.INTERNAL,
            span.attributes,
            [Link(context(*link)) for link in span.links],
            span.start_ns,
        )
        if span.error:
            started.set_status(_ERROR)
        started.end(span.end_ns)

    def _hook(self, processor: Any, before_shutdown: list[Callable[[], None]]) -> None:
        """The provider's flush and shutdown, its own at exit too, must cover what waits here."""
        shutdown = processor.shutdown

        def flushing(timeout_millis: float = 30_000) -> Any:
            with untracked():
                flushed = self.idle or self.flush(patience=min(timeout_millis / 1000, PATIENCE))
            return self._force_flush(timeout_millis) and flushed

        def shutting_down() -> Any:
            for action in before_shutdown:
                action()
            with untracked():
                if not self.idle:
                    self.flush(last=True)
            self._shut = True
            return shutdown()

        self._patch.set(processor, "force_flush", flushing)
        self._patch.set(processor, "shutdown", shutting_down)


def context(trace_id: str, span_id: str, sampled: bool = True) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, _SAMPLED if sampled else TraceFlags())


def _queue(processor: Any) -> Any:
    queue = getattr(getattr(processor, "_batch_processor", None), "_queue", None)
    return queue if getattr(queue, "maxlen", None) else None
