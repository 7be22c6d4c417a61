"""The route through the program's own tracer provider, with its processors and exporters."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import (
    ConcurrentMultiSpanProcessor,
    SpanLimits,
    SynchronousMultiSpanProcessor,
    Tracer,
    TracerProvider,
    sampling,
)
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import INVALID_SPAN, Link, NonRecordingSpan, SpanKind, Status, StatusCode

from otel_replay._boundary import Patcher, failsafe, require, untracked
from otel_replay._data.spans import Span
from otel_replay._deliver.log import warn_of
from otel_replay._deliver.route import Route, span_context, spare_seeded_random
from otel_replay._deliver.worker import PATIENCE, QueuedSpan, store_instead
from otel_replay._storage.otlp_json import SCOPE

_ERROR = Status(StatusCode.ERROR)


class _ChosenIds(IdGenerator, threading.local):
    """Makes the SDK give a span the ids that it has on the tape."""

    span: Span

    def generate_span_id(self) -> int:
        return int(self.span.span_id, 16)

    def generate_trace_id(self) -> int:
        return int(self.span.trace_id, 16)


class UserProviderRoute(Route):
    """Starts and ends each span on a tracer of the user's provider.

    A batch processor silently drops what overflows its queue. So spans go straight in only while little
    of ours is in that queue. Beyond that they wait here, and the thread flushes the queue between batches.
    `before_shutdown` is called when the provider is about to shut down.
    """

    def __init__(self, provider: Any, patch: Patcher, before_shutdown: Callable[[], None]) -> None:
        self.provider = provider
        sdk = _sdk_provider(provider)
        if sdk is None:
            super().__init__(SpanLimits(), getattr(provider, "sampler", sampling.ALWAYS_ON))
        else:
            require(sdk, "_span_limits", "_active_span_processor")
            super().__init__(sdk._span_limits, sdk.sampler)
        self._shared_patch, self._hooks = patch, Patcher("export")
        self._ids = _ChosenIds()
        self._tracer = (sdk or provider).get_tracer(SCOPE)
        self._sets_ids = isinstance(self._tracer, Tracer)
        self._shut_down = isinstance(self._tracer, trace.NoOpTracer)
        self._unflushed_bytes = self._unflushed_spans = 0  # given to the provider since its last flush

        root: Any = sdk._active_span_processor if sdk else None
        self._force_flush = root.force_flush if root else getattr(provider, "force_flush", None)
        is_group = isinstance(root, SynchronousMultiSpanProcessor | ConcurrentMultiSpanProcessor)
        self._group: Any = root if is_group else None
        self._processors: tuple[object, ...] = ()
        self._queues: list[Any] = []  # the batch processors'
        self._synchronous = False  # every processor exports a span as it ends
        if is_group:
            require(root, "_span_processors")
        if isinstance(self._tracer, Tracer):
            require(self._tracer, "_span_limits", "sampler", "id_generator")
            # We keep to the limits ourselves. The SDK would evict pieces for a processor's attributes.
            unset = SpanLimits.UNSET
            self._tracer._span_limits = SpanLimits(max_span_attributes=unset, max_span_attribute_length=unset)
            self._tracer.sampler, self._tracer.id_generator = sampling.ALWAYS_ON, self._ids
        spare_seeded_random(patch)
        if root:
            self._hook(root, before_shutdown)

    def has_destination(self) -> bool:
        """Whether the provider passes spans on. It raises `Moved` for a processor that it can't feed."""
        if self._shut_down or self._group is None:
            return not self._shut_down
        if (processors := self._group._span_processors) is not self._processors:
            self._inspect(processors)
        return bool(processors)

    def send(self, queued_spans: list[QueuedSpan], promptly: bool) -> None:
        if self._shut_down:
            return store_instead(queued_spans)
        if not self._synchronous and not self._reserve(queued_spans):
            self.enqueue(queued_spans)
        else:
            try:
                given = self._give_all(queued_spans)
            except Exception as error:  # the user's processor
                given = False
                warn_of(error, "Could not export spans: %r", error)
            if not given:
                store_instead(queued_spans)
        if promptly and not (self._synchronous or self._flush_due):
            self.flush_soon()

    def after_export(self, callback: Callable[[], None]) -> None:
        if self._shut_down or (self._synchronous and self.idle):
            callback()
        else:
            super().after_export(callback)

    def export(self, batch: list[QueuedSpan]) -> bool:
        self.flush_destination()
        if self._shut_down:
            return False
        with self._changed:
            self._unflushed_bytes += sum(queued.weight for queued in batch)
            self._unflushed_spans += len(batch)
        return self._give_all(batch)

    def flush_destination(self) -> None:
        size, count = self._unflushed_bytes, self._unflushed_spans
        if self._force_flush and not self._shut_down:
            self._force_flush()
        with self._changed:
            self._unflushed_bytes -= size
            self._unflushed_spans -= count

    def unhook(self) -> None:
        self._hooks.undo()

    def _inspect(self, processors: tuple[object, ...]) -> None:
        """Learn how fast these processors may be fed. The program can add one at any time."""
        queues = []
        for processor in processors:
            if type(processor) is BatchSpanProcessor:
                require(processor, "_batch_processor._queue.maxlen")
            # A vendor's processor may be built in the same way.
            queue = getattr(getattr(processor, "_batch_processor", None), "_queue", None)
            if queue is not None and getattr(queue, "maxlen", None):
                queues.append(queue)
        self.batch_spans = max(min([Route.batch_spans, *(queue.maxlen // 4 for queue in queues)]), 1)
        self._synchronous = all(type(processor) is SimpleSpanProcessor for processor in processors)
        self._queues, self._processors = queues, processors
        spare_seeded_random(self._shared_patch)

    def _reserve(self, queued_spans: list[QueuedSpan]) -> bool:
        """Count these spans as given to the provider, if it has room for them now."""
        with self._changed:
            size, count = self._unflushed_bytes, self._unflushed_spans + len(queued_spans)
            for queued in queued_spans:
                size += queued.weight
            if size > self.batch_bytes or count > self.batch_spans or not self.idle:
                return False
            for queue in self._queues:
                if len(queue) > queue.maxlen // 2:
                    return False
            self._unflushed_bytes, self._unflushed_spans = size, count
            return True

    def _give_all(self, queued_spans: list[QueuedSpan]) -> bool:
        """Give spans to the provider. It returns False if the program has disabled our tracer."""
        for span, _, _ in queued_spans:
            self._ids.span = span
            # Where we can't choose the ids, only a parent can name the trace.
            parent_id = span.parent_id or (None if self._sets_ids else span.span_id)
            parent = NonRecordingSpan(span_context(span.trace_id, parent_id)) if parent_id else INVALID_SPAN
            context = trace.set_span_in_context(parent)
            kind = SpanKind.CLIENT if span.client else SpanKind.INTERNAL
            links = [Link(span_context(*link)) for link in span.links]
            started = self._tracer.start_span(span.name, context, kind, span.attributes, links, span.start_ns)
            if self._sets_ids and not started.is_recording():
                return False
            if span.error:
                started.set_status(_ERROR)
            started.end(span.end_ns)
        return True

    def _hook(self, processor: Any, before_shutdown: Callable[[], None]) -> None:
        """Make the provider's flush and shutdown, its own at exit too, cover the spans that wait here."""
        force_flush, shutdown = processor.force_flush, processor.shutdown

        def flushing(timeout_millis: int = 30_000) -> Any:
            flushed = True
            with untracked(), failsafe("the export of spans"):
                flushed = self.settled or self.flush(patience=min(timeout_millis / 1000, PATIENCE))
            return force_flush(timeout_millis) and flushed

        def shutting_down() -> Any:
            if self._hooks.on:
                with failsafe("the end of the process's run"):
                    before_shutdown()
                with untracked(), failsafe("the export of spans"):
                    if not self.settled:
                        self.flush(last=True)
            self._shut_down = True
            return shutdown()

        self._hooks.set(processor, "force_flush", flushing)
        self._hooks.set(processor, "shutdown", shutting_down)


def _sdk_provider(provider: object) -> TracerProvider | None:
    """Return the SDK's provider: this one, or the one that a vendor's wrapper holds."""
    for candidate in provider, getattr(provider, "provider", None):
        if isinstance(candidate, TracerProvider):
            return candidate
    return None
