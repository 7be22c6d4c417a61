"""The file in which a replayed process tells the `replay` command how it went."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from otel_replay.errors import Diverged


class Verdict(NamedTuple):
    """What the command is to say of one replayed process, and how it is to exit."""

    text: str
    status: int | None  # None for the program's own
    involved: bool  # False for a Python that had no part in the tape
    assumed_status: int | None = None  # the recorded exit status, if the process could not see its own

    def write(self, folder: Path, pid: int) -> None:
        """Save this as the verdict of the process `pid`, in place of any earlier one."""
        (folder / f"{pid}.verdict").write_text(json.dumps(self._asdict()))


def check_assumed_status(folder: Path, child_pid: int, child_status: int) -> None:
    """Correct each good verdict that assumed an exit status, now that the command's child has ended."""
    for path in list(folder.glob("*.verdict")):
        verdict, pid = Verdict(**json.loads(path.read_bytes())), int(path.stem)
        if verdict.assumed_status is None or verdict.status is not None:
            continue
        if pid != child_pid:  # a script's status need not be that of its Python
            text = "Not exact: the program followed its tape, but its exit status could not be seen."
            verdict._replace(text=text).write(folder, pid)
        elif child_status != verdict.assumed_status:
            text = (
                f"Replay diverged at its end: the program exited with status {child_status}, "
                f"and the recorded one with {verdict.assumed_status}."
            )
            verdict._replace(text=text, status=Diverged.exit_status).write(folder, pid)
