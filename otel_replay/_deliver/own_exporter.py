"""The route through an OTLP exporter of our own, for a program that has no tracer provider."""

from __future__ import annotations

import importlib

from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from otel_replay._boundary import Patcher
from otel_replay._data.spans import Span
from otel_replay._deliver.environment import Transport
from otel_replay._deliver.route import Route, span_context, spare_seeded_random
from otel_replay._deliver.worker import QueuedSpan
from otel_replay._storage.otlp_json import SCOPE

_ERROR, _UNSET = Status(StatusCode.ERROR), Status(StatusCode.UNSET)


class OwnExporterRoute(Route):
    """Calls an exporter that the environment configures, and so learns of each batch that is lost."""

    def __init__(self, transport: Transport, patch: Patcher) -> None:
        module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
        defaults = TracerProvider(shutdown_on_exit=False)  # it reads the sampler's and resource's variables
        super().__init__(SpanLimits(), defaults.sampler)
        self._resource = defaults.resource
        self._scope = InstrumentationScope(SCOPE)
        self._exporter = module.OTLPSpanExporter()
        spare_seeded_random(patch)

    def export(self, batch: list[QueuedSpan]) -> bool:
        spans = [self._readable(queued.span) for queued in batch]
        return self._exporter.export(spans) is SpanExportResult.SUCCESS

    def close(self) -> None:
        super().close()
        self._exporter.shutdown()

    def _readable(self, span: Span) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            span_context(span.trace_id, span.span_id),
            span_context(span.trace_id, span.parent_id) if span.parent_id else None,
            self._resource,
            span.attributes,
            links=[Link(span_context(*link)) for link in span.links],
            kind=SpanKind.CLIENT if span.client else SpanKind.INTERNAL,
            status=_ERROR if span.error else _UNSET,
            start_time=span.start_ns,
            end_time=span.end_ns,
            instrumentation_scope=self._scope,
        )
