"""Recent runs, in the store or a source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from otel_replay import wire
from otel_replay.errors import LimitExceeded, SourceError
from otel_replay.sources.files import Files, weight
from otel_replay.sources.places import Name, StoreName, default_source, open_source, open_store
from otel_replay.sources.streams import MB
from otel_replay.spans import Span
from otel_replay.tape import RunSummary

_HELD = 32 * MB  # of spans, before finished runs are cut down to their summaries


def list_runs(
    source: Name | None = None,
    store: StoreName = None,
    *,
    limit: int = 20,
    failed: bool = False,
    name: str | None = None,
    since: datetime | None = None,
) -> list[RunSummary]:
    """The newest runs first: those of `source`, or else of the store and `OTEL_REPLAY_SOURCE`.

    `name` is any part of a run's name, in any case, and `since` the earliest start.
    """
    since_ns = since.timestamp() * 1e9 if since else 0

    def fits(run: RunSummary) -> bool:
        named = (name or "").casefold() in run.name.casefold()
        return named and (run.failed or not failed) and run.start_ns >= since_ns

    found = [] if source else stored_runs(store, limit, fits, failed=failed, since_ns=since_ns)
    if source := source or default_source():
        place = open_source(source)
        if isinstance(place, Files):
            spans = place.spans()
        else:
            from otel_replay.sources.remote import SEARCH_DEPTH

            spans = place.recent(max(limit, SEARCH_DEPTH) if name else limit, failed=failed, since=since)
        found += filter(fits, summaries(spans))
    return newest(found)[:limit]


def stored_runs(
    store: StoreName,
    limit: int,
    fits: Callable[[RunSummary], bool] = lambda run: True,
    *,
    failed: bool = False,
    since_ns: float = 0,
) -> list[RunSummary]:
    found: list[RunSummary] = []
    for entry in open_store(store).entries():
        if len(found) >= limit:
            break
        if failed and not entry.failed:
            continue
        # One file that can't be read must not hide the others. Loading it by its id says what is wrong.
        with suppress(SourceError, LimitExceeded):
            runs = list(summaries(Files([entry.path], "the store").spans()))
            if runs and runs[0].end_ns < since_ns:
                break
            found += filter(fits, runs)
    return found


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
