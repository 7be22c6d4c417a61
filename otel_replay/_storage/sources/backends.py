"""Tracing back ends. Each adapter knows only its routes; `read_spans` knows the answers' shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any
from urllib.parse import quote

import orjson

from otel_replay._data.spans import Span
from otel_replay._storage.sources.client import Client, Rejected
from otel_replay._storage.sources.shapes import read_spans
from otel_replay.errors import SourceError, UsageError


@dataclass(frozen=True)
class Search:
    """What `Backend.search` is to find: the newest traces that have a span with a given attribute.

    Attributes:
        attribute: The name of the span attribute.
        value: The value that it has to have.
        start: The earliest time to look at, with a time zone.
        end: The latest time to look at, with a time zone.
        limit: The most traces to return.
    """

    attribute: str
    value: str
    start: datetime
    end: datetime
    limit: int


class Backend(ABC):
    """The base class of an adapter that reads traces from a tracing back end.

    Subclass it, define `trace`, and name the class in the entry-point group `otel_replay.sources`. An
    entry point named `acme` is then chosen by a source such as `acme+https://traces.example.com`.

    Args:
        client: The HTTP client for the source's URL, which otel-replay makes.

    Attributes:
        client: Sends requests with the user's credentials and time limit. `client.json(path, query, body)`
            returns the parsed answer and `client.fetch(path, query, body)` its bytes. Both return None
            for a 404, and use POST if there is a body. `client.url` is the address without credentials,
            and `client.options` holds the parameters of its query.
        advice: What the user should change in this back end when a trace comes back incomplete. It is
            added to the error, and is empty by default.
    """

    advice = ""

    def __init__(self, client: Client) -> None:
        self.client = client

    def is_there(self) -> bool:
        """Return whether the server is of this kind. Define it to be chosen for a plain URL too."""
        return False

    @abstractmethod
    def trace(self, trace_id: str) -> list[Span]:
        """Fetch one trace.

        Args:
            trace_id: The trace's id, as 32 hex digits in lower case.

        Returns:
            Every span of the trace that has arrived, as `read_spans` gives them, or an empty list.
        """

    def search(self, search: Search) -> Iterator[Span]:
        """Find recent traces. Define it to support `otel-replay list` and short ids.

        Args:
            search: Which traces to find.

        Returns:
            Every span of the traces that were found. Spans of other traces may be among them.

        Raises:
            UsageError: The back end can't be searched, which is the default.
        """
        raise UsageError(f"{self.client.url} cannot be searched. Give a trace's whole id.")

    def _spans(self, path: str, query: dict[str, Any] | None = None) -> list[Span]:
        return read_spans(self.client.json(path, query) or [])


class Jaeger(Backend):
    """Reads from Jaeger's API v3, and searches by the older route where that still exists."""

    def is_there(self) -> bool:
        answer = self.client.json("/api/v3/services")
        return isinstance(answer, dict) and answer.keys() <= {"services"}

    def trace(self, trace_id: str) -> list[Span]:
        return self._spans(f"/api/v3/traces/{trace_id}", {"raw_traces": "true"})

    def search(self, search: Search) -> Iterator[Span]:
        tags = orjson.dumps({search.attribute: search.value}).decode()
        for service in self.client.json("/api/v3/services").get("services") or ():
            # Before 2.19 only the UI's route searches by attribute, and later releases drop that route.
            start, end = (int(moment.timestamp() * 1e6) for moment in (search.start, search.end))
            query = {"service": service, "tags": tags, "start": start, "end": end, "limit": search.limit}
            if (answer := _optional(self.client.json, "/api/traces", query)) is not None:
                yield from read_spans(answer["data"] or [])
                continue
            query = {
                "query.service_name": service,
                "query.attributes": tags,
                "query.start_time_min": search.start.isoformat(),
                "query.start_time_max": search.end.isoformat(),
                "query.num_traces": search.limit,
            }
            yield from self._spans("/api/v3/traces", query)


