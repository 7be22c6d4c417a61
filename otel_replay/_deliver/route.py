"""What the two routes out of the process share. It imports the SDK, so it is loaded only once one is used."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import SpanLimits, sampling
from opentelemetry.trace import SpanContext, SpanKind, TraceFlags

from otel_replay import _wire as wire
from otel_replay._boundary import Patcher, require
from otel_replay._deliver.worker import ExportWorker, QueuedSpan
from otel_replay._storage.otlp_json import SCOPE

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_MOST_ATTRIBUTES = 128
_SHORTEST_PIECE = 80  # below this a piece's own header leaves no room
_MODULES_WITH_JITTER = ("common.http", "proto.grpc.exporter", "proto.http.trace_exporter")


class Route(ExportWorker):
    """A way to a collector, with the limits that spans must keep to on it.

    Making one raises `Moved` if the SDK lacks a private name that it needs.
    """

    def __init__(self, limits: SpanLimits, sampler: sampling.Sampler) -> None:
        super().__init__()
        require(context, "_SUPPRESS_INSTRUMENTATION_KEY")
        self._sampler: Any = sampler
        length, count = limits.max_span_attribute_length, limits.max_span_attributes
        self.piece_length = max(min(length or wire.LONGEST_PIECE, wire.LONGEST_PIECE), _SHORTEST_PIECE)
        self.attributes_a_span = _MOST_ATTRIBUTES if count is None else max(min(count, _MOST_ATTRIBUTES), 1)

    def samples(self, trace_id: str) -> bool:
        """Return the sampler's verdict on a new trace."""
        empty = trace.set_span_in_context(trace.INVALID_SPAN)
        verdict = self._sampler.should_sample(empty, int(trace_id, 16), SCOPE, SpanKind.INTERNAL, {}, ())
        return bool(verdict.decision.is_sampled())

    def send(self, queued_spans: list[QueuedSpan], promptly: bool) -> None:
        """Export spans without waiting. With `promptly`, they don't wait for the destination's own timer."""
        self.enqueue(queued_spans)

    def unhook(self) -> None:
        """Take off whatever this route has put on the user's objects."""

    @contextlib.contextmanager
    def exporting_context(self) -> Iterator[None]:
        """Keep the user's instrumentation from tracing the exporter's own requests."""
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            yield
        finally:
            context.detach(token)


def span_context(trace_id: str, span_id: str) -> SpanContext:
    """Return the context of a sampled span with these hexadecimal ids."""
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, _SAMPLED)


def spare_seeded_random(patch: Patcher) -> None:
    """Give the OTLP exporters that are loaded a generator of their own for their retry delays.

    They draw from `random` on each export, which would shift a sequence that the program has seeded.
    They take no generator as an argument, and restoring its state would race with the program's draws.
    """
    for name in _MODULES_WITH_JITTER:
        module = sys.modules.get(f"opentelemetry.exporter.otlp.{name}")
        if module and vars(module).get("random") is random:
            patch.set(module, "random", random.SystemRandom())
