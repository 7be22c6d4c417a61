"""The files in which a replayed process tells the `replay` command how it went."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from otel_replay.errors import Diverged, Refused

_LATE_CALLS = "late-calls"
_MOST_LINES = 8
ALLOWED = "+"  # starts the line about a late call that was not stopped


class Verdict(NamedTuple):
    """What the command is to say of one replayed process, and how it is to exit."""

    text: str
    status: int | None  # None for the program's own
    involved: bool  # False for a Python that had no part in the tape
    assumed_status: int | None = None  # the recorded exit status, if the process could not see its own
    exact: bool = False  # whether `text` calls the replay exact

    def write(self, folder: Path, pid: int) -> None:
        """Save this as the verdict of the process `pid`, in place of any earlier one."""
        draft = folder / f"{pid}.draft"  # the command may be reading
        draft.write_text(json.dumps(self._asdict()))
        draft.replace(folder / f"{pid}.verdict")

    def followed_by(self, *lines: str) -> Verdict:
        """Return the verdict with more lines, which say why the replay is not exact."""
        text = "\n".join(filter(None, ["" if self.exact else self.text, *lines]))
        return self._replace(text=text, exact=False)

    def despite(self, clauses: Sequence[str]) -> Verdict:
        """Return the verdict, given further reasons why the replay is not exact."""
        lines = [f"  - {clause}" for clause in clauses[:_MOST_LINES]]
        return self.followed_by("The replay was not exact:", *lines) if clauses else self


def read(folder: Path) -> dict[int, Verdict]:
    """Return the verdicts by their processes' ids."""
    paths = sorted(folder.glob("*.verdict"))
    return {int(path.stem): Verdict(**json.loads(path.read_bytes())) for path in paths}


def open_late_calls(folder: Path) -> int:
    """Return the descriptor to which this process writes a line for each call after its verdict."""
    return os.open(folder / f"{os.getpid()}.{_LATE_CALLS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def with_late_calls(verdict: Verdict, folder: Path, pid: int) -> Verdict:
    """Return the verdict of the process `pid`, given what it tried afterwards."""
    path = folder / f"{pid}.{_LATE_CALLS}"
    lines = list(dict.fromkeys(path.read_text("utf-8").splitlines())) if path.exists() else []
    verdict = verdict.despite([line.removeprefix(ALLOWED) for line in lines if line.startswith(ALLOWED)])
    stopped = [line for line in lines if not line.startswith(ALLOWED)]
    if not stopped or verdict.status is not None:  # a failed replay has said all that matters
        return verdict
    why = (
        "  Not exact: this came as the process ended, from a finaliser, a daemon thread or an exit handler.\n"
        "No tape covers that time. Make the call before the program ends, as a `with` block does."
    )
    return verdict.followed_by(*stopped[:_MOST_LINES], why)._replace(status=Refused.exit_status)


def check_assumed_status(folder: Path, child_pid: int, child_status: int) -> None:
    """Correct each good verdict that assumed an exit status, now that the command's child has ended."""
    for pid, verdict in read(folder).items():
        if verdict.assumed_status is None or verdict.status is not None:
            continue
        if pid != child_pid:  # a script's status need not be that of its Python
            text = "Not exact: the program followed its tape, but its exit status could not be seen."
            verdict._replace(exact=False, text=text).write(folder, pid)
        elif child_status != verdict.assumed_status:
            text = (
                f"Replay diverged at its end: the program exited with status {child_status}, "
                f"and the recorded one with {verdict.assumed_status}."
            )
            verdict._replace(exact=False, text=text, status=Diverged.exit_status).write(folder, pid)
