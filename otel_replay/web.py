"""Sends a recorded web request to the application again, inside a replay, and compares the response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_replay._api.player import Player
from otel_replay._web.resending import sender

__all__ = ["Response", "resend"]


@dataclass(slots=True)
class Response:
    """What the application answered on replay.

    `status` is the HTTP status code. `body` is decoded and redacted, as a recorded one is, and is empty
    if it is over 1 MiB.
    """

    status: int
    body: bytes


def resend(player: Player, app: Any, headers: Mapping[str, str] | None = None) -> Response:
    """Replay the run of a web request by sending that request to the application, and return its response.

    `player` is what `otel_replay.replay(trace)` returns, and its `report` has the verdict afterwards.
    `app` is the ASGI or WSGI application that served the request; an ASGI one is started and stopped as a
    server would. `headers` replace recorded ones of the same name, such as a credential that was redacted.
    Where an event loop is already running, await the result for an ASGI application.

    It raises `Diverged` if a strict replay's steps or response differ from the recorded ones, and
    `UsageError` if the run is no web request, its body was not kept, or `app` is of the other protocol.
    """
    response: Response = player.run(sender(player.tape, app, headers or {}, player.background, Response))
    return response
