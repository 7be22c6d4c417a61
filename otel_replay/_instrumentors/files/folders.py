"""The folders that a run's paths are relative to, where it was recorded and where it is replayed."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress

from otel_replay._boundary import Session, callsite
from otel_replay._data.places import inside
from otel_replay._guard import scratch
from otel_replay._instrumentors.files import answers
from otel_replay._instrumentors.files.authors import HOME, TEMPORARY
from otel_replay._instrumentors.machine import folders as machine

WORKING, CODE = "", "$CODE/"
_MARKS_A_PROJECT = (".git", "pyproject.toml")

# Each tells whether a path is the work of a test's fixtures, which counts as part of the project.
made_by_fixtures: list[Callable[[str], bool]] = []


def of_run(session: Session, working: str, with_code: bool = False) -> Folders:
    """Return the folders of a run, by the prefix that a name has in each. Call it untracked."""
    found = {WORKING: working, TEMPORARY: scratch.temporary_folder(), HOME: os.path.expanduser("~")}
    present = _usable(found | {CODE: _code_folder() if with_code else ""})
    if session.tape is None:
        return Folders(present, present)
    kept = session.inputs(answers.KIND, answers.FOLDERS)
    return Folders(
        _loads(kept[0].content) if kept else present | _usable({WORKING: session.tape.directory}), present
    )


def _loads(content: bytes) -> dict[str, str]:
    """Return the folders that a tape names."""
    with suppress(ValueError, AttributeError, RecursionError):
        found = json.loads(content)
        return _usable({prefix: found.get(prefix) for prefix in (WORKING, TEMPORARY, HOME, CODE)})
    return {}


def _usable(folders: dict[str, str]) -> dict[str, str]:
    """Leave out the root folder, which holds everything, and whatever is no absolute path."""
    paths = {prefix: os.path.normpath(path) for prefix, path in folders.items() if type(path) is str}
    return {prefix: path for prefix, path in paths.items() if os.path.isabs(path) and os.path.basename(path)}


def _code_folder() -> str:
    """Return the folder from which the user's code that is now running was imported."""
    frame = callsite.user_frame()
    path = frame.f_globals.get("__file__") if frame else None
    if frame is None or type(path) is not str or not os.path.isabs(path):
        return ""
    depth = callsite.module_name(frame.f_globals).count(".") + path.endswith("__init__.py")
    return os.path.join(path, *[os.pardir] * (depth + 1))


def parent_of(name: str) -> str:
    """Return the name of the folder that holds what has `name`."""
    above = name.rpartition("/")[0]
    if not above:
        return "/" if name.startswith("/") else "."
    return f"{above}/." if above[0] in "~$" and "/" not in above else above


class Folders:
    """Names paths as a tape does. While recording, `recorded` and `present` are the same."""

    def __init__(self, recorded: dict[str, str], present: dict[str, str]) -> None:
        self.recorded, self.present = recorded, present
        working = recorded.get(WORKING)
        # Code in the working folder needs no name of its own.
        named = {
            prefix: folder
            for prefix, folder in recorded.items()
            if prefix != CODE or not (working and inside(folder, working))
        }
        self._named = sorted(named.items(), key=lambda pair: -len(pair[1]))
        pairs = [(folder, recorded[prefix]) for prefix, folder in present.items() if prefix in recorded]
        self._pairs = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._projects: list[str] | None = None

    def name(self, path: str) -> str:
        """Return the name of an absolute path of the recorded machine."""
        for prefix, folder in self._named:
            if inside(path, folder):
                path = prefix + (path[len(folder) + 1 :] or ".")
                break
        return path.replace(os.sep, "/").encode(errors="backslashreplace").decode()

    def names(self, path: str) -> list[str]:
        """Return the names that a path of this machine may have on the tape, the likeliest first."""
        if scratch.holds(path):  # where a replay has what the program wants in the temporary folder
            own = re.match(r".tmp(?:.overlay-[\d-]+)?", rest := path[len(scratch.folder()) :])
            path = self.present[TEMPORARY] + rest[own.end() :] if own and TEMPORARY in self.present else path
        found = [old + path[len(new) :] for new, old in self._pairs if inside(path, new)]
        if self.recorded.get(CODE) != self.present.get(CODE) and CODE in self.recorded.keys() & self.present:
            with suppress(ValueError):  # it is on another drive
                beside = os.path.join(self.recorded[CODE], os.path.relpath(path, self.present[CODE]))
                return list(map(self.name, [*found, path, os.path.normpath(beside)]))
        return list(map(self.name, [*found, path]))

    def aliases(self, session: Session) -> dict[str, str]:
        """Return the present folder for each recorded one that is not it.

        What this process runs from leads to itself, in case it lies in a recorded folder, unless the
        program is told that folder's name for its own.
        """
        pairs = [
            (self.recorded.get(prefix), self.present.get(prefix)) for prefix in (TEMPORARY, CODE, WORKING)
        ]
        moved = {old: new for old, new in pairs if old and new and old != new}
        stay = [*self.present.values(), scratch.folder(), sys.prefix, sys.base_prefix, *_installed()]
        return (moved and moved | {folder: folder for folder in stay}) | dict(machine.moved(session))

    def are_as_recorded(self) -> bool:
        """Tell whether the working and home folders are those of the recording."""
        return all(self.recorded.get(prefix) == self.present.get(prefix) for prefix in (WORKING, HOME))

    def is_in_project(self, path: str) -> bool:
        """Tell whether a path is in the working folder, in that of the code, or in a checkout around one."""
        if self._projects is None:
            roots = [self.present[prefix] for prefix in (WORKING, CODE) if prefix in self.present]
            self._projects = [self._checkout(root) for root in roots]
        is_inside = any(inside(path, folder) for folder in self._projects)
        return (is_inside or any(tell(path) for tell in made_by_fixtures)) and not scratch.holds(path)

    def is_near_project(self, path: str) -> bool:
        """Tell whether a path is in the project, or on the way to one of this machine's folders."""
        ends = [*self.present.values(), scratch.folder()]
        return self.is_in_project(path) or any(inside(end, path.rstrip(os.sep)) for end in ends)

    def _checkout(self, folder: str) -> str:
        above = folder
        while os.path.basename(above) and above not in (self.present.get(HOME), self.present.get(TEMPORARY)):
            if any(os.path.exists(os.path.join(above, mark)) for mark in _MARKS_A_PROJECT):
                return above
            above = os.path.dirname(above)
        return folder


def _installed() -> list[str]:
    """Return the folders of the standard library and of installed packages."""
    packages = [
        folder for folder in sys.path or () if str(folder).endswith(("site-packages", "dist-packages"))
    ]
    ours = os.path.dirname(os.path.dirname(callsite.__file__))
    return [os.path.dirname(getattr(os, "__file__", None) or sys.executable), ours, *map(str, packages)]
