"""Writes one run to a file, to share or to test against."""

from __future__ import annotations

from otel_replay._storage.export_file import dumps, write_private
from otel_replay._storage.sources.finding import find
from otel_replay._storage.sources.places import Name, StoreName
from otel_replay.tape import Tape

__all__ = ["export"]


def export(trace: Name, path: Name, source: Name | None = None, store: StoreName = None) -> Tape:
    """Write one run to a file, from which `load` and `replay` can read it.

    Args:
        trace: A trace id or its first digits, a link to the trace, the path of a file, or "last".
        path: The file to write. Only its owner may read it, and one that exists is replaced.
        source: The URL of a tracing back end, a file or a folder to read the run from, as for `load`.
        store: The folder of the local store to look in, if it is not the usual one.

    Returns:
        The tape of the run that was written.

    Raises:
        OtelReplayError: The run can't be found or is damaged, as for `load`. Nothing is written then.
    """
    found = find(trace, source, store)
    write_private(path, dumps(found.run))
    return found.tape
