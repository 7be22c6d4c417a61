"""From the name of a trace to one run and its tape."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay._storage.sources.files import Files, weight
from otel_replay._storage.sources.listing import list_runs, of_a_run, stored_runs
from otel_replay._storage.sources.names import TraceName, parse_trace
from otel_replay._storage.sources.places import Name, StoreName, default_source, open_source, opened_store
from otel_replay._storage.sources.progress import polls, say
from otel_replay._storage.sources.settings import SOURCE, WAIT, seconds
from otel_replay._storage.sources.streams import MB
from otel_replay.errors import (
    AmbiguousTrace,
    DamagedTape,
    LimitExceeded,
    MissingSpans,
    NoTape,
    SourceError,
    TraceNotFound,
)
from otel_replay.tape import Tape

if TYPE_CHECKING:
    from otel_replay._storage.sources.remote import Remote

MAX_TRACE = 1024 * MB
_STORE = "the local store"
_LISTED = 10  # runs that an ambiguous name shows
_SETTLED_NS = 600 * 10**9  # no more spans are expected of a trace that has been quiet this long


@dataclass(slots=True)
class Found:
    """A run that was found: its spans, and the tape that they hold."""

    run: wire.RunSpans
    tape: Tape


def load(trace: Name, source: Name | None = None, store: StoreName = None) -> Tape:
    """The tape of one run.

    `trace` is a trace id in any case, a unique prefix, either with `:RUN` after it, a traceparent, a
    link, `last`, a file, or `-`. `source` is a file, a folder or a back end's URL, by default
    `OTEL_REPLAY_SOURCE`. The store is tried before that default, and fills the gaps of any source.
    """
    return find(trace, source, store).tape


def find(trace: Name, source: Name | None = None, store: StoreName = None) -> Found:
    """Find a run as `load` does, and return its spans too."""
    name = parse_trace(trace)
    if name.file is not None:
        files = Files.at(name.file)
        return _pick(_gather(_first_runs(files.spans())), name, files)
    if not name.prefix:
        if source == "-":
            return _last_of(Files.at("-"))
        name = _last(source, store)

    with opened_store(store) as folder:
        stored = Files(folder.paths(name.prefix), _STORE)
    own = list(stored.spans(name))
    # A Grafana link only says which trace. Its back end is better reached through the user's setting.
    link = None if source or (default_source() and name.indirect) else name.link
    elsewhere = source or link or default_source()
    if not elsewhere:
        return _own(_pick(own, name, stored))
    if not source and (found := _whole(own, name, stored)):
        return _own(found)

    try:
        place = open_source(elsewhere, named=not link)
        spans = _gather(place.spans(name))
    except SourceError as error:
        if source or not own:
            raise
        say(f"{error} Using the local store.")
        return _own(_pick(own, name, stored))
    if found := _whole(spans, name, place, damage=True):
        return found
    if own and (found := _whole(spans + own, name, place)):
        say(
            f"{place.label} lacks {'part of ' if spans else ''}this run, which was read from the local store."
        )
        return found
    if not isinstance(place, Files):
        spans = _await(place, name, spans, own)
    return _pick(spans + own, name, place)


def _own(found: Found) -> Found:
    found.tape.own = True
    return found


def _whole(
    spans: list[Span], name: TraceName, place: Files | Remote, *, damage: bool = False
) -> Found | None:
    """The run, if it is all there. With `damage`, what more spans can't mend is raised."""
    with suppress(TraceNotFound, NoTape, MissingSpans if damage else DamagedTape):
        found = _pick(spans, name, place)
        if found.tape.closed:
            return found
    return None


def _await(place: Remote, name: TraceName, spans: list[Span], own: list[Span]) -> list[Span]:
    """Ask again while the rest of the trace may still be in a batch processor or an ingest queue."""
    patience = seconds(WAIT, 15)
    quiet_ns = time.time_ns() - max((span.end_ns for span in spans), default=time.time_ns())
    if not patience or quiet_ns > _SETTLED_NS:
        return spans
    say(f"waiting up to {patience:g} s for {'the rest of ' if spans else ''}trace {name} at {place.label}")
    for _ in polls(patience):
        spans = _gather(place.spans(name))
        if _whole(spans + own, name, place, damage=True):
            break
    return spans


