"""Reads spans from the JSON that tracing back ends answer with."""

from otel_replay._storage.sources.shapes import read_spans

__all__ = ["read_spans"]
