"""The public way to load a tape and replay it: `load`, and `Player`, whose other name is `replay`."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import Token
from functools import partial
from typing import Any, Self

from otel_replay._api import replays
from otel_replay._api.harness import Harness
from otel_replay._api.recorded_arguments import recorded_arguments
from otel_replay._boundary import Scope, enter, leave, outcomes, set_process_scope, untracked
from otel_replay._boundary.scope import enter_block, leave_block
from otel_replay._data.programs import started_by_entry
from otel_replay._instrumentors.concurrency.stranded import Stranded
from otel_replay._replay import environment
from otel_replay._replay.options import Names, Options, surroundings
from otel_replay._replay.session import Replay
from otel_replay._report import listeners
from otel_replay._report.report import Report
from otel_replay._runs import leftovers, strays
from otel_replay._schedule.pacing import running_loop
from otel_replay._settings import settings
from otel_replay._storage import sources
from otel_replay.errors import Abort, OtelReplayError, UsageError
from otel_replay.tape import Note, Step, Tape

Trace = str | os.PathLike[str]


def load(trace: Trace, *, source: Trace | None = None) -> Tape:
    """Read the tape of a recorded run, without replaying it.

    Args:
        trace: A trace id or its first digits, a link to the trace, the path of a file, or "last".
            Add ":RUN" to an id to choose among several runs of one trace.
        source: The URL of a tracing back end, a file or a folder to read from. By default the local
            store is tried, and then `OTEL_REPLAY_SOURCE`.

    Returns:
        The run's tape.

    Raises:
        UsageError: `trace` names no run, or several.
        TraceNotFound: The source has no such trace.
        SourceError: The source can't be read.
        NoTape: The trace holds no replay data.
        DamagedTape: Part of the tape was lost or altered.
        NewerFormat: A later release wrote the tape.
    """
    with untracked():
        return sources.load(trace, source, settings().store.folder)


class Player(Harness):
    """Replays one recorded run. `otel_replay.replay` is another name for this class.

    Use it in a `with` or `async with` block around the code that made the run, or call `run`. Model calls,
    tools, the clock and chance are then answered from the tape, and other side effects are refused. Where
    the block ends, it raises `Diverged` or `Refused` if the program did not follow the tape.

    Args:
        trace: A `Tape`, or anything that `load` takes.
        source: The back end's URL, the file or the folder that holds the trace, as for `load`.
        match: What happens to a call that the tape lacks. With "strict" the replay diverges, with
            "loose" the call runs for real if it is permitted, and with "ordered" it gets the next
            recorded answer.
        fork_at: The number of the step from which permitted calls run for real. If that step is
            inside a tool, the replay steps into that tool.
        live: Further calls to permit, by name or by a pattern with `*`. Model calls and read-only calls
            are permitted already. It needs `match="loose"` or a fork.
        step_into: The tools whose bodies run against their own recorded steps, by name or pattern.
        allow: The kinds of unrecorded side effect to let happen: "network", "processes" or "files".
            What it lets through happens again, for real, and makes the replay not exact.
        replace: Other results for tool, model or HTTP steps, by the step's number. An exception is
            raised in place of the result. A strict replay forks after the first of them.
        env: Environment variables that win over the recorded ones.
        files: Which version of the program's own files, such as prompts, is read: "current" or "recorded".
        keep_files: A folder that gets the files which the replay wrote. By default they are thrown away.

    Attributes:
        tape: The tape that is replayed.
        quiet: Set it to keep the report of an inexact replay off standard error.
        holds_process: Set it to go on refusing the process's calls after `finish`, where the replay was
            started with `start(process=True)`.
        on_step: If set, it is called with each recorded step just before that is answered.
        on_error: If set, it is called with the error that stops the replay, where it arises.
        on_failure: If set, it is called with the exception that the program's run ends with.

    Raises:
        UsageError: An option is wrong, or does not fit the tape. The errors of `load` are raised too.
    """

    def __init__(
        self,
        trace: Trace | Tape,
        *,
        source: Trace | None = None,
        match: str = "strict",
        fork_at: int | None = None,
        live: Names = (),
        step_into: Names = (),
        allow: Names = (),
        replace: Mapping[int, Any] | None = None,
        env: Mapping[str, str] | None = None,
        files: str = "current",
        keep_files: str | os.PathLike[str] | None = None,
    ) -> None:
        self.tape = trace if isinstance(trace, Tape) else load(trace, source=source)
        self.quiet = False
        self.holds_process = False
        self.on_step: Callable[[Step], None] | None = None
        self.on_error: Callable[[OtelReplayError], None] | None = None
        self.on_failure: Callable[[BaseException], None] | None = None
        chosen = surroundings(env, files, keep_files)
        self._options = Options(self.tape, match, fork_at, live, step_into, allow, replace, chosen)
        self._replay: Replay | None = None
        self._token: Token[Scope | None] | None = None
        self._process: list[Scope | None] = []  # the scope to give back, if it took the whole process
        self._watch: strays.Watch | None = None
        self._stranded: Stranded | None = None
        self._variables: list[str] = []
        self._nested = False  # `run` was called in a replay that is under way

    @property
    def trace_id(self) -> str:
        """The id of the trace that is replayed."""
        return self.tape.trace_id

    @property
    def report(self) -> Report:
        """The report of the latest replay, complete once that has ended. Before any, `UsageError`."""
        if self._replay is None:
            raise UsageError("There is no report yet: this player has not replayed anything.")
        return self._replay.report

    def keep(self) -> None:
        """Do nothing, so that code written for a `Recorder` runs unchanged."""

    def run(self, function: Callable[..., Any], /, **overrides: Any) -> Any:
        """Call `function` with the recorded arguments, and compare its outcome with the recorded one.

        Args:
            function: The function that made the run. An async one is run to its end.
            **overrides: Arguments to pass in place of the recorded ones, such as a client that a tape
                can't hold.

        Returns:
            What the function returns. For an async function where an event loop is already running, it
            is a coroutine to await.

        Raises:
            UsageError: The tape has no value for an argument, or the function has no such argument.
            ReplayError: The function did not follow the tape.
        """
        args, kwargs, redacted = recorded_arguments(self.tape, function, overrides)
        if not inspect.iscoroutinefunction(function):
            with self._entered()._ending() as end:
                self._note_placeholders(redacted)
                return end(function(*args, **kwargs))

        async def replay() -> Any:
            with self._entered()._ending() as end:
                self._note_placeholders(redacted)
                try:
                    return end(await function(*args, **kwargs))
                finally:
                    await self._leftovers()

        import asyncio

        return replay() if running_loop() else asyncio.run(replay())

    def start(self, process: bool = False) -> None:
        """Start replaying, for a caller that can't use a `with` block. `finish` ends it.

        Args:
            process: Replay in every thread of the process, and not only in the calling context.
        """
        if self._token is not None or self._process:
            raise UsageError("This player is already replaying. Call replay() once for each at a time.")
        scope = self._scope()
        if process:
            self._process = [set_process_scope(scope)]
            if self._replay and replays.runs_recorded_command(self.tape):
                self._replay.follow_earlier_runs(partial(replays.start_earlier, self._replay))
                if self.tape.startup and not started_by_entry():
                    enter(self._replay.starting())
        else:
            self._token = enter_block(scope)
            self._stranded = Stranded(scope.session)
        self._watch = strays.Watch(scope.session)

    @contextlib.contextmanager
    def background(self) -> Iterator[None]:
        """Run a block, such as an import, as the process's start-up: guarded, and with what that had read."""
        replay = self._under_way()
        token = enter(replay.starting())
        startup, director = replay.startup, replay.director
        if startup:
            startup.is_driven, startup.run_began = True, False
        try:
            yield
        finally:
            leave(token)
            if director:
                director.stop_watching()

    def finish(self, error: BaseException | None = None, result: Any = outcomes.NO_RESULT) -> None:
        """End the replay that `start` or `wrap` began. `close` is another name for this method.

        Args:
            error: The exception that the program ended with, if any.
            result: What the program returned, if that is to be compared with the recorded result.

        Raises:
            ReplayError: The program did not follow the tape.
            TapeEnded: The replay came to the end of a tape that was never closed.
        """
        replay = self._replay
        if replay is None or replay.status.closed:
            return
        status = replay.status
        if self._token is not None:
            leave_block(replay.root, self._token)
        if isinstance(error, Abort) and status.error is None:
            status.fail(error.error)
        try:
            try:
                leftovers.wait(replay)
            finally:
                self._stop_watching()
            replay.end_run(error, False, result)
        finally:
            replay.close()
            if self._process and not self.holds_process:
                set_process_scope(self._process.pop())
            self._token = None
            environment.leave(self._variables)
        if (status.error is None or status.report.saved_as) and not (self.quiet or status.report.exact):
            print(status.report, file=sys.stderr)
            for listener in listeners.not_exact:
                listener(status.report.summary)
        if status.error is not None:
            if isinstance(error, Abort):  # the same error, and its traceback shows the program's part
                raise status.error.with_traceback(error.__traceback__) from None
            raise status.error from error

    close = finish

    def __enter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self._leftovers()
        finally:
            self._exit(error)

    async def _leftovers(self) -> None:
        """Wait for the tasks that a span's run left behind."""
        if self._replay:
            await leftovers.wait_async(self._replay)

    def _entered(self) -> Self:
        self._nested = bool(self._process or self._token)
        if not self._nested:
            self.__enter__()
        # A request's run begins later, once its application has been started.
        if self._replay and Note.REQUEST not in self.tape.notes:
            if self._nested:
                self._replay.rewind(recorded_run=False)
            elif self._replay.director:
                self._replay.director.catch_up()
        return self

    def _exit(self, error: BaseException | None, result: Any = outcomes.NO_RESULT) -> None:
        nested, self._nested = self._nested, False
        if nested and self._replay:  # whoever started the replay finishes it
            leftovers.wait(self._replay)
            self._replay.end_run(error, False, result)
        else:
            self.finish(error, result)

    def _scope(self) -> Scope:
        return self._under_way().root

    def _under_way(self) -> Replay:
        """Return the replay under way, and first begin one if there is none."""
        if self._replay is None or self._replay.status.closed:
            with untracked():
                self._replay = replays.start(self.tape, self._options)
                self._replay.on_step = lambda step: self.on_step(step) if self.on_step else None
                self._replay.status.on_error = self._on_error
                self._replay.on_failure = lambda error: self.on_failure(error) if self.on_failure else None
                self._variables = environment.enter(self.tape, self._options.surroundings.env)
        return self._replay

    def _on_error(self, error: OtelReplayError) -> None:
        if self.on_error:
            self.on_error(error)
        if self._stranded:
            self._stranded.free(error)

    def _stop_watching(self) -> None:
        for watcher in (self._watch, self._stranded):
            if watcher:
                watcher.close()
        self._watch = self._stranded = None

    def _note_placeholders(self, arguments: list[str]) -> None:
        for name in arguments:
            clause = f"the argument {name} holds a placeholder in place of a secret"
            self._scope().session.mark_inexact(clause)


replay = Player
