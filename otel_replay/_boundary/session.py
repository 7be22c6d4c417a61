"""What instrumentors see of a run, whether it is recorded or replayed: its session, tasks and steps."""

from __future__ import annotations

import itertools
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import Context
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias, TypeVar

from otel_replay._boundary.callsite import Origin, describe
from otel_replay._boundary.descriptions import VALUE, Call, Form
from otel_replay._boundary.tracebacks import tasks_user_frame
from otel_replay._data.surroundings import Surroundings
from otel_replay._data.tasks import child_name, root_of
from otel_replay.errors import Abort, OtelReplayError
from otel_replay.tape import FORMAT, Input, RunKind, Step, Tape

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle
    from random import Random

T = TypeVar("T")

# Makes a value for a read that the tape lacks, from a repeatable generator and the last value
# of that kind that the program saw, if any.
StandIn: TypeAlias = Callable[["Random", T | None], T]


class OpenStep(Protocol):
    """A step under way, as `begin` returns it. Its result is pulled part by part.

    `live` tells whether the step runs for real, and `inner` is the scope in which it then does.
    """

    live: bool
    inner: Scope | None

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        """Return the next part of the result: what `fetch()` gives, or on replay the recorded part.

        `form` says how the part is kept, and `last` ends the step with it. An exception from `fetch`
        ends the step and is raised again on replay. StopIteration is the clean end of a stream.
        """

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        """Do as `pull` does, awaiting what `fetch` returns. StopAsyncIteration is the clean end."""

    def close(self) -> None:
        """Say that the program wants no more parts. This is harmless after the step has ended."""


# Each is called with a recording's first task, untracked, just before the first event is written. It may
# add the inputs that every run of the process carries.
before_first_event: list[Callable[[Scope], None]] = []
# Each is asked where a replay fails, and gives a clause that may explain it, or "".
failure_notes: list[Callable[[], str]] = []


