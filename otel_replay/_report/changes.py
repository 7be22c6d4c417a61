"""Says how the code has changed since a recording, which is the likely cause of a difference."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from otel_replay._boundary import codebase, untracked
from otel_replay._data import code
from otel_replay._data.text import line
from otel_replay._report.divergence import since
from otel_replay._report.report import Report
from otel_replay.errors import Diverged, OtelReplayError, Refused
from otel_replay.tape import Tape

_LISTED = 4


def add_to_report(report: Report, tape: Tape) -> None:
    """Add the changes of the code to those that `report` has."""
    with untracked():
        report.changes += [clause for clause in _of_code(tape) if clause not in report.changes]


def add_to_error(error: OtelReplayError, changes: Sequence[str]) -> None:
    """Have the message of a divergence or a refusal name the changes."""
    if changes and isinstance(error, Diverged) and error.divergence is not None:
        error.divergence.changes = tuple(changes)
        error.args = (str(error.divergence),)
    elif changes and isinstance(error, Refused):
        error.args = (f"{error}\n{since(changes)}",)


def _of_code(tape: Tape) -> list[str]:
    """Return a clause for each way in which the code that is loaded here is not the tape's."""
    then, paths = code.recorded(tape), codebase.own_modules()
    found = []
    shared = {name: path for name, path in paths.items() if then.modules.get(name)}
    edited = [_short(path) for name, path in shared.items() if codebase.checksum(path) != then.modules[name]]
    if edited:
        found.append(f"{_listed(edited)} changed")
    tree = codebase.working_tree(next(iter((shared or paths).values()))) if paths and then.commit else None
    if tree and (commit := codebase.commit(tree)) and not commit.startswith(then.commit):
        dirty = " with uncommitted changes" if then.dirty else ""
        found.append(f"the commit was {line(then.commit[:12])}{dirty} and is {commit[:12]}")
    packages = codebase.packages_in_use().items() if then.packages else ()
    moved = [
        (name, then.packages[name], now) for name, now in packages if then.packages.get(name, now) != now
    ]
    if moved:
        found.append(_listed([f"{name} went from {line(was, 30)} to {now}" for name, was, now in moved]))
    python = "{}.{}".format(*sys.version_info)
    if tape.python and not tape.python.startswith(f"{python}."):
        found.append(f"Python went from {line(tape.python, 20)} to {python}.{sys.version_info.micro}")
    return found


def _short(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{os.path.basename(folder)}/{name}" if name == "__init__.py" else name


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if items[_LISTED:] else ""
    return ", ".join(items[:_LISTED]) + more
