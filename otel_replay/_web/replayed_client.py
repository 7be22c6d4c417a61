"""The `receive`, `send` and `wsgi.input` of a replay, which do what the recorded client did."""

from __future__ import annotations

import asyncio
import io
from collections import deque
from typing import Any

from otel_replay._boundary import Scope
from otel_replay._web.client import GONE, RECEIVE, SEND, Client, point


class AsgiClient:
    """Gives each call its recorded outcome, at its position in the run's order.

    Where the replay has left the tape, as a fork does, the client hangs up once it has been sent more
    than it was in the recording, and otherwise stays until the response is complete.
    """

    def __init__(self, recorded: Client, body: bytes, scope: Scope) -> None:
        self._recorded, self._scope = recorded, scope
        self._messages = deque(_messages(recorded, body))
        self._receives = self._sends = 0
        self._gone = asyncio.Event()

    async def receive(self) -> dict[str, Any]:
        """Return the next message."""
        self._receives = number = self._receives + 1
        in_order = await self._take_turn(point(RECEIVE, number))
        if self._messages:
            due, message = self._messages[0]
            if message["type"] == "http.request":
                if due <= number or not (in_order and self._waited(number)):
                    return self._messages.popleft()[1]
            elif due <= number and in_order:
                self._messages.popleft()
                self._gone.set()
        await self._gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: dict[str, Any]) -> None:
        """Take a message, or raise what the server did."""
        self._sends = number = self._sends + 1
        await self._take_turn(point(SEND, number))
        if refusal := self._recorded.refusal(number):
            raise refusal
        if (message["type"] == "http.response.body" and not message.get("more_body")) or (
            (left := self._recorded.left_after) and number > left
        ):
            self._gone.set()

    def _waited(self, number: int) -> bool:
        return self._scope.session.will_reach(point(RECEIVE, number))

    async def _take_turn(self, name: str) -> bool:
        """Wait for a sync point, if the tape has it. Return False if the recorded order no longer holds.

        A cancellation is held back until then, since that is when the recorded call raised it.
        """
        session = self._scope.session
        if not session.will_reach(name):
            return True
        if not session.expect(self._scope, name):
            return False
        released, answers, cancelled = asyncio.Event(), [], None

        def release(in_order: bool) -> None:
            answers.append(in_order)
            released.set()

        session.arrange(name, asyncio.get_running_loop(), release)
        while not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled
        return answers[0]


def _messages(recorded: Client, body: bytes) -> list[tuple[int, dict[str, Any]]]:
    """Return each message with the number of its call. Redaction may have changed the body's length."""
    last = max((number for number, size, _ in recorded.messages if size != GONE), default=None)
    found: list[tuple[int, dict[str, Any]]] = []
    start = 0
    for number, size, more in recorded.messages:
        if size == GONE:
            found.append((number, {"type": "http.disconnect"}))
        else:
            end = len(body) if number == last else start + size
            found.append((number, {"type": "http.request", "body": body[start:end], "more_body": more}))
            start = end
    if recorded.left_after is None and last is None:
        found = [(0, {"type": "http.request", "body": body, "more_body": False})]
    return found


class _BrokenInput(io.RawIOBase):
    """A request's body, at whose end the connection fails."""

    def __init__(self, body: bytes, error: BaseException) -> None:
        self._body, self._error = io.BytesIO(body), error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._body.readinto(buffer)) and len(buffer):
            raise self._error
        return count


def wsgi_input(recorded: Client, body: bytes) -> io.IOBase:
    """Return the `wsgi.input` that gives `body`, and then ends or fails as the recorded one did."""
    return _BrokenInput(body, recorded.broken) if recorded.broken else io.BytesIO(body)