class Tempo(Backend):
    """Reads from Grafana Tempo's API v2 or v1, and searches with TraceQL."""

    def is_there(self) -> bool:
        return (self.client.fetch("/api/echo") or b"").strip() == b"echo"

    def trace(self, trace_id: str) -> list[Span]:
        answer = self.client.json(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
        if answer is None:
            return self._spans(f"/api/traces/{trace_id}")
        if answer.get("status") == "PARTIAL":
            self.advice = "Tempo gave only part of this trace: raise its `max_bytes_per_trace`."
        return read_spans(answer.get("trace") or [])

    def search(self, search: Search) -> Iterator[Span]:
        query = {
            "q": f'{{ span.{search.attribute} = "{search.value}" }} with (most_recent=true)',
            "start": int(search.start.timestamp()),
            "end": int(search.end.timestamp()),
            "limit": search.limit,
        }
        for found in self.client.json("/api/search", query).get("traces") or ():
            yield from self.trace(_segment(found["traceID"]).zfill(32))


class Zipkin(Backend):
    """Reads from Zipkin's API v2."""

    def is_there(self) -> bool:
        return isinstance(self.client.json("/api/v2/services"), list)

    def trace(self, trace_id: str) -> list[Span]:
        return self._spans(f"/api/v2/trace/{trace_id}")

    def search(self, search: Search) -> Iterator[Span]:
        query = {
            "annotationQuery": f"{search.attribute}={search.value}",
            "endTs": int(search.end.timestamp() * 1000),
            "lookback": int((search.end - search.start).total_seconds() * 1000),
            "limit": search.limit,
        }
        yield from self._spans("/api/v2/traces", query)


class Phoenix(Backend):
    """Reads from Arize Phoenix: from every project, or from the one that `?project=` names."""

    def is_there(self) -> bool:
        answer = self.client.json("/v1/projects", {"limit": 1})
        return isinstance(answer, dict) and answer.keys() >= {"data", "next_cursor"}

    def trace(self, trace_id: str) -> list[Span]:
        return next(filter(None, (self._trace(path, trace_id) for path in self._projects())), [])

    def search(self, search: Search) -> Iterator[Span]:
        query = {
            "attribute": f"{search.attribute}:{search.value}",
            "start_time": search.start.isoformat(),
            "end_time": search.end.isoformat(),
        }
        for path in self._projects():
            found = read_spans(list(islice(self._items(path, query), search.limit)))
            for trace_id in {span.trace_id for span in found}:
                yield from self._trace(path, trace_id)

    def _trace(self, path: str, trace_id: str) -> list[Span]:
        return read_spans(list(self._items(path, {"trace_id": trace_id})))

    def _projects(self) -> list[str]:
        named = self.client.options.get("project")
        projects = [named] if named else [project["id"] for project in self._items("/v1/projects", {})]
        return [f"/v1/projects/{_segment(project)}/spans" for project in projects]

    def _items(self, path: str, query: dict[str, Any]) -> Iterator[Any]:
        return _pages(lambda at: self.client.json(path, query | {"cursor": at}), "data", "next_cursor")


class MLflow(Backend):
    """Reads from MLflow's tracing API, and searches all of its experiments."""

    def is_there(self) -> bool:
        answer = self.client.json("/api/2.0/mlflow/experiments/search", {"max_results": 1})
        return isinstance(answer, dict) and answer.keys() <= {"experiments", "next_page_token"}

    def trace(self, trace_id: str) -> list[Span]:
        query = {"trace_id": f"tr-{trace_id}", "allow_partial": "true"}
        return self._spans("/api/3.0/mlflow/traces/get", query)

    def search(self, search: Search) -> Iterator[Span]:
        experiments = self._items("/api/2.0/mlflow/experiments/search", {}, "experiments")
        locations = [
            {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment["experiment_id"]}}
            for experiment in experiments
        ]
        query = {
            "locations": locations,
            "filter": f"span.attributes.{search.attribute} LIKE '%{search.value}%'"
            f" AND timestamp_ms >= {int(search.start.timestamp() * 1000)}"
            f" AND timestamp_ms <= {int(search.end.timestamp() * 1000)}",
        }
        for found in islice(self._items("/api/3.0/mlflow/traces/search", query, "traces"), search.limit):
            yield from self.trace(found["trace_id"].removeprefix("tr-"))

    def _items(self, path: str, query: dict[str, Any], key: str) -> Iterator[Any]:
        def page(token: str | None) -> Any:
            return self.client.json(path, body=query | {"max_results": 100, "page_token": token or ""})

        return _pages(page, key, "next_page_token")


BUILT_IN: dict[str, type[Backend]] = {
    "jaeger": Jaeger,
    "tempo": Tempo,
    "zipkin": Zipkin,
    "phoenix": Phoenix,
    "mlflow": MLflow,
}


def open_backend(url: str, *, named: bool = True) -> Backend:
    """Return the adapter that `KIND+http://...` names, or whichever kind answers at a plain URL."""
    kind, plus, _ = url.partition("://")[0].lower().partition("+")
    client = Client(url.removeprefix(url[: len(kind) + 1]) if plus else url, named=named)
    if plus:
        kinds = BUILT_IN if kind in BUILT_IN else BUILT_IN | _plugins()
        if kind not in kinds:
            raise UsageError(f"There is no back end called {kind!r}. The choices are {', '.join(kinds)}.")
        return kinds[kind](client)

    refusal = None
    for adapters in (BUILT_IN.copy, _plugins):
        for adapter in adapters().values():
            try:
                if (backend := adapter(client)).is_there():
                    return backend
            except Rejected as error:
                # A gateway may refuse the routes of other kinds and yet serve its own.
                if error.status not in (200, 400, 405):
                    refusal = refusal or error
    raise refusal or SourceError(
        f"{client.url} does not answer as Jaeger, Tempo, Zipkin, Phoenix or MLflow would. Give the address "
        "for queries (Jaeger's is on port 16686), not the one that receives spans, or name the kind: "
        f"jaeger+{client.url}."
    )


def _plugins() -> dict[str, type[Backend]]:
    """Load the adapters that installed packages name in their entry points."""
    from importlib.metadata import entry_points

    found = {}
    for point in entry_points(group="otel_replay.sources"):
        try:
            found[point.name] = point.load()
        except Exception as error:
            raise SourceError(f"Cannot load the back end {point.name} ({point.value}): {error!r}") from error
    return found


def _pages(page: Callable[[str | None], Any], items: str, cursor: str) -> Iterator[Any]:
    seen: set[str | None] = set()
    at: str | None = None
    while at not in seen:
        seen.add(at)
        answer = page(at) or {}
        yield from answer.get(items) or ()
        at = answer.get(cursor) or None


def _optional(request: Callable[..., Any], *arguments: Any) -> Any:
    """The answer of a route that this release may not have, where its UI's page is served instead."""
    try:
        return request(*arguments)
    except Rejected as error:
        if error.status in (200, 405):
            return None
        raise


def _segment(text: str) -> str:
    return quote(text, safe="")
