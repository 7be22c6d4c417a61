"""Runs one call of a framework's tool as a step, or on replay repeats its effects and gives its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, OpenStep, begin, current, failsafe
from otel_replay._instrumentors.common.tool_effects import (
    ASSIGN,
    TAG,
    Handle,
    ToolBody,
    mark_inexact,
    repeat,
    running,
)

# Besides the names of effects, a part may have one of these under `TAG`.
_RAISED = "raised"  # the body ended with the exception of its last effect, as when it pauses
_ESCAPED = "result"  # holds a result that would otherwise look like an effect

Members = dict[Any, Any]


class ToolRun:
    """One call of a tool, made where `current()` is a scope.

    Call `run` or `arun` once, from a wrapper that fails open, with a function that calls its
    `wrapped`. What the tool raises comes out as the same object, so it is never taken for our fault.

    `handles` take the tool's effects. `lent` has the members of each object that the tool may assign
    to. `around` gives a context manager for the body to run in. `start` starts the step.
    """

    def __init__(
        self,
        call: Call,
        tool: object = None,
        handles: dict[Handle, Any] | None = None,
        lent: dict[str, Members] | None = None,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
        start: Callable[[Call], OpenStep] = begin,
    ) -> None:
        self._call, self._start = call, start
        self._lent = lent or {}
        self._around = around
        self.body = ToolBody(call.name, tool, {Handle.LENT: self._lent, **(handles or {})}, current())
        self.skipped = False  # a replay answers from the tape, and does not run the body

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return `function(*args, **kwargs)`, or what it gave when it was recorded."""

        def fetch() -> Any:
            with self._inside(step):
                return _escaped(function(*args, **kwargs))
            return {TAG: _RAISED}

        step = self._begin()
        while _is_effect(part := step.pull(fetch, VALUE, True)):
            with self._keeping_failure():
                if inspect.iscoroutine(waiting := repeat(self.body, part)):
                    waiting.close()
                    mark_inexact(f"{part[TAG]} in the tool {self.body.name}, which is not async itself")
        return self._result(part)

    async def arun(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`run`, for a function whose result may have to be awaited."""

        async def fetch() -> Any:
            with self._inside(step):
                result = function(*args, **kwargs)
                return _escaped(await result if inspect.isawaitable(result) else result)
            return {TAG: _RAISED}

        step = self._begin()
        while _is_effect(part := await step.apull(fetch, VALUE, True)):
            with self._keeping_failure():
                if inspect.isawaitable(waiting := repeat(self.body, part)):
                    await waiting
        return self._result(part)

    def _begin(self) -> OpenStep:
        step = self._start(self._call)
        self.skipped = not step.live
        return step

    @contextmanager
    def _inside(self, step: OpenStep) -> Iterator[None]:
        """Around the body. It holds back an effect's exception, which a replay gets by repeating that."""
        before = {name: members.copy() for name, members in self._lent.items()}
        with running(self.body, step), self._around():
            try:
                yield
            except Exception as error:
                self._store_assignments(before)
                if error is not self.body.raised:
                    raise
            else:
                self._store_assignments(before)

    def _store_assignments(self, before: dict[str, Members]) -> None:
        """Store only the lent members that changed, since the others often hold clients and credentials."""
        for name, old in before.items():
            with failsafe("what a tool assigned to its context"):
                now = self._lent[name].copy()
                changed = {
                    key: value
                    for key, value in now.items()
                    if (key not in old or old[key] is not value) and _is_storable(value)
                }
                removed = [key for key in old if key not in now]
                if changed or removed:
                    ASSIGN.store([self.body], name, changed, removed)

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        """Around a repeated effect. The recorded body saw its exception, and the tape has what came of it."""
        try:
            yield
        except Exception as error:
            self.body.raised = error

    def _result(self, part: Any) -> Any:
        """Return or raise what the step's last part stands for."""
        tag = _tag(part)
        if tag == _RAISED:
            name = self.body.name
            raise self.body.raised or RuntimeError(f"The tool {name} paused when recorded, but not now.")
        return part["value"] if tag == _ESCAPED else part


def _is_storable(value: Any) -> bool:
    unstorable: list[str] = []
    codec.dumps(value, unstorable)
    return not unstorable


def _tag(part: Any) -> str:
    return str(part.get(TAG, "")) if type(part) is dict else ""


def _is_effect(part: Any) -> bool:
    return _tag(part) not in ("", _RAISED, _ESCAPED)


def _escaped(result: Any) -> Any:
    return {TAG: _ESCAPED, "value": result} if _tag(result) else result
