"""Decides where `--pdb` and `--break-at` stop a replayed process."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Any

from otel_replay._api.player import Player
from otel_replay._boundary import untracked
from otel_replay._cli.launch import say
from otel_replay._replay.session import Replay
from otel_replay._report import listeners
from otel_replay.tape import Step


class Stops:
    """The stops that the command's `plan` asks for. `end` ends the process, if the user quits."""

    def __init__(self, player: Player, plan: dict[str, Any], end: Callable[[], None]) -> None:
        self.pdb: bool = plan["pdb"]
        self.breaks: list[int] = plan["break_at"]
        self._player = player
        self._end = end
        # The latest, with its traceback, which a server may take off it.
        self._handled: tuple[Exception, TracebackType | None] | None = None
        player.on_failure = self._at_failure
        Replay.follows_frames = self.pdb or bool(self.breaks)
        if self.pdb:
            listeners.handled.append(self._note_handled)
            listeners.ended_quietly.append(self._at_quiet_end)

    def before_step(self, step: Step) -> None:
        """Stop if `step`, which is about to be answered, is one to break at."""
        if step.number in self.breaks:
            say(f"before step {step.number} of {len(self._player.tape)}: {step.label}")
            self.stop()

    def stop(self) -> None:
        """Stop where the user's code is now."""
        _debugger().stop(self._end)

    def _at_failure(self, error: BaseException) -> None:
        # `except Exception: sys.exit(1)` is a failure whose cause is still there to look at.
        cause = error.__context__ if isinstance(error, SystemExit) else error
        if self.pdb and isinstance(cause, Exception) and type(cause).__name__ != "BdbQuit":
            say(f"the run failed with {type(cause).__name__}: {cause}")
            _debugger().post_mortem(cause)
        else:
            self._at_quiet_end(self._player.trace_id)

    def _note_handled(self, trace_id: str, error: Exception) -> None:
        if trace_id == self._player.trace_id:
            self._handled = error, error.__traceback__

    def _at_quiet_end(self, trace_id: str) -> None:
        """Debug the last exception that the run handled. Earlier ones were mostly retried."""
        if trace_id == self._player.trace_id and self._handled is not None:
            (error, traceback), self._handled = self._handled, None
            say(f"the run handled {type(error).__name__}: {error}")
            _debugger().post_mortem(error.with_traceback(traceback))


def _debugger() -> Any:
    with untracked():  # pdb is slow to import, and most replays never need it
        from otel_replay._cli import debugger
    return debugger
