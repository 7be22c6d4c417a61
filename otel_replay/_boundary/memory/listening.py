"""Hears a tool call its callbacks and use its queues, while it has the very objects that it was given.

Calls are heard by a profile function, which a thread has only while it runs such a tool. A queue gets
its own `_put` and `_get` for that long, the two methods that subclasses are meant to override.
"""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol

from otel_replay._boundary.calls import begin
from otel_replay._boundary.faults import failsafe
from otel_replay._boundary.memory.printing import Printing
from otel_replay._boundary.session import Scope


class Listener(Protocol):
    """One running call of a tool."""

    prints_for: Scope | None  # its caller, if that handed it `print`

    def hear_print(self, text: str) -> None:
        """Take what a call of `print` wrote to standard output."""

    def hear(self, frame: FrameType, event: str, result: Any) -> None:
        """Take the start or end of a frame whose code some tool in this thread listens for."""

    def hear_queue(self, queue: Any, action: str, item: Any) -> None:
        """Take an item that goes into or comes out of a queue."""

    def hear_step(self) -> None:
        """Take the start of a step."""


# The calls in whose bodies the code runs, outermost first.
listeners: ContextVar[tuple[Listener, ...]] = ContextVar("otel_replay.listeners", default=())

_BEGIN = id(begin.__code__)


@contextmanager
def among_listeners(listener: Listener) -> Iterator[None]:
    """Return a block that is the body of one more call."""
    token = listeners.set((*listeners.get(), listener))
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector is closing a coroutine, in some other context
            listeners.reset(token)


class _Thread(threading.local):
    """One thread's profile function, and the ids of the code objects that it is there for."""

    def __init__(self) -> None:
        codes: Counter[int] = Counter()
        printing: list[Printing] = []

        def hear_print(event: str) -> None:
            hearing = [each for each in listeners.get() if each.prints_for]
            if event == "c_call" and hearing and (caller := hearing[0].prints_for):
                printing.append(Printing(caller))
            elif hearing and printing and (text := printing.pop().end()):
                for listener in reversed(hearing):
                    listener.hear_print(text)

        def profile(frame: FrameType, event: str, result: Any) -> None:
            if id(frame.f_code) in codes and event[1] != "_":  # "c_call" and so on are of built-ins
                for listener in reversed(listeners.get()):  # as a replay that steps in meets them
                    if id(frame.f_code) != _BEGIN:
                        listener.hear(frame, event, result)
                    elif event == "call":
                        listener.hear_step()
            elif result is print and event[1] == "_":
                with failsafe("what a tool printed"):
                    hear_print(event)

        self.codes, self.profile = codes, profile


_thread = _Thread()


def listen_to_calls(code_ids: list[int]) -> Callable[[], None]:
    """Have this thread report the frames of those code objects, and return the function that ends that.

    Nothing is heard while a profiler is at work, since a thread has only one profile function.
    """
    codes, profile = _thread.codes, _thread.profile
    wanted = Counter([*code_ids, _BEGIN])

    def stop() -> None:
        nonlocal codes
        codes -= wanted
        if not codes and sys.getprofile() is profile:
            sys.setprofile(None)

    codes.update(wanted)
    if sys.getprofile() is None:
        sys.setprofile(profile)
    return stop


_lock = threading.RLock()
_queues: dict[int, list[Listener]] = {}  # by the queue's id


def listen_to_queue(queue: Any, listener: Listener) -> Callable[[], None]:
    """Have a queue report its items, in whichever thread, and return the function that ends that."""
    cls, members = type(queue), vars(queue)

    def put(item: Any) -> None:
        cls._put(queue, item)
        with failsafe("what a tool put in a queue"):
            for each in reversed(hearing.copy()):
                each.hear_queue(queue, "put", item)

    def get() -> Any:
        # First, since a worker that takes the item may join the tool's run by that.
        with failsafe("what a tool took from a queue"):
            for each in reversed(hearing.copy()):
                each.hear_queue(queue, "get", None)
        return cls._get(queue)

    def stop() -> None:
        with _lock:
            hearing.remove(listener)
            if not hearing:
                del _queues[id(queue)], members["_put"], members["_get"]

    with _lock:
        hearing = _queues.setdefault(id(queue), [])
        if not hearing:
            members.update(_put=put, _get=get)
        hearing.append(listener)
    return stop
