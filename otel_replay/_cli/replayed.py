"""The program's own process under `otel-replay replay`. It leaves its verdict in a file for the command."""

from __future__ import annotations

import _thread
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from otel_replay import _codec as codec
from otel_replay._api.player import Player
from otel_replay._boundary import process_scope, untracked
from otel_replay._boundary.tracebacks import users_part
from otel_replay._cli.aftermath import Aftermath
from otel_replay._cli.launch import say
from otel_replay._cli.stops import Stops
from otel_replay._cli.verdicts import Verdict
from otel_replay._data.programs import started_by_entry
from otel_replay._exit import hooks
from otel_replay._exit import status as exit_status
from otel_replay._guard import scratch
from otel_replay._replay.session import Replay
from otel_replay._report.divergence import Reason
from otel_replay._report.report import Report
from otel_replay.errors import Abort, Diverged, OtelReplayError, Refused, UsageError
from otel_replay.tape import Note, RunKind, Step

_GRACE = 3  # seconds for the program to clean up after a divergence, before it is ended


class ReplayedProcess:
    """Replays a tape in every thread of this process, as the command's `plan` says."""

    current: ClassVar[ReplayedProcess | None] = None

    def __init__(self, plan: dict[str, Any]) -> None:
        self._folder = Path(plan["folder"])
        scratch.use(plan["scratch"])
        replaced = json.loads((self._folder / "replaced.json").read_bytes())
        replace = {int(step): result for step, result in replaced.items()}
        self.player = Player(self._folder / "tape.jsonl", replace=replace, **plan["options"])
        self.player.tape.own = plan.get("own", False)
        self.player.quiet = self.player.holds_process = True
        self._aftermath = Aftermath(self._folder)
        self.player.tape.notes[Note.RELAUNCH] = b"true"  # a fork's command is this process's own
        self._loose = bool(replace) or plan["options"]["match"] != "strict"
        self._stops = Stops(self.player, plan, self._quit)
        self._debugged: object = None
        self._pid = os.getpid()
        self._ending = threading.RLock()
        self._finished = False
        self._needs_seal: bool = plan["sealed"]
        self._guard_in_force = ""
        self._assumed_status: int | None = None

    def start(self) -> None:
        """Start the replay. It is judged when the process ends."""
        ReplayedProcess.current = self
        self.player.on_step, self.player.on_error = self._on_step, self._on_error
        self._shorten_tracebacks()
        hooks.at_process_end(self._finish)
        self.player.start(process=True)
        with untracked():
            self._guard_in_force = self._seal()

    def stop(self, text: str, status: int, exact: bool = False) -> NoReturn:
        """End the process now, with that verdict."""
        self._write(text, status, exact=exact)
        _exit(status)

    def _seal(self) -> str:
        """Have the kernel guard the process too, if it can. Return the phrase for what is in force."""
        os.putenv("TMPDIR", scratch.subfolder("tmp"))  # for native code; `os.environ` does not show it
        why = "the kernel's is for Linux"
        if sys.platform == "linux":
            from otel_replay._guard.kernel import seal

            try:
                seal.seal(str(self._folder), self._on_kernels_refusal)
            except seal.Unavailable as error:
                why = str(error)
            else:
                return "Python's guard and the kernel's"
        if self._needs_seal:
            raise UsageError(f"Not replayed: Python's guard alone can't stop native code ({why}).")
        return f"Python's guard alone, which can't see native code ({why})"

    def _report(self) -> Report:
        self.player.report.guard = self._guard_in_force
        return self.player.report

    def _on_kernels_refusal(self, text: str) -> None:
        """Stop the program at its next step. All that it knows is that a system call has failed."""
        scope = process_scope()
        if self._stops.pdb:  # the exception that follows is the one to debug
            say(text)
        elif scope is not None and isinstance(scope.session, Replay):
            scope.session.fail(Refused(text))
        if not self._is_debugged():
            self._end_soon()

    def _on_step(self, step: Step) -> None:
        exit_status.look_at_program()
        self._stops.before_step(step)

    def _on_error(self, error: OtelReplayError) -> None:
        if isinstance(error, Diverged) and _run_is_over():
            self.player.report.divergences.pop()
            outcome = self.player.tape.outcome
            text = f"{self._report()}\nThe program was stopped at its first call after the recorded run."
            self.stop(text, int(bool(outcome and outcome.failed)), self.player.report.exact)
        self._write(str(error), error.exit_status)  # in case the program never reaches its end
        if self._stops.pdb:
            say(str(error))
            self._debugged = error
            self._write("", error.exit_status)
            self._stops.stop()
        if not self._is_debugged():
            _thread.start_new_thread(self._end_soon, ())

    def _is_debugged(self) -> bool:
        return bool(self._stops.pdb or self._stops.breaks or "pydevd" in sys.modules or sys.gettrace())

    def _quit(self) -> NoReturn:
        self._finish(KeyboardInterrupt())
        _exit(1)

    def _end_soon(self) -> None:
        """End the process after a divergence, since a server or a loop that catches all would go on."""
        with untracked():
            time.sleep(_GRACE)
            self._finish(None)
            _exit(3)

    def _finish(self, error: BaseException | None) -> None:
        if os.getpid() != self._pid:
            return
        with self._ending, untracked():
            if self._finished:
                return
            self._finished, player = True, self.player
            try:
                player.finish(self._comparable(error))
            except OtelReplayError as verdict:
                found = verdict.divergence if isinstance(verdict, Diverged) else None
                idle = found and found.reason in (Reason.UNUSED, Reason.OUTCOME) and not player.report.served
                self._write(self._explained(verdict), verdict.exit_status, involved=not idle)
            else:
                report = self._report()
                self._write(str(report), None, bool(report.served or report.live), report.exact)
            finally:
                if root := process_scope():
                    self._aftermath.succeed(root)

    def _comparable(self, ending: BaseException | None) -> BaseException | None:
        """Return the ending to judge, so that a status which was not seen causes no divergence.

        If it is the replay's that was not seen, the recorded one is assumed, and the command checks that.
        """
        tape = self.player.tape
        if tape.kind not in (RunKind.PROCESS, RunKind.COMMAND) or tape.outcome is None:
            return ending
        failure = tape.outcome.error
        if failure is not None and failure.type != "SystemExit":
            return ending
        if failure is not None and failure.message == str(exit_status.unknown()):
            # The tape has a gap that says so.
            return exit_status.unknown() if isinstance(ending, SystemExit | None) else ending
        if not exit_status.is_unknown(ending) or self._departs():
            return ending
        recorded = None if failure is None else codec.loads(failure.stored, partial=True)
        if failure is not None and not isinstance(recorded, SystemExit):
            return ending
        self._assumed_status = exit_status.number(recorded)
        return recorded

    def _departs(self) -> bool:
        """Whether this replay was allowed to end in another way than the recording."""
        return self._loose or bool(self.player.report.live)

    def _explained(self, error: OtelReplayError) -> str:
        report, tape = self._report(), self.player.tape
        lines = [] if error is self._debugged else [str(error)]
        if (
            isinstance(error, Diverged)
            and tape.kind is RunKind.BLOCK
            and not (report.served or started_by_entry())
        ):
            lines.append("If the program makes other calls before this run, start at the run with --entry.")
        if report.saved_as:
            said = getattr(error, "divergence", None)
            report.divergences = [found for found in report.divergences if found is not said]
            lines.append(str(report))
        return "\n".join(lines)

    def _write(self, text: str, status: int | None, involved: bool = True, exact: bool = False) -> None:
        with untracked():
            Verdict(text, status, involved, self._assumed_status, exact).write(self._folder, self._pid)

    def _shorten_tracebacks(self) -> None:
        """Print no Abort, which the verdict explains, and show other exceptions without our frames."""
        main, threads, unraisable = sys.excepthook, threading.excepthook, sys.unraisablehook
        abort = Abort  # a finaliser may run after this module has been emptied

        def in_main(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            if not _is_abort(error):
                main(kind, error.with_traceback(users_part(traceback)), error.__traceback__)

        def in_thread(raised: threading.ExceptHookArgs) -> None:
            if not _is_abort(raised.exc_value):
                threads(raised)

        def in_finaliser(raised: sys.UnraisableHookArgs) -> None:
            if raised.exc_type is not abort:
                unraisable(raised)

        sys.excepthook, threading.excepthook, sys.unraisablehook = in_main, in_thread, in_finaliser


def _is_abort(error: BaseException | None) -> bool:
    return isinstance(error, Abort) or (isinstance(error, BaseExceptionGroup) and bool(error.subgroup(Abort)))


def _run_is_over() -> bool:
    scope = process_scope()
    return scope is not None and isinstance(scope.session, Replay) and scope.session.status.run_ended


def _exit(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    hooks.exit_now(status)