def _pick(spans: list[Span], name: TraceName, place: Files | Remote) -> Found:
    """Return the one run that `name` stands for among `spans`, or raise the error that says why not."""
    skipped = "".join(f"\n  {problem}" for problem in place.problems[:3])
    if not spans and name.prefix:
        advice = (
            f"If it was sent to a back end or a Collector's file, name that with --from or {SOURCE}."
            if place.label == _STORE
            else "It may have been sampled out or have expired, or be under another tenant."
        )
        raise TraceNotFound(f"Trace {name.prefix} was not found in {place.label}. {advice}{skipped}")
    if not spans:
        raise TraceNotFound(f"There are no spans in {place.label}.{skipped}")
    every = wire.runs(spans)
    if not every:
        raise NoTape(
            f"{spans[0].trace_id} is in {place.label}, but this trace has no replay data. It was not "
            f'recorded by otel-replay, or it succeeded under keep="failures", or the pipeline removed the '
            f"attributes: `otel-replay check` tests for that.{skipped}"
        )
    runs = [run for run in every if run.run_id.startswith(name.run)]
    if not runs:
        raise TraceNotFound(f"Trace {name.prefix} has no run {name.run}. It has:\n{_rows(every)}")
    if len(runs) > 1:
        source = "" if name.prefix else f" --from {name.file}"
        raise AmbiguousTrace(
            f"{name.prefix or place.label} has several runs:\n{_rows(runs)}\n"
            f"Name one as TRACE:RUN, such as {runs[0].trace_id}:{runs[0].run_id}{source}"
        )
    try:
        return Found(runs[0], runs[0].tape())
    except DamagedTape as error:
        if skipped:
            error.args = (f"{error}{skipped}",)
        raise


def _rows(runs: list[wire.RunSpans]) -> str:
    rows = [
        f"  {run.trace_id}:{run.run_id}  {run.name[:60]!r} in {run.service[:60]!r}, {run.steps} steps"
        + (", failed" if run.failed else "")
        for run in sorted((run.summary for run in runs), key=lambda run: run.start_ns)
    ]
    if len(rows) > _LISTED:
        rows[_LISTED:] = ["  and more: see `otel-replay list`"]
    return "\n".join(rows)


def _last(source: Name | None, store: StoreName) -> TraceName:
    own = None if source else next(stored_runs(store), None)
    runs = [own] if own else list_runs(source, store, limit=1)
    if not runs:
        where = "that source" if source else _STORE
        raise TraceNotFound(f"There are no runs in {where}. Record one with `otel-replay run -- COMMAND`.")
    return TraceName(runs[0].trace_id, runs[0].run_id)


def _last_of(files: Files) -> Found:
    """For a source that can be read only once."""
    spans = _gather(files.spans())
    run = max(wire.runs(spans), key=lambda run: run.summary.start_ns, default=None)
    return _pick(run.spans if run else spans, TraceName(), files)


def _first_runs(spans: Iterable[Span]) -> Iterator[Span]:
    """Enough of a file to tell that it holds no run, one or several, without holding all of a large one."""
    traces: set[str] = set()
    for number, span in enumerate(spans):
        if of_a_run(span):
            traces.add(span.trace_id)
        if span.trace_id in traces or number < 1000:
            yield span
        if len(traces) > 100 * _LISTED:
            return


def _gather(spans: Iterable[Span]) -> list[Span]:
    """Collect spans, up to the limit on one trace's size."""
    gathered, size = [], 0
    for span in spans:
        gathered.append(span)
        size += weight(span)
        if size > MAX_TRACE:
            raise LimitExceeded(
                f"That name stands for over {MAX_TRACE // MB} MB of spans. Give one trace's whole id."
            )
    return gathered
