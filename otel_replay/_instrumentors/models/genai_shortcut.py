"""A replay's shortcut through google-genai, which validates and rewrites the whole history on each call.

It does so one content at a time. So the contents that a call shares with the one before are left out,
and what the client made of them then is put back into the request.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import orjson

from otel_replay._boundary import Patcher, current, require, require_parameters
from otel_replay._instrumentors.models.shortcut import PLAIN_ONLY


@dataclass(slots=True)
class _History:
    """The contents of one call, before and after the client rewrote them."""

    given: list[bytes]  # each content as the program passed it
    made: list[Any]  # and, for as many as are known, as the client rewrote it
    sent: bool = False


_latest: WeakKeyDictionary[Any, dict[tuple[str, bool], _History]] = WeakKeyDictionary()  # by replay
_sending: ContextVar[_History | None] = ContextVar("otel_replay.genai_history", default=None)


def install(package: Any, patch: Patcher) -> None:
    """Put the shortcut on, or raise `Moved` if the release lacks something that it needs."""
    client = package._api_client.BaseApiClient
    require(package, "types.Content", "_common.BaseModel", "models.getv")
    require(client, "vertexai")
    for send in client.request, client.async_request:
        require_parameters(send, "http_method", "path", "request_dict")
    for models in package.models.Models, package.models.AsyncModels:
        require(models, "_api_client")
        require_parameters(models._generate_content, "model", "contents")
    content_type = package.types.Content

    def dump(value: Any) -> Any:
        if type(value) is bytes:
            return {"\0": value.hex()}
        if isinstance(value, package._common.BaseModel):
            return value.model_dump(exclude_none=True)
        raise TypeError

    def history(models: Any, contents: Any) -> _History | None:
        """Return a call's history with what is known from the task's last call, if the shortcut applies."""
        scope = current()
        if scope is None or not scope.session.offline or os.environ.get("OTEL_REPLAY_SHORTCUT") == "0":
            return None
        # Bare parts and strings are merged with their neighbours.
        if type(contents) is not list or not all(
            isinstance(each, content_type) or (type(each) is dict and "parts" in each) for each in contents
        ):
            return None
        try:
            now = _History([orjson.dumps(each, dump, PLAIN_ONLY) for each in contents], [])
        except TypeError:
            return None
        known, key = _latest.setdefault(scope.session, {}), (scope.task, bool(models._api_client.vertexai))
        before, known[key] = known.get(key, now), now
        for was, given, made in zip(before.given, now.given[:-1], before.made, strict=False):
            if was != given:
                break
            now.made.append(made)
        return now

    def generate(wrapped: Any, models: Any, args: Any, kwargs: Any) -> Any:
        if found := history(models, kwargs.get("contents")):
            with _abridged(found, kwargs) as shorter:
                return wrapped(*args, **shorter)
        return wrapped(*args, **kwargs)

    async def agenerate(wrapped: Any, models: Any, args: Any, kwargs: Any) -> Any:
        if found := history(models, kwargs.get("contents")):
            with _abridged(found, kwargs) as shorter:
                return await wrapped(*args, **shorter)
        return await wrapped(*args, **kwargs)

    look_up, model_type = package.models.getv, package._common.BaseModel

    def quick_look_up(data: Any, keys: list[str], **options: Any) -> Any:
        """Read a model's field directly. The client's own `getv` goes through all of them each time."""
        if _sending.get() and len(keys) == 1 and isinstance(data, model_type) and keys[0] in vars(data):
            return vars(data)[keys[0]]
        return look_up(data, keys, **options)

    patch.set(package.models, "getv", quick_look_up)
    patch.wrap(client, "request", _request)
    patch.wrap(client, "async_request", _request)
    patch.wrap(package.models.Models, "_generate_content", generate)
    patch.wrap(package.models.AsyncModels, "_generate_content", agenerate)


@contextmanager
def _abridged(history: _History, kwargs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a call's arguments without the contents whose rewritten form is known."""
    token = _sending.set(history)
    try:
        yield kwargs | {"contents": kwargs["contents"][len(history.made) :]}
    except Exception:
        if history.sent:
            raise
        # The client refused its arguments. The full path says so again, with each content at its place.
    finally:
        _sending.reset(token)


def _request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """Put the contents that `_abridged` left out back into the request, just before it is sent."""
    history = _sending.get()
    if history and not history.sent:
        request = args[2]
        request["contents"] = history.made + request["contents"]
        if len(request["contents"]) != len(history.given):
            raise LookupError("this release does not rewrite contents one by one")
        history.made, history.sent = list(request["contents"]), True
    return wrapped(*args, **kwargs)
