"""A replay's shortcut through the clients that Stainless generates: openai, anthropic and groq.

Such a client spends most of a replay building requests that are never sent. Where plain JSON arguments
serialise to the very bytes of a recorded request, that work is skipped; anything else takes the full path.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from otel_replay._boundary import RAW, Call, Patcher, begin, current, replaying, require, require_parameters
from otel_replay._data import contexts
from otel_replay._data.http import Head
from otel_replay._instrumentors.http import redacted_reads
from otel_replay._instrumentors.http.exchange import closed
from otel_replay._instrumentors.http.headers import telling
from otel_replay._instrumentors.http.keys import Headers, describe_request
from otel_replay._instrumentors.models import deferred_requests

PLAIN_ONLY = (
    orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_SCALARS = (str, int, bool, type(None))
# Options of a request that reach only its headers, its socket or its span.
_INERT = {"headers", "security", "timeout", "span_name", "span_route", "span_attributes"}
# What a client holds if the program watches or steers its requests.
_STEERING = ("_middleware", "_provider_runtime")
_WATCHING = ("_on_retry", "_on_call_finished", "_strict_response_validation")
_LOGGERS = (logging.getLogger("httpx"), logging.getLogger("httpx2"))  # which log each request

# By replay, a copy of each list that its last request held: only what is added has to be checked.
_checked: WeakKeyDictionary[Any, dict[str, list[Any]]] = WeakKeyDictionary()


class _Untransformed(dict[str, Any]):
    """Arguments that are known to serialise to `content`, and the transformation that was skipped."""

    content: bytes
    step: Any  # the task's next model step, whose body that is
    transform: Callable[[], Any]


class _Answer(NamedTuple):
    """The recorded success that answers a call, and the two ways of handing it to the client."""

    call: Call
    process: Callable[[], Any] | None  # gives the result at once
    deferring: Callable[[], AbstractContextManager[bytes]]  # or else, the body for the client to send


def install(package: Any, patch: Patcher, *clients: type) -> None:
    """Give exactly these classes the shortcut at the first replay, if the release has all that it needs."""
    patch.for_replay(lambda helper: _install(package, helper, clients))


def _require_names(package: Any) -> None:
    base = package._base_client
    require(package, "BaseModel", "_types.Omit", "_types.NotGiven", "_utils")
    require(base, "SyncHttpxClientWrapper", "AsyncHttpxClientWrapper", "FinalRequestOptions.construct")
    require(base, "FinalRequestOptions.content")  # older releases can't be given a body as bytes
    require(getattr(base, "httpx2", None) or base.httpx, "Request._content", "Response._content")
    require_parameters(base.BaseClient._build_request, "options")
    for client in base.SyncAPIClient, base.AsyncAPIClient:
        require(client, "_client", "default_headers", "default_query", "_strict_response_validation")
        require_parameters(client.post, "path", "cast_to", "body", "content")
        require_parameters(client._process_response, "cast_to", "options", "response", "stream", "stream_cls")
    if hasattr(package._utils, "_transform"):
        for name in "transform", "maybe_transform", "async_maybe_transform":
            require_parameters(getattr(package._utils, name), "data", "expected_type")


def _install(package: Any, patch: Patcher, clients: tuple[type, ...]) -> None:
    _require_names(package)
    base = package._base_client
    shortcut = _Shortcut(package, clients)
    patch.wrap(base.BaseClient, "_build_request", deferred_requests.build_request)
    patch.intercept(base.SyncAPIClient.post, shortcut.post)
    patch.intercept(base.AsyncAPIClient.post, shortcut.apost)
    if transforms := getattr(package._utils, "_transform", None):

        def transform(original: Any, data: Any, expected_type: Any) -> Any:
            return shortcut.skip_transform(data, expected_type) or original(data, expected_type)

        async def atransform(original: Any, data: Any, expected_type: Any) -> Any:
            return shortcut.skip_transform(data, expected_type) or await original(data, expected_type)

        patch.intercept(transforms.maybe_transform, transform)
        patch.intercept(transforms.async_maybe_transform, atransform)


@dataclass(frozen=True)
class _Shortcut:
    """The wrappers of the shortcut through one client library."""

    package: Any
    clients: tuple[type, ...]  # exactly these: a subclass may rewrite the body

    def skip_transform(self, data: Any, expected_type: Any) -> _Untransformed | None:
        """Return arguments as they are if they already serialise to the next recorded request."""
        if (found := self._recorded(data)) is not None:
            found.transform = partial(self.package._utils.transform, data, expected_type)
        return found

    def post(self, original: Any, client: Any, path: str, **request: Any) -> Any:
        """Wrap the client's `post`, and skip as much of it as the recorded answer allows."""
        answer = self._find_answer(client, path, request)
        if answer is None:
            return original(client, path, **request)
        result = None
        if answer.process:
            with suppress(Exception):  # the client's own path raises it again, with its request
                result = answer.process()
        if result is None:
            with answer.deferring() as request["content"]:
                return original(client, path, **request)
        step = begin(answer.call)
        with suppress(StopIteration):
            while True:
                step.pull(bytes, RAW)
        return result

    async def apost(self, original: Any, client: Any, path: str, **request: Any) -> Any:
        """Do as `post` does, for an async client."""
        answer = self._find_answer(client, path, request)
        if answer is None:
            return await original(client, path, **request)
        result = None
        if answer.process:
            with suppress(Exception):
                result = await answer.process()
        if result is None:
            with answer.deferring() as request["content"]:
                return await original(client, path, **request)
        step: Any = begin(answer.call)
        with suppress(StopAsyncIteration):
            while True:
                await step.apull(bytes, RAW)
        await closed()
        return result

    def _find_answer(self, client: Any, path: str, request: dict[str, Any]) -> _Answer | None:
        """Swap the request's body for its bytes if that is safe, and find its answer if that is a success."""
        body, options = request.get("body"), request.get("options", {})
        untransformed = type(body) is _Untransformed
        if not untransformed and not replaying():
            return None
        headers = options.get("headers") or {}
        simple = type(client) in self.clients and not request.get("files") and "extra_json" not in options
        if not simple or "content-type" in map(str.lower, headers) or _steered(client):
            if isinstance(body, _Untransformed):
                request["body"] = body.transform()
            return None
        found = body if untransformed or hasattr(self.package._utils, "_transform") else self._recorded(body)
        if not isinstance(found, _Untransformed):
            return None
        request.update(body=None, content=found.content)
        if options.keys() - _INERT or _watched(client):
            return None
        headed = any(type(value) is not self.package._types.Omit for value in headers.values())
        cast_to = None if headed or request.get("stream") else request["cast_to"]
        merged = {name.lower(): value for name, value in (*client.default_headers.items(), *headers.items())}
        sent = telling((name, value) for name, value in merged.items() if type(value) is str)
        return self._answer(client, path, sent, cast_to, found)

    def _answer(
        self, client: Any, path: str, headers: Headers, cast_to: Any, found: _Untransformed
    ) -> _Answer | None:
        """Return the recorded answer if it is a success. One that is cast to a model bypasses httpx."""
        scope, step = current(), found.step
        if scope is None or not scope.session.offline or not step.http or not step.parts:
            return None
        http, sent, describe_sent, options = _template(self.package, client.base_url, path)
        call, head = describe_sent(headers, found.content), Head.loads(step.parts[0])
        if head.status != 200 or call.target != step.target:
            return None
        # The client may add headers of its own on the full path, which then decides.
        differs = step.context not in (b"", call.context)
        if differs and any(contexts.conflicts(contexts.loads(step.context), contexts.loads(call.context))):
            return None

        def process() -> Any:
            redacted_reads.note_head(scope.session, step.parts[0])
            response = http.Response(200, headers=head.as_sent().raw, stream=sent.stream, request=sent)
            response._content = head.decode(step.parts[1:])  # as if it had been read
            if head.get("set-cookie"):
                client._client.cookies.extract_cookies(response)
            return client._process_response(
                cast_to=cast_to, options=options, response=response, stream=False, stream_cls=None
            )

        plain = (
            step.ending == "done"
            and isinstance(cast_to, type)
            and issubclass(cast_to, self.package.BaseModel)
        )
        return _Answer(
            call,
            process if plain else None,
            partial(deferred_requests.deferring, http, sent.url, headers, found.content),
        )

    def _recorded(self, data: Any) -> _Untransformed | None:
        """Return `data` with its bytes, if it is plain JSON and those are the next recorded request's."""
        if type(data) is not dict or "model" not in data or not replaying():
            return None
        scope, types = current(), self.package._types
        if scope is None or os.environ.get("OTEL_REPLAY_SHORTCUT") == "0":
            return None
        absent = (types.Omit, types.NotGiven)
        given = {name: value for name, value in data.items() if type(value) not in absent}
        with suppress(Exception):  # whatever is not plain JSON
            content = orjson.dumps(given, self._dump, PLAIN_ONLY)
            if (step := scope.session.upcoming(scope)) and scope.session.holds(step, content):
                self._check(given, _checked.setdefault(scope.session, {}))
                found = _Untransformed(given)
                found.content, found.step = content, step
                return found
        return None

    def _dump(self, value: Any) -> Any:
        """Serialise a part of an earlier response, which programs put back into the conversation."""
        if not isinstance(value, self.package.BaseModel) or getattr(value, "__api_exclude__", None):
            raise TypeError
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)

    def _check(self, given: dict[str, Any], checked: dict[str, list[Any]]) -> None:
        """Raise for what orjson writes and the client would refuse: a UUID, an enum, NaN."""
        for name, value in given.items():
            if type(value) is not list:
                self._copy(value)
                continue
            known = checked.get(name, [])
            known = known if value[: len(known)] == known else []
            checked[name] = known + self._copy(value[len(known) :])

    def _copy(self, value: Any) -> Any:
        """Return a deep copy of plain JSON data, and raise TypeError for anything else."""
        kind = type(value)
        if kind is dict:
            return {key: self._copy(part) for key, part in value.items()}
        if kind is list:
            return [self._copy(part) for part in value]
        if (
            kind in _SCALARS
            or (kind is float and math.isfinite(value))
            or isinstance(value, self.package.BaseModel)
        ):
            return value
        raise TypeError


