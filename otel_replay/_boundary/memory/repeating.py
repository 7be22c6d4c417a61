"""Does again what `echoes` has kept of a tool that a replay skips."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary.descriptions import VALUE, Form
from otel_replay._boundary.memory.callbacks import Callback
from otel_replay._boundary.memory.holders import Lost, checksum
from otel_replay._boundary.memory.purity import is_data
from otel_replay._boundary.memory.snapshot import Queue, Snapshot
from otel_replay._boundary.memory.workers import is_awaited_outside, is_held_outside
from otel_replay._boundary.scope import enter, leave, untracked
from otel_replay._boundary.session import OpenStep, Scope
from otel_replay._codec.echo import Echo
from otel_replay._data.text import memory_path
from otel_replay._redaction import has_placeholder

T = TypeVar("T")


class Repeating:
    """A step that a replay skips, and whose echoes it repeats."""

    live = False

    def __init__(self, step: OpenStep, name: str, snapshot: Snapshot | None, caller: Scope) -> None:
        self.inner = step.inner
        self._step, self._name, self._snapshot, self._caller = step, name, snapshot, caller

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        while isinstance(part := self._step.pull(fetch, form, last), Echo):
            if inspect.iscoroutine(waiting := self._repeat(part)):
                waiting.close()
                self._miss("an async callback")
        return part

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        while isinstance(part := await self._step.apull(fetch, form, last), Echo):
            if inspect.iscoroutine(waiting := self._repeat(part)):
                token = enter(self._caller)
                try:
                    with suppress(Exception):  # the recorded tool saw it
                        await waiting
                finally:
                    leave(token)
        return part

    def close(self) -> None:
        self._step.close()

    def _repeat(self, echo: Echo) -> Any:
        """Do again what an echo says, and return what a callback returns."""
        try:
            with untracked():
                if echo.content.get("do") == "ask":
                    return self._ask(echo.content)
                target, args, kwargs, is_call = self._read(echo.content)
        except Exception:
            said = echo.content if type(echo.content) is dict else {}
            self._miss(str(said.get("lost") or memory_path(said.get("at"))))
            return None
        # A queue's sync points get names of their own, so that those of the caller stay as recorded.
        token = enter(self._caller if is_call else self._caller.child("tool.queue"))
        try:
            return target(*args, **kwargs)
        except Exception:  # the recorded tool saw what a callback raises
            if not is_call:
                self._miss(memory_path(echo.content["at"]))
            return None
        finally:
            leave(token)

    def _ask(self, said: Any) -> None:
        """Ask a callback again, if it still only computes and the question is whole."""
        holder = self._snapshot.find(said["at"]) if self._snapshot else None
        args, kwargs = said["args"][0], said["kwargs"][0]
        if not (isinstance(holder, Callback) and holder.function and holder.computes):
            return
        if not is_data([args, kwargs]) or has_placeholder(codec.key([args, kwargs])):
            return
        answer = None
        with suppress(Exception):  # the recording has None for an error
            answer = holder.value(*args, **kwargs)
        if checksum(answer) != said["answer"]:
            asked = memory_path(said["at"])
            self._caller.session.mark_inexact(
                f"{asked} gives the tool {self._name} another answer than it did"
            )

    def _read(self, said: Any) -> tuple[Callable[..., Any], list[Any], dict[str, Any], bool]:
        """Return what to call and with what, and whether it is a callback. Raise if it is not here."""
        if self._snapshot is None or not codec.is_whole(said):
            raise Lost
        holder = self._snapshot.find(said["at"])
        args, kwargs = (self._snapshot.unlinked(*said[name]) for name in ("args", "kwargs"))
        if (
            isinstance(holder, Callback)
            and (holder.function or holder.value is print)
            and said["do"] == "call"
        ):
            return holder.value, args, kwargs, True
        if isinstance(holder, Queue):
            if is_awaited_outside(holder.value, self._caller.session):  # it was busy when this was recorded
                return (lambda *_: None), args, {}, False
            if is_held_outside(holder.value, self._caller.session):
                raise Lost
            actions = {"put": holder.value.put_nowait, "get": holder.value.get_nowait}
            return actions[said["do"]], args, {}, False
        raise Lost

    def _miss(self, what: str) -> None:
        self._caller.session.mark_inexact(f"what the tool {self._name} did with {what} was not done again")
