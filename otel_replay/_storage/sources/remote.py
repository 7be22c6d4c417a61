"""A back end as a source: short ids, searches, and answers that make no sense."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay._storage.sources.backends import Search, open_backend
from otel_replay._storage.sources.names import TraceName
from otel_replay.errors import OtelReplayError, SourceError

LOOKBACK = timedelta(days=7)  # the longest search that Tempo allows by default
SEARCH_DEPTH = 200  # runs looked through for a name or a short id, which no back end can search by


class Remote:
    """A back end as a source of spans. Whatever its adapter raises becomes a `SourceError`."""

    def __init__(self, url: str, *, named: bool = True) -> None:
        self._backend = open_backend(url, named=named)
        self.label = self._backend.client.url

    @property
    def problems(self) -> list[str]:
        return [self._backend.advice] if self._backend.advice else []

    def spans(self, wanted: TraceName) -> Iterator[Span]:
        with self._blamed():
            spans = self._backend.trace(wanted.padded) if wanted.padded else []
            if not spans and len(wanted.prefix) < 32:
                spans = list(self.recent(SEARCH_DEPTH))
        return (span for span in spans if wanted.matches(span.trace_id))

    def recent(
        self,
        limit: int,
        *,
        failed: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Span]:
        """Yield the spans of the newest `limit` failed runs and, unless `failed`, of as many others."""
        # The application's clock may be ahead of ours.
        end = until.astimezone(UTC) if until else datetime.now(UTC) + timedelta(minutes=5)
        start = since.astimezone(UTC) if since else end - LOOKBACK
        with self._blamed():
            for outcome in ("failed",) if failed else ("failed", "ok"):
                yield from self._backend.search(Search(wire.OUTCOME_ATTRIBUTE, outcome, start, end, limit))

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Adapters take an answer's shape on trust, so anything they raise is about the answer."""
        try:
            yield
        except OtelReplayError:
            raise
        except Exception as error:
            kind = type(self._backend).__name__
            raise SourceError(f"{self.label} did not answer as {kind} would: {error!r}.") from error
