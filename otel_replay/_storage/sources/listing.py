"""Recent runs, in the store or a source."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import orjson

from otel_replay import _wire as wire
from otel_replay._data.spans import RunSummary, Span
from otel_replay._storage.sources.files import Files, weight
from otel_replay._storage.sources.places import Name, StoreName, default_source, open_source, opened_store
from otel_replay._storage.sources.streams import MB
from otel_replay._storage.store import Entry
from otel_replay.errors import LimitExceeded, SourceError

_HELD = 32 * MB  # of spans, before finished runs are cut down to their summaries
_NAME = re.compile(rb',"name":("(?:[^"\\]|\\.)*")')


def list_runs(
    source: Name | None = None,
    store: StoreName = None,
    *,
    limit: int = 20,
    failed: bool = False,
    name: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[RunSummary]:
    """The newest runs first: those of `source`, or else of the store and `OTEL_REPLAY_SOURCE`.

    `name` is any part of a run's name, in any case. `since` and `until` bound its start.
    """
    wanted = _Filter(
        failed,
        (name or "").casefold(),
        since.timestamp() * 1e9 if since else 0,
        until.timestamp() * 1e9 if until else math.inf,
    )
    found = [] if source else list(islice(stored_runs(store, wanted), limit))
    if source := source or default_source():
        place = open_source(source)
        if isinstance(place, Files):
            spans = place.spans()
        else:
            from otel_replay._storage.sources.remote import SEARCH_DEPTH

            depth = max(limit, SEARCH_DEPTH) if name else limit
            spans = place.recent(depth, failed=failed, since=since, until=until)
        found += filter(wanted.fits, summaries(spans))
    return newest(found)[:limit]


@dataclass(frozen=True)
class _Filter:
    """Which runs a listing is to show."""

    failed: bool = False
    name: str = ""
    since_ns: float = 0
    until_ns: float = math.inf

    def fits(self, run: RunSummary) -> bool:
        in_time = self.since_ns <= run.start_ns < self.until_ns
        return in_time and self.name in run.name.casefold() and (run.failed or not self.failed)

    def may_fit(self, entry: Entry) -> bool:
        """Judged by the name of a run's file and the last of its spans, which is the run's own."""
        if (self.failed and not entry.failed) or not self.since_ns <= int(
            entry.path.name[:20]
        ) < self.until_ns:
            return False
        if self.name:
            with suppress(OSError, ValueError), open(entry.path, "rb", buffering=0) as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 8192, 0))
                if own := _NAME.match(file.read().partition(f'"spanId":"{entry.run_id}"'.encode())[2]):
                    return self.name in orjson.loads(own[1]).casefold()
        return True


def stored_runs(store: StoreName, wanted: _Filter | None = None) -> Iterator[RunSummary]:
    wanted = wanted or _Filter()
    with opened_store(store) as folder:
        for entry in filter(wanted.may_fit, folder.entries()):
            # One file that can't be read must not hide the others. Loading it by id says what is wrong.
            with suppress(SourceError, LimitExceeded):
                yield from filter(wanted.fits, summaries(Files([entry.path], "the store").spans()))


def summaries(spans: Iterable[Span]) -> Iterator[RunSummary]:
    """Holds only the spans of unfinished runs, however many runs go by."""
    held: list[Span] = []
    size = 0
    for span in spans:
        if not of_a_run(span):
            continue
        held.append(span)
        size += weight(span)
        if size > _HELD:
            runs = wire.runs(held)
            yield from (run.summary for run in runs if run.summary.closed)
            held, size = [kept for run in runs if not run.summary.closed for kept in run.spans], 0
    yield from (run.summary for run in wire.runs(held))


def of_a_run(span: Span) -> bool:
    return wire.OUTCOME_ATTRIBUTE in span.attributes or any(map(wire.is_tape, span.attributes))


def newest(runs: Iterable[RunSummary]) -> list[RunSummary]:
    """One row for each run, from its fullest copy."""
    fullest_last = sorted(runs, key=lambda run: (run.closed, run.steps))
    distinct = {(run.trace_id, run.run_id): run for run in fullest_last}
    return sorted(distinct.values(), key=lambda run: run.start_ns, reverse=True)
