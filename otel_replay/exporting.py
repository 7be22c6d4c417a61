"""Writes one run to a file, to share or to test against."""

from __future__ import annotations

from otel_replay._storage.export_file import dumps, write_private
from otel_replay._storage.sources.finding import find
from otel_replay._storage.sources.places import Name, StoreName
from otel_replay.tape import Tape

__all__ = ["export"]


def export(trace: Name, path: Name, source: Name | None = None, store: StoreName = None) -> Tape:
    """Write a run to `path`, from which `load` and `replay` can read it. A damaged one is refused."""
    found = find(trace, source, store)
    write_private(path, dumps(found.run))
    return found.tape
