"""The run and task that the calling code belongs to, and the protocol that runs implement."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar, Token
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from otel_replay._data.tasks import child_name, root_of
from otel_replay.errors import Abort, OtelReplayError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

    from otel_replay._boundary.calls import Call, OpenStep
    from otel_replay._boundary.callsite import Origin
    from otel_replay._boundary.values import StandIn
    from otel_replay.tape import Step

T = TypeVar("T")


class Session:
    """One recording or replay, as instrumentors see it. This base keeps and decides nothing.

    A mark is a moment whose place in the run's order matters: a timer fires, a job starts or ends.
    No method of a recording raises.
    """

    trace_id = ""
    replaying = False
    offline = False  # a replay in which no step can run for real
    patience = 0.0  # seconds that a replay waits for what the recording had by now
    ended = False  # it has ended, and code that is left over belongs to the process again
    background: Scope | None = (
        None  # for threads that serve the process, not the run: exporters, pool workers
    )

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Start a step."""
        raise NotImplementedError

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """What the program is to see in place of `actual`."""
        return actual

    def expect(self, scope: Scope, point: str) -> bool:
        """Announce a mark. True if the tape decides whether and when it is reached."""
        return False

    def reach(self, scope: Scope, point: str) -> None:
        """The mark is now. A replay blocks until its turn."""

    async def areach(self, scope: Scope, point: str) -> None:
        """`reach`, for a task."""
        self.reach(scope, point)

    def call_soon(
        self,
        scope: Scope,
        schedule: Callable[..., Handle],
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> Handle:
        """Put one of the run's callbacks on its event loop. `schedule` is the loop's own `call_soon`."""
        return schedule(loop, callback, *args, context=context)

    def will_reach(self, point: str) -> bool:
        """For a mark that the tape decides: whether the recording reached it."""
        return False

    def arrange(self, point: str, loop: AbstractEventLoop | None, release: Callable[[bool], object]) -> None:
        """For a mark that the tape decides: call `release(True)` on `loop` at its turn, if it has one.

        `release(False)` leaves it to the real clock after all, and returns whether it is still awaited.
        Without a loop, only that is ever called.
        """

    def rest(self, scope: Scope, ended: bool = False) -> None:
        """A task or thread is about to wait for others, or has ended."""

    def note(self, name: str, content: bytes) -> None:
        """Keep JSON about the run as a whole, such as the request that started it."""

    def recall(self, name: str) -> bytes | None:
        """On replay, the recording's note of that name."""
        return None

    def upcoming(self, scope: Scope) -> Step | None:
        """On replay, the task's next model call."""
        return None

    def holds(self, step: Step, body: bytes) -> bool:
        """Whether `body` is the very request of that step."""
        return False

    def mark_inexact(self, what: str) -> None:
        """Say, in a clause, what could not be recorded or reproduced. The replay is then not exact."""

    def abort(self, error: OtelReplayError) -> NoReturn:
        """End a replay with `error`, whatever the program catches."""
        raise Abort(error)

    def guard(self, scope: Scope) -> Any:
        """The guard that watches `scope`, or None."""
        return None


class Scope:
    """One task or thread of a run.

    Its name is the same on each replay: the parent's name, who started it, and how many that one
    had started before. The run's first task is "", and the body of the tool at step 7 is "s7".
    """

    __slots__ = ("_counts", "jobs", "live", "root", "session", "task")

    def __init__(self, session: Session, task: str = "", live: bool = False) -> None:
        self.session = session
        self.task = task
        self.root = task and root_of(task)  # the tool's body that it lies in, or ""
        self.live = live  # inside a step that a replay runs for real
        self.jobs: dict[int, Scope] = {}  # by thread: its jobs, which may run in a copy of its context
        self._counts: dict[str, Iterator[int]] = {}

    def name(self, label: str) -> str:
        """The name of this task's next child or mark with that label."""
        count = self._counts.get(label) or self._counts.setdefault(label, itertools.count(1))
        return child_name(self.task, label, next(count))

    def restart(self) -> None:
        self._counts.clear()

    def child(self, label: str) -> Scope:
        return Scope(self.session, self.name(label), self.live)


_scope: ContextVar[Scope | None] = ContextVar("otel_replay.scope")
_process: Scope | None = None

enter: Callable[[Scope | None], Token[Scope | None]] = _scope.set


def leave(token: Token[Scope | None]) -> None:
    try:  # noqa: SIM105 - this runs for every streamed chunk
        _scope.reset(token)
    except ValueError:  # the garbage collector is closing a coroutine, in some other context
        pass


def current() -> Scope | None:
    """The calling code's scope; None outside every run, and inside a step that is not a tool."""
    scope = _scope.get(_process)
    if scope is None:
        return None
    if scope.session.ended:
        return None if _process is None or _process.session.ended else _process
    return scope.jobs.get(get_ident(), scope) if scope.jobs else scope


def scope_in(context: Context | None) -> Scope | None:
    """The scope that a callback with that context will run in."""
    scope = _scope.get(_process) if context is None else context.get(_scope, _process)
    return None if scope is None or scope.session.ended else scope


def process_scope() -> Scope | None:
    return _process


def set_process_scope(scope: Scope | None) -> Scope | None:
    """Set the scope of all code that has none of its own, and return the one it replaces."""
    global _process
    previous, _process = _process, scope
    return previous


class untracked:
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
