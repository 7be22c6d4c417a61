"""The run and task that the calling code belongs to, and the protocol that runs implement."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from threading import get_ident
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from otel_replay.boundary.calls import Call, OpenStep
    from otel_replay.boundary.values import StandIn
    from otel_replay.callsite import Origin

T = TypeVar("T")

_LONGEST_NAME = 80


class Session(Protocol):
    """One recording or replay, as instrumentors see it. No method of a recording raises.

    A mark is a moment whose place in the run's order matters: a timer fires, a job starts or ends.
    """

    trace_id: str
    replaying: bool
    gone: bool  # it has ended, and code that is left over belongs to the process again
    aside: Scope | None  # for threads that serve the process, not the run: exporters, pool workers

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Start a step."""

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """What the program is to see in place of `actual`."""

    def expect(self, scope: Scope, mark: str) -> bool:
        """Announce a mark. True if the tape decides whether and when it is reached."""

    def reach(self, scope: Scope, mark: str) -> None:
        """The mark is now. A replay blocks until its turn."""

    def arrange(self, scope: Scope, mark: str, loop: AbstractEventLoop, release: Callable[[], None]) -> None:
        """Call `release` on `loop` at the turn of a mark that the tape decides, if it has one."""

    def finish(self, scope: Scope) -> None:
        """A task or thread has ended."""

    def note(self, name: str, content: bytes) -> None:
        """Keep JSON about the run as a whole, such as the request that started it."""

    def lack(self, what: str) -> None:
        """Say that something could not be recorded or reproduced, so the replay is not exact."""

    def guard(self, scope: Scope) -> Any:
        """The guard that watches `scope`, or None."""


class Scope:
    """One task or thread of a run.

    Its name is the same on each replay: the parent's name, who started it, and how many that one
    had started before. The run's first task is "", and the body of the tool at step 7 is "s7".
    """

    __slots__ = ("_counts", "jobs", "live", "session", "task")

    def __init__(self, session: Session, task: str = "", live: bool = False) -> None:
        self.session = session
        self.task = task
        self.live = live  # inside a step that a replay runs for real
        self.jobs: dict[int, Scope] = {}  # by thread: its jobs, which may run in a copy of its context
        self._counts: dict[str, Iterator[int]] = {}

    def name(self, label: str) -> str:
        """The name of this task's next child or mark with that label."""
        count = self._counts.get(label) or self._counts.setdefault(label, itertools.count(1))
        name = f"{self.task}/{label}#{next(count)}"
        if len(name) > _LONGEST_NAME:  # a chain of tasks that each start the next
            root, _, rest = self.task.partition("/")
            return f"{root}/{zlib.crc32(rest.encode()):x}{name[len(self.task) :]}"
        return name

    def child(self, label: str) -> Scope:
        return Scope(self.session, self.name(label), self.live)


_scope: ContextVar[Scope | None] = ContextVar("otel_replay.scope")
_process: Scope | None = None

enter: Callable[[Scope | None], Token[Scope | None]] = _scope.set
leave: Callable[[Token[Scope | None]], None] = _scope.reset


def current() -> Scope | None:
    """The calling code's scope; None outside every run, and inside a step that is not a tool."""
    scope = _scope.get(_process)
    if scope is None:
        return None
    if scope.session.gone:
        return None if _process is None or _process.session.gone else _process
    return scope.jobs.get(get_ident(), scope) if scope.jobs else scope


def set_process_scope(scope: Scope | None) -> Scope | None:
    """Set the scope of all code that has none of its own, and return the one it replaces."""
    global _process
    previous, _process = _process, scope
    return previous


class outside:
    """A block that is neither recorded, replayed nor guarded."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = enter(None)

    def __exit__(self, *exc_info: object) -> None:
        leave(self._token)


def replaying() -> bool:
    """Whether the outside is out of reach, so that a key or a connection has to be a dummy."""
    scope = current()
    return scope is not None and scope.session.replaying and not scope.live


def guarding() -> Any:
    scope = current()
    return None if scope is None else scope.session.guard(scope)