class Session:
    """One recording or replay, as instrumentors see it. This base keeps and decides nothing.

    A sync point is a moment whose position in the run's order matters: a timer fires, a job starts or
    ends. No method of a recording raises.
    """

    trace_id = ""
    folder = ""  # the working folder as the run started
    kind: RunKind | None = None  # what started a recording; None for a replay and for any other session
    replaying = False
    offline = False  # a replay in which no step can run for real
    patience = 0.0  # seconds that a replay waits for what the recording had by now
    threaded_seconds = 0.0  # on replay, how long the recorded run took if it started threads
    ended = False  # it has ended, and code that is left over belongs to the process again
    background: Scope | None = None  # for threads that serve the process: exporters, pool workers
    follows_frames = False  # a debugger may want to know which of the user's frames started a task
    format = FORMAT  # of its tape. A replay of an older one must not ask for what that can't hold.
    tape: Tape | None = None  # the one that is replayed
    surroundings = Surroundings()

    def __init__(self) -> None:
        self.states: dict[type[Any], Any] = {}  # what `state` has made so far
        self.passed_tools: list[str] = []  # the bodies of the recorded tools that a replay has come to

    def note_folder(self) -> None:
        """Take the working folder for the run's own, to which the paths in a call's context are relative."""
        try:
            self.folder = os.getcwd()
        except OSError:  # it has been deleted
            self.folder = ""

    def state(self, kind: type[T]) -> T:
        """Return the run's one instance of that class, which is made without arguments at first use.

        If it has a method `outputs`, that is called once, untracked, as the run ends. It returns what the
        run has put out, as unredacted `Output`s.
        """
        found: T = self.states.get(kind) or self.states.setdefault(kind, kind())
        return found

    def compares_stdout(self) -> bool:
        """Tell whether this is the run of a whole command, so that standard output is its own."""
        return self.kind is RunKind.COMMAND

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Start a step of the task `scope`. `site` is where the user's code made the call."""
        raise NotImplementedError

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        """Return what the program is to see in place of `actual`."""
        return actual

    def expect(self, scope: Scope, point: str) -> bool:
        """Announce a sync point. Return True if the tape decides whether and when it is reached."""
        return False

    def reach(self, scope: Scope, point: str) -> None:
        """Say that the sync point is reached now. A replay blocks until its position comes up."""

    async def areach(self, scope: Scope, point: str) -> None:
        """Do as `reach` does, without blocking the event loop."""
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
        """Tell whether the recording reached a sync point that the tape decides."""
        return False

    def arrange(self, point: str, loop: AbstractEventLoop | None, release: Callable[[bool], object]) -> None:
        """Call `release(True)` on `loop` when the position of a sync point that the tape decides comes up.

        `release(False)` leaves it to the real clock after all, and returns whether it is still awaited.
        Without a loop, only that is ever called.
        """

    def rest(self, scope: Scope, ended: bool = False) -> None:
        """Say that a task or thread is about to wait for others, or has ended."""

    def note(self, name: str, content: bytes) -> None:
        """Keep JSON about the run as a whole, such as the request that started it."""

    def recall(self, name: str) -> bytes | None:
        """On replay, return the recording's note of that name."""
        return None

    def has_inputs(self, instrumentor: str) -> bool:
        """Tell whether the tape holds that instrumentor's inputs: it is new enough, and had it on."""
        return self.format > 2 and not (self.tape and instrumentor in self.tape.excluded)

    def keep_input(self, scope: Scope, found: Input) -> None:
        """Put on the tape what `scope` has found. Its `task` and `after` are set here, and it is redacted.

        Call it on replay too, with what the program was given, so that a fork's tape is whole.
        """

    def inputs(self, kind: str, name: str | None = None) -> Sequence[Input]:
        """On replay, return the tape's inputs of that kind and unredacted name, or of any name, in order."""
        return ()

    def note_change(self, what: str) -> None:
        """Say, in a clause, what is not here as it was in the recording. That alone leaves a replay exact."""

    def upcoming(self, scope: Scope) -> Step | None:
        """On replay, return the task's next model call."""
        return None

    def holds(self, step: Step, body: bytes) -> bool:
        """Tell whether `body` is the very request of that step."""
        return False

    def mark_inexact(self, what: str) -> None:
        """Say, in a clause, what could not be recorded or reproduced. The replay is then not exact."""

    def abort(self, error: OtelReplayError) -> NoReturn:
        """End a replay with `error`, whatever the program catches."""
        raise Abort(error)

    def guard(self, scope: Scope) -> Any:
        """Return the guard that watches `scope`, or None."""
        return None

    def earlier_run(self) -> Scope | None:
        """On replay, return the scope for a `record()` block that the script ran before the recorded one."""
        return None

    def start_recorded_run(self, kind: RunKind, name: str | None) -> Scope | None:
        """On replay, start the recorded run over and return its scope, if it is the run that opens now.

        A `name` of None matches any name.
        """
        return None

    def end_run(self, error: BaseException | None, failed: bool, result: Any) -> None:
        """End the run with the program's exception or result. `failed` marks a failure without exception."""

    def abandon(self) -> None:
        """Stop a recording and write no more of it, as a forked child must. Other sessions do nothing."""


class Scope:
    """One task or thread of a run.

    Its name is the same on each replay: the parent's name, who started it, and how many that one
    had started before. The run's first task is "", and the body of the tool at step 7 is "s7".
    """

    __slots__ = ("_counts", "jobs", "live", "root", "session", "site", "started_in", "task")

    def __init__(self, session: Session, task: str = "", live: bool = False) -> None:
        self.session = session
        self.task = task
        self.root = task and root_of(task)  # the tool's body that it lies in, or ""
        self.live = live  # inside a step that a replay runs for real
        self.jobs: dict[int, Scope] = {}  # by thread: its jobs, which may run in a copy of its context
        self.site = ""  # on replay, where the user's code led to it
        self.started_in: FrameType | None = None  # the user's frame that led to it, if frames are followed
        self._counts: dict[str, Iterator[int]] = {}

    def name(self, label: str) -> str:
        """Return the name of this task's next child or sync point with that label."""
        count = self._counts.get(label) or self._counts.setdefault(label, itertools.count(1))
        return child_name(self.task, label, next(count))

    def restart(self) -> None:
        """Count children and sync points from 1 again."""
        self._counts.clear()

    def child(self, label: str) -> Scope:
        """Return the scope of a task that this one starts."""
        child = Scope(self.session, self.name(label), self.live)
        if self.session.replaying:
            child.site = describe(tasks_user_frame()) or self.site
        if self.session.follows_frames:
            child.started_in = tasks_user_frame() or self.started_in
        return child
