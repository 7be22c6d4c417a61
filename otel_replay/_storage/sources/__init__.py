"""Everything from the name of a trace to its spans: the store, files and tracing back ends."""

from otel_replay._storage.sources.finding import load
from otel_replay._storage.sources.listing import list_runs

__all__ = ["list_runs", "load"]
