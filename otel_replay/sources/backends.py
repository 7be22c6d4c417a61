"""The base class of a tracing back end's adapter."""

from otel_replay._storage.sources.backends import Backend, Search

__all__ = ["Backend", "Search"]
