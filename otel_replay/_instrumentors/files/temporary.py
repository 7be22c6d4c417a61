"""The names that `tempfile` makes up, which a replay gets back, and where its temporary files really are.

They are real files in a folder of the replay's own, so two replays never collide. The program is told the
recorded path, which the overlay leads there, as a link does for native code.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Original,
    Patcher,
    Scope,
    callsite,
    current,
    guarding,
    require_parameters,
    untracked,
)
from otel_replay._data.system import native_os
from otel_replay._guard import temporary
from otel_replay._guard.paths import on_a_tools_account
from otel_replay._instrumentors.files import answers, authors, housekeeping
from otel_replay._instrumentors.files.findings import Findings, findings_of
from otel_replay._instrumentors.files.housekeeping import Caller
from otel_replay.tape import Tape

_NAME = re.compile(rb"[a-z0-9_]{8}")
# Native code puts further files beside such a one, which has to happen in the replay's own folder.
_DATABASES = (".db", ".duckdb", ".ddb", ".sqlite", ".sqlite3")


class _Names:
    """A replay's temporary names, and the links that it has made for them."""

    def __init__(self) -> None:
        self.used: Counter[str] = Counter()
        self.links: list[str] = []

    def outputs(self) -> tuple[()]:
        for link in self.links:
            with suppress(OSError):
                native_os.readlink(link)
                native_os.unlink(link)
        return ()


def _asking() -> tuple[Scope, Findings, str] | None:
    """Return the run whose own code wants a name now, with the tape's key for it."""
    scope = current()
    if scope is None or scope.root or scope.live or housekeeping.caller() is Caller.NOBODY:
        return None
    findings, frame = findings_of(scope), callsite.user_frame()
    key = f"{answers.TEMPORARY} {scope.task}:{callsite.function_name(frame.f_code) if frame else ''}"
    return (scope, findings, key) if findings.is_on else None


def _recorded(scope: Scope, key: str) -> str:
    """Return the name that the recording got next, or ""."""
    found = scope.session.inputs(answers.KIND, key)[scope.session.state(_Names).used[key] :]
    return found[0].content.decode() if found and _NAME.fullmatch(found[0].content) else ""


def _next_name(wrapped: Original, _sequence: Any, args: Any, kwargs: Any) -> Any:
    name = wrapped(*args, **kwargs)
    if asking := _asking():
        scope, findings, key = asking
        if scope.session.replaying:
            name = _recorded(scope, key) or name
            scope.session.state(_Names).used[key] += 1
        temporary.note_name(name)
        findings.store(scope, key, name.encode())
    return name


def _folder(given: Any, prefix: Any, suffix: Any, may_link: bool = True) -> Any:
    """Return the folder in which to make a temporary file that the program wants in `given`."""
    guard = guarding()
    if guard is None or on_a_tools_account():
        return given
    overlay, usual = guard.paths.overlay, tempfile.gettempdir()
    if given is not None and overlay.local(os.path.normpath(os.fsdecode(given))) != usual:
        return given
    if os.path.dirname(os.fsdecode(prefix) + "_" + os.fsdecode(suffix)):  # it may lead to any other folder
        return given
    folder = overlay.temporary_folder()
    asking = None if authors.inside_unnamed_file() else _asking()
    if asking and (name := _recorded(asking[0], asking[2])):
        scope, findings, _ = asking
        recorded = findings.folders.recorded.get(authors.TEMPORARY, usual)
        name = f"{os.fsdecode(prefix)}{name}{os.fsdecode(suffix)}"
        path, real = os.path.join(recorded, name), os.path.join(folder, name)
        is_named = _is_put_out(scope.session.tape, path)
        may_link = is_named or (may_link and not name.endswith(_DATABASES))
        if (may_link and recorded == usual and _link(scope, path, real)) or is_named:
            overlay.aliases[path], folder = real, recorded
    return os.fsencode(folder) if isinstance(prefix, bytes) else folder


def _link(scope: Scope, path: str, real: str) -> bool:
    """Lead native code from `path` to `real` while the run lasts. It fails if anything is there already."""
    with untracked(), suppress(OSError):
        native_os.symlink(real, path)
        scope.session.state(_Names).links.append(path)
        return True
    return False


def _is_put_out(tape: Tape | None, path: str) -> bool:
    """Tell whether the recorded run printed, sent or returned a path."""
    if tape is None:
        return False
    wanted, outcome = os.fsencode(path), tape.outcome
    texts = [output.content for output in tape.outputs] + [
        outcome.error.message if outcome and outcome.error else ""
    ]
    return (
        any(path in text for text in texts)
        or wanted in ((outcome and outcome.result) or b"")
        or any(wanted in step.body for step in tape.steps)
    )


def _usual_folder(wrapped: Original) -> Any:
    """Tell the program the recorded temporary folder, which the overlay leads to this machine's."""
    usual, scope, guard = wrapped(), current(), guarding()
    if scope is None or guard is None or housekeeping.caller() is not Caller.PROGRAM:
        return usual
    recorded = findings_of(scope).folders.recorded.get(authors.TEMPORARY, usual)
    return recorded if guard.paths.overlay.local(recorded) == usual else usual


def _sanitize_params(wrapped: Original, *args: Any) -> Any:
    prefix, suffix, folder, kind = wrapped(*args)
    return prefix, suffix, _folder(folder, prefix, suffix), kind


def _mktemp(wrapped: Original, suffix: str = "", prefix: str = tempfile.template, dir: Any = None) -> Any:
    return wrapped(suffix, prefix, _folder(dir, prefix, suffix, may_link=False))


def install(module: ModuleType, patch: Patcher) -> None:
    """Record the names that `tempfile` makes up."""
    patch.wrap(module, "_RandomNameSequence.__next__", _next_name, outside_runs=False)


def install_for_replay(module: ModuleType, patch: Patcher) -> None:
    """Have `tempfile` use the scratch folder in a replay."""
    require_parameters(module._sanitize_params, "prefix", "suffix", "dir")
    patch.intercept(module._sanitize_params, _sanitize_params)
    patch.intercept(module.mktemp, _mktemp)
    patch.intercept(module.gettempdir, _usual_folder)
