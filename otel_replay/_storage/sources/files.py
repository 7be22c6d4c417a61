"""Spans from a file, a folder of rotated files or standard input."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from otel_replay._data.spans import Span
from otel_replay._storage.sources.names import TraceName
from otel_replay._storage.sources.progress import progress
from otel_replay._storage.sources.streams import MB, NotTraces, Reader
from otel_replay.errors import SourceError, TraceNotFound


class Files:
    """Files that hold spans, as one source. `problems` names what the last reading had to skip."""

    def __init__(self, paths: Sequence[str | Path], label: str) -> None:
        self.paths = paths
        self.label = label
        self.problems: list[str] = []

    @classmethod
    def at(cls, path: str) -> Files:
        """Return the source for a file, for every file under a folder, or for standard input ("-")."""
        if path == "-":
            return cls([path], "standard input")
        path = os.path.expanduser(path)
        if not os.path.exists(path):
            raise TraceNotFound(f"There is no file or folder {path!r}.")
        if not os.path.isdir(path):
            return cls([path], path)
        inside = sorted(Path(path).rglob("*"))
        return cls([file for file in inside if file.is_file() and not file.name.startswith(".")], path)

    def spans(self, wanted: TraceName | None = None) -> Iterator[Span]:
        """Yield the spans of the `wanted` trace, or all. Raise `SourceError` if no file holds any trace."""
        self.problems = []
        recognised = False
        size = sum(map(_size, self.paths))
        with progress(f"Reading {self.label}", size, show=size > 32 * MB) as advance:
            for path in self.paths:
                reader = Reader("standard input" if path == "-" else str(path), wanted)
                try:
                    for span in _read(path, reader, advance):
                        if wanted is None or wanted.matches(span.trace_id):
                            yield span
                except OSError as error:
                    reader.problem = error.strerror or str(error)
                recognised |= reader.recognised
                if reader.problem:
                    self.problems.append(f"{reader.label}: {reader.problem}")
        if self.problems and not recognised:
            raise SourceError(
                f"Cannot read {self.problems[0]}. "
                "Expected a Collector's export, or a trace downloaded from Jaeger, Tempo or Zipkin."
            )


def _read(path: str | Path, reader: Reader, advance: Callable[[float], None]) -> Iterator[Span]:
    """Yield the spans of one file, telling `advance` how many bytes were read."""
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file, suppress(NotTraces):

        def read(size: int) -> bytes:
            data = file.read(size)
            advance(len(data))
            return data

        yield from reader.spans(read)


def _size(path: str | Path) -> int:
    try:
        return os.path.getsize(path)
    except OSError:  # rotated away since it was listed, or standard input
        return 0


def weight(span: Span) -> int:
    """About how many bytes a span holds."""
    return 500 + sum(100 + len(value) for value in span.attributes.values() if isinstance(value, str))