def _steered(client: Any) -> bool:
    """Whether anything looks at a request's arguments: middleware, or a tracer that records."""
    tracer = getattr(client, "_tracer", None)
    traced = tracer is not None and type(getattr(tracer, "_tracer", tracer)).__name__ != "NoOpTracer"
    return traced or any(getattr(client, name, None) for name in _STEERING)


def _watched(client: Any) -> bool:
    """Whether anything looks at a request or a response on its way."""
    http = client._client
    return bool(
        not type(http).__name__.endswith("HttpxClientWrapper")  # the one that the client makes itself
        or any(http.event_hooks.values())
        or client.default_query
        or any(getattr(client, name, None) for name in _WATCHING)
        or any(logger.isEnabledFor(logging.INFO) for logger in _LOGGERS)
    )


class _Template(NamedTuple):
    """What is the same for each request to a path."""

    http: Any  # the client's httpx
    request: Any  # with no body
    describe: Callable[[Headers, bytes], Call]
    options: Any


@lru_cache(maxsize=64)
def _template(package: Any, base_url: Any, path: str) -> _Template:
    base = package._base_client
    http = getattr(base, "httpx2", None) or base.httpx
    request = http.Request("POST", f"{str(base_url).rstrip('/')}/{path.lstrip('/')}")
    described = partial(
        describe_request, "POST", request.url.host, request.url.port, request.url.raw_path.decode()
    )
    return _Template(http, request, described, base.FinalRequestOptions.construct(method="post", url=path))
