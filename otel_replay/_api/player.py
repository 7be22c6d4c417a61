"""`replay()` and `Player`."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import Token
from typing import Any, Self

from otel_replay import _codec as codec
from otel_replay._api.harness import Harness
from otel_replay._boundary import Scope, enter, leave, outcomes, set_process_scope, untracked
from otel_replay._boundary.patching import prepare_for_replay
from otel_replay._deliver.delivery import Delivery
from otel_replay._guard import guard
from otel_replay._instrumentors import registry
from otel_replay._record.session import Recording
from otel_replay._replay import environment
from otel_replay._replay.options import Names, Options
from otel_replay._replay.series import Series
from otel_replay._replay.session import Replay
from otel_replay._report.report import Report
from otel_replay._schedule.pacing import running_loop
from otel_replay._settings import settings
from otel_replay._storage import sources
from otel_replay.errors import Abort, OtelReplayError, UsageError
from otel_replay.tape import RunKind, Step, Tape

Trace = str | os.PathLike[str]


def load(trace: Trace, *, source: Trace | None = None) -> Tape:
    """The tape of a run, by trace id, link or file. `source` is a back end's URL, a file or a folder."""
    with untracked():
        return sources.load(trace, source, settings().store.folder)


class Player(Harness):
    """Replays one run: as a context manager, sync or async, or through `run`. See docs/replaying.md."""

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
    ) -> None:
        self.tape = trace if isinstance(trace, Tape) else load(trace, source=source)
        self.quiet = False  # leaves it to the caller to say that the replay was not exact
        self.holds_process = False  # once finished, it refuses the process's calls and does not free them
        self.on_step: Callable[[Step], None] | None = None
        self.on_error: Callable[[OtelReplayError], None] | None = None
        self.on_failure: Callable[[BaseException], None] | None = None
        self._options = Options(self.tape, match, fork_at, live, step_into, allow, replace)
        self._replay: Replay | None = None
        self._token: Token[Scope | None] | None = None
        self._process: list[Scope | None] = []  # the scope to give back, if it took the whole process
        self._variables: list[str] = []
        self._nested = False  # `run` was called in a replay that is under way

    @property
    def trace_id(self) -> str:
        return self.tape.trace_id

    @property
    def report(self) -> Report:
        """Of the latest replay; complete once that has ended."""
        if self._replay is None:
            raise UsageError("There is no report yet: this player has not replayed anything.")
        return self._replay.report

    def keep(self) -> None:
        """Does nothing, so that code written for a `Recorder` runs unchanged."""

    def run(self, function: Callable[..., Any], /, **overrides: Any) -> Any:
        """Call `function` with the recorded arguments, and compare its outcome with the recorded one.

        `overrides` supply arguments that a tape can't hold, such as a client. An async function is run
        to its end, or, where a loop is already running, returned to be awaited.
        """
        args, kwargs = self._arguments(function, overrides)
        if not inspect.iscoroutinefunction(function):
            with self._entered()._ending() as end:
                return end(function(*args, **kwargs))

        async def replay() -> Any:
            with self._entered()._ending() as end:
                return end(await function(*args, **kwargs))

        import asyncio

        return replay() if running_loop() else asyncio.run(replay())

    def start(self, process: bool = False) -> None:
        """Start replaying in this context, or with `process` in every thread. `finish` ends it."""
        if self._token is not None or self._process:
            raise UsageError("This player is already replaying. Call replay() once for each at a time.")
        scope = self._scope()
        if process:
            self._process = [set_process_scope(scope)]
            if self._replay and self.tape.command[1:] == sys.orig_argv[1:]:
                self._replay.series = Series(self._replay, self._earlier)
        else:
            self._token = enter(scope)

    @contextlib.contextmanager
    def background(self) -> Iterator[None]:
        """A block, such as an import, that is guarded and given dummy keys but reads no value of the tape."""
        token = enter(self._scope().session.background)
        try:
            yield
        finally:
            leave(token)

    def finish(self, error: BaseException | None = None, result: Any = outcomes.NO_RESULT) -> None:
        """End the replay of a program that raised `error`, if any. Raises if it did not follow the tape."""
        replay = self._replay
        if replay is None or replay.closed:
            return
        if self._token is not None:
            leave(self._token)
        if isinstance(error, Abort) and replay.error is None:
            replay.fail(error.error)
        try:
            replay.end(error, result=result)
        finally:
            replay.close()
            if self._process and not self.holds_process:
                set_process_scope(self._process.pop())
            self._token = None
            environment.leave(self._variables)
        if (replay.error is None or replay.report.saved_as) and not (self.quiet or replay.report.exact):
            print(replay.report, file=sys.stderr)
        if replay.error is not None:
            if isinstance(error, Abort):  # the same error, and its traceback shows the program's part
                raise replay.error.with_traceback(error.__traceback__) from None
            raise replay.error from error

    close = finish

    def __enter__(self) -> Self:
        self.start()
        return self

    def _entered(self) -> Self:
        self._nested = bool(self._process or self._token)
        if self._nested and self._replay:
            self._replay.rewind(recorded_run=False)
        return self if self._nested else self.__enter__()

    def _exit(self, error: BaseException | None, result: Any = outcomes.NO_RESULT) -> None:
        nested, self._nested = self._nested, False
        if nested and self._replay:  # whoever started the replay finishes it
            self._replay.end(error, result=result)
        else:
            self.finish(error, result)

    def _scope(self) -> Scope:
        if self._replay is None or self._replay.closed:
            with untracked():
                registry.install()
                prepare_for_replay()
                guard.install()
                self._replay = Replay(self.tape, self._options, settings().rules, self._record)
                self._replay.on_step = lambda step: self.on_step(step) if self.on_step else None
                self._replay.on_error = lambda error: self.on_error(error) if self.on_error else None
                self._replay.on_failure = lambda error: self.on_failure(error) if self.on_failure else None
                self._variables = environment.enter(self.tape)
        return self._replay.root

    def _earlier(self, trace: str) -> Replay:
        tape = load(trace, source=settings().store.folder)
        options = Options(tape, "ordered", None, (), (), self._options.allow, None)
        return Replay(tape, options, settings().rules, self._record)

    def _record(self) -> Recording:
        tape = self.tape
        delivery = Delivery(settings(), local=True)
        delivery.hold()
        recording = Recording(tape.name, RunKind(tape.kind), delivery, settings())
        recording.emitter.header.forked_from, recording.emitter.header.entry = tape.trace_id, tape.entry
        recording.emitter.links = ((tape.trace_id, tape.run_id),)
        for name, content in tape.notes.items():
            recording.note(name, content)
        return recording

    def _arguments(
        self, function: Callable[..., Any], overrides: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        stored = self.tape.notes.get("arguments", b"{}")
        recorded = codec.loads(stored, partial=True)
        signature = inspect.signature(function)
        given = {**recorded, **overrides} if isinstance(recorded, dict) else overrides
        bound = signature.bind_partial()
        for name, parameter in signature.parameters.items():
            lacks: list[str] = []
            if name in given and name not in overrides:
                codec.dumps(given[name], lacks)
            if name in given and not lacks:
                bound.arguments[name] = given[name]
            elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
                raise UsageError(
                    f"The tape has no value for the argument {name!r}: it could not be stored, or the run "
                    f"was not recorded by decorating this function. Pass it: run(function, {name}=...)."
                )
        if extra := overrides.keys() - signature.parameters.keys():
            raise UsageError(f"The function has no argument {extra.pop()!r}.")
        return bound.args, bound.kwargs


replay = Player
