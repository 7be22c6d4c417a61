"""What a tool does to the program while it runs: it calls a callback, or uses a queue.

Each such *echo* is a part of the tool's step, ahead of the result, and a replay does it again at that
place in the run's order. A callback runs in the scope of the tool's caller both times. So its own steps
are served from the tape, and its other effects meet the guard.

A callback that only computes an answer is asked again, and another answer makes the replay inexact.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary.descriptions import VALUE, Form
from otel_replay._boundary.faults import failsafe
from otel_replay._boundary.memory import bytecode
from otel_replay._boundary.memory.callbacks import Callback
from otel_replay._boundary.memory.holders import checksum
from otel_replay._boundary.memory.iterators import Generator
from otel_replay._boundary.memory.listening import (
    Listener,
    among_listeners,
    listen_to_calls,
    listen_to_queue,
    listeners,
)
from otel_replay._boundary.memory.objects import is_callback_name
from otel_replay._boundary.memory.purity import is_data
from otel_replay._boundary.memory.repeating import Repeating
from otel_replay._boundary.memory.snapshot import Path, Queue, Snapshot
from otel_replay._boundary.memory.workers import is_awaited_outside
from otel_replay._boundary.scope import current, enter, untracked
from otel_replay._boundary.session import OpenStep, Scope
from otel_replay._codec.echo import Echo
from otel_replay._data.text import memory_path

T = TypeVar("T")

_WHAT = "a tool's callbacks and queues"
_MOST_ECHOES = 100_000
_MOST_QUESTIONS = 20  # a sort asks its key function about every item
_LONGEST_QUESTION = 4096
_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def echoing(step: OpenStep, name: str, snapshot: Snapshot | None, caller: Scope) -> OpenStep:
    """Return the step of the tool `name`, wrapped if it may have echoes to keep or to repeat."""
    if not step.live:
        return Repeating(step, name, snapshot, caller)
    if snapshot and (listening := _Listening(step, snapshot, caller)).has_work:
        return listening
    return step


class _Listening:
    """A step whose body runs, and which keeps the echoes that it hears. It is a `Listener`."""

    live = True

    def __init__(self, step: OpenStep, snapshot: Snapshot, caller: Scope) -> None:
        self.inner = step.inner
        self._step, self._snapshot, self._caller = step, snapshot, caller
        self._callbacks: dict[int, list[tuple[Path, Callback]]] = {}  # by the id of their code
        self._generators: list[Generator] = []
        self._queues: dict[int, tuple[Path, Any]] = {}
        self.prints_for: Scope | None = None
        self._print: Path = ()
        for path, holder in snapshot.holders.items():
            if holder.value is print:
                self.prints_for, self._print = caller, path
            elif isinstance(holder, Callback) and holder.function:
                if not (code := holder.function.__code__).co_flags & _YIELDS:
                    self._callbacks.setdefault(id(code), []).append((path, holder))
            elif isinstance(holder, Generator):
                self._generators.append(holder)
            elif isinstance(holder, Queue) and not is_awaited_outside(holder.value, caller.session):
                self._queues[id(holder.value)] = path, holder.value
        self.has_work = bool(self._callbacks or self._generators or self._queues or self._print)
        self._running = False
        self._count = self._questions = 0
        self._asked: dict[int, dict[str, Any]] = {}  # the question that a frame is answering, by its id
        self._resumed: list[Generator] = []  # those that are running now
        self._repeated: set[int] = set()  # the ids of the frames that a replay will run again

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        def listen() -> T:
            stops = ExitStack()
            try:
                with failsafe(_WHAT, self._caller.session):
                    self._start(stops)
                return fetch()
            finally:
                with failsafe(_WHAT, self._caller.session):
                    stops.close()

        return self._step.pull(listen, form, last)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        async def listen() -> T:
            stops = ExitStack()
            try:
                with failsafe(_WHAT, self._caller.session):
                    self._start(stops)
                return await fetch()
            finally:
                with failsafe(_WHAT, self._caller.session):
                    stops.close()

        return await self._step.apull(listen, form, last)

    def close(self) -> None:
        self._step.close()

    def _start(self, stops: ExitStack) -> None:
        """Start to listen, until `stops` is closed."""
        self._running = True
        stops.callback(setattr, self, "_running", False)
        stops.enter_context(among_listeners(self))
        for _, queue in self._queues.values():
            stops.callback(listen_to_queue(queue, self))
        if (codes := [*self._callbacks, *(id(each.code) for each in self._generators)]) or self._print:
            stops.callback(listen_to_calls(codes))

    def hear(self, frame: FrameType, event: str, result: Any) -> None:
        if not self._running:
            return
        with failsafe("a call of a tool's callback", self._caller.session):
            for generator in self._generators:
                if generator.frame() is frame and event == "call":
                    generator.resumed += 1
                    self._resumed.append(generator)
                elif (
                    event == "return" and self._resumed[-1:] == [generator] and generator.code is frame.f_code
                ):
                    self._resumed.pop().hear(result)
                    if result is None and bytecode.is_suspending(frame):  # it is closed, or waits to be sent
                        generator.computes = False
            if event == "return" and (question := self._asked.pop(id(frame), None)):
                self._step.pull(lambda: Echo(question | {"answer": checksum(result)}))
            if event == "call" and id(frame.f_code) in self._callbacks:
                if bytecode.is_starting(frame):
                    self._called(frame)
                if id(frame) in self._repeated:
                    self._step_out(frame)

    def _called(self, frame: FrameType) -> None:
        """Keep a call of a callback, unless it does the tool's own work or can't be made again."""
        self._repeated.discard(id(frame))
        if self._questions >= _MOST_QUESTIONS and not bytecode.outer(frame.f_code).acts:
            return
        found = [
            (len(arguments[1]), at, arguments)
            for at, (_, callback) in enumerate(self._callbacks[id(frame.f_code)])
            if (arguments := callback.arguments(frame))
        ]
        if not found or self._resumed:
            return
        _, at, (args, kwargs) = min(found, key=lambda each: each[:2])  # the one with these defaults
        path, callback = self._callbacks[id(frame.f_code)][at]
        tells = frame.f_back is None or bytecode.drops_result(frame.f_back)
        if callback.acts and (tells or any(map(is_callback_name, path))):
            if self._keep(path, "call", args, kwargs):
                callback.repeated = True
                self._repeated.add(id(frame))
        elif self._questions < _MOST_QUESTIONS:
            self._questions += 1
            if callback.computes and not frame.f_code.co_flags & inspect.CO_COROUTINE:
                self._ask(frame, path, callback, args, kwargs)

    def _ask(
        self, frame: FrameType, path: Path, callback: Callback, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        """Keep a copy of a question, if a replay can ask it of the callback as that is before the call."""
        if not ((args or kwargs) and is_data([args, kwargs]) and callback.read() == callback.before):
            return
        if len(stored := codec.dumps([args, kwargs])) <= _LONGEST_QUESTION:
            args, kwargs = codec.loads(stored)
            self._asked[id(frame)] = {
                "at": list(path),
                "do": "ask",
                "args": [args, []],
                "kwargs": [kwargs, []],
            }

    def _step_out(self, frame: FrameType) -> None:
        """Run `frame` in the scope of the tool's caller. An inner tool may have stepped out first."""
        hearing = listeners.get()
        back = hearing[-1]
        if not (isinstance(back, _Returning) and back.frame == id(frame)):
            back = _Returning(frame, hearing, current())
        listeners.set((*hearing[: hearing.index(self)], back))
        enter(self._caller)

    def hear_print(self, text: str) -> None:
        if self._running:
            self._keep(self._print, "call", [text], {"end": ""})

    def hear_step(self) -> None:
        for generator in self._resumed:
            generator.made_steps = True

    def hear_queue(self, queue: Any, action: str, item: Any) -> None:
        scope, body = current(), self.inner
        in_body = scope and body and (scope.session, scope.root) == (body.session, body.root)
        if self._running and (in_body or self in listeners.get()):
            self._keep(self._queues[id(queue)][0], action, [item] if action == "put" else [], {})

    def _keep(self, path: Path, action: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
        """Add an echo to the step. Return False if it only says that a replay will lack one."""
        self._count += 1
        if self._count > _MOST_ECHOES:
            return False
        linked = self._snapshot.linked
        echo = Echo({"at": list(path), "do": action, "args": linked(args), "kwargs": linked(kwargs)})
        omitted: list[str] = []
        with untracked():
            codec.dumps(echo, omitted)
        if missed := bool(omitted) or self._count == _MOST_ECHOES:
            echo = Echo({"lost": memory_path(path)})
        self._step.pull(lambda: echo)
        return not missed


class _Returning:
    """The `Listener` inside a callback, which goes back into the tool's body when its frame is left."""

    prints_for: Scope | None = None

    def __init__(self, frame: FrameType, hearing: tuple[Listener, ...], body: Scope | None) -> None:
        self.frame, self._hearing, self._body = id(frame), hearing, body

    def hear(self, frame: FrameType, event: str, result: Any) -> None:
        # While it awaits a future, the task stays with it, so the loop wakes it as it will in a replay.
        if (
            id(frame) == self.frame
            and event == "return"
            and (result is None or not bytecode.is_suspending(frame))
        ):
            listeners.set(self._hearing)
            enter(self._body)

    def hear_queue(self, queue: Any, action: str, item: Any) -> None:
        pass

    def hear_print(self, text: str) -> None:
        pass

    def hear_step(self) -> None:
        pass
