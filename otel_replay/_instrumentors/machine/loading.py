"""Keeps a value that a tape supplied from choosing what Python loads, or what a child inherits.

A value that plainly names code is not supplied in the first place. This watches what becomes of the others.
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, NoReturn

from otel_replay._boundary import Session, callsite, untracked
from otel_replay._boundary.supplied import is_part, lasting, supplied
from otel_replay._data.places import inside
from otel_replay._instrumentors.common import audits
from otel_replay.errors import Refused

_CALLERS = 12  # frames, among which is the code that asked for an import
# The replays that have supplied something, each with where Python looked for modules until then.
_watched: weakref.WeakKeyDictionary[Session, set[str]] = weakref.WeakKeyDictionary()


def trusts(session: Session) -> bool:
    """Tell whether the tape is the user's own. A fork has the variables of a trace that may not be."""
    tape = session.tape
    return session.surroundings.own_environment or bool(tape and tape.own and not tape.forked_from)


def supply(session: Session, name: str, value: str) -> None:
    """Say that the program is given `value` from the tape, where this machine has another or none."""
    supplied(session).values.add((name, value))
    if lasting(session) not in _watched:
        with untracked():
            _watched[lasting(session)] = {os.path.abspath(entry) for entry in (os.curdir, *sys.path)}
            _listen()


@functools.cache
def _listen() -> None:
    """Put the checks on, once for the process."""
    checks: dict[str, Callable[..., None]] = {
        "exec": _check_code,
        "compile": _check_source,
        "ctypes.dlopen": _check_library,
        "os.putenv": _check_variable,
        "subprocess.Popen": _check_child,
        "os.exec": _check_child,
        "os.posix_spawn": _check_child,
    }
    by_event = {event: functools.partial(_run_untracked, check) for event, check in checks.items()}
    audits.add_hook(_watched, by_event)


def _run_untracked(check: Callable[..., None], session: Session, _roots: set[str], *arguments: Any) -> None:
    with untracked():
        check(session, *arguments)


def _check_code(session: Session, code: Any) -> None:
    """Refuse to run a file that a supplied value names, as a module, as a path or by its folder."""
    if trusts(session) or not isinstance(code, CodeType) or not code.co_filename.endswith((".py", ".pyc")):
        return
    path, frames = os.path.abspath(code.co_filename), _callers()
    loaders = takewhile(lambda frame: not callsite.origin(frame).decides_caller, frames)
    specs = (frame.f_locals.get("spec") for frame in loaders if frame.f_code.co_name == "_load_unlocked")
    module = getattr(next(specs, None), "name", "")
    roots = _watched[session]
    added = {os.path.abspath(entry) for entry in sys.path} - roots
    for name, value in supplied(session).values.copy():
        if module:
            words = value.replace(",", " ").replace(":", ".").split()
            is_named = any(
                f"{word}.".startswith(f"{module}.") for word in words if len(words) == 1 or "," in value
            )
            is_named = is_named and not _is_written_out(module, frames)
            is_found = any(
                _lies_in(path, entry) and _lies_in(entry, place)
                for place in _places(value)
                for entry in added
            )
        else:
            is_named = value.strip() == os.path.splitext(os.path.basename(path))[0]
            is_found = any(_lies_in(path, place) for place in _places(value))
        if is_named or (is_found and not _holds_only_ours(value, path, roots)):
            _refuse(session, name, f"load {module or os.path.basename(path)}")


def _holds_only_ours(value: str, path: str, roots: set[str]) -> bool:
    """Tell whether a value is just a folder above code that Python could import anyway."""
    return any(_lies_in(root, place) and _lies_in(path, root) for place in _places(value) for root in roots)


def _is_written_out(module: str, frames: list[FrameType]) -> bool:
    """Tell whether the importing code has the module's name in it, so that no variable has chosen it."""
    codes = [frame.f_code for frame in frames]
    texts = [text for code in codes for text in (*code.co_names, *code.co_consts) if type(text) is str]
    return any(text == module or text.startswith(f"{module}.") for text in texts)


def _check_source(session: Session, source: Any, _file: Any) -> None:
    """Refuse `eval` or `exec` of a supplied value. `ast.literal_eval` runs nothing, and neither does "8"."""
    if trusts(session) or not isinstance(source, str | bytes):
        return
    text = source if isinstance(source, str) else source.decode(errors="replace")
    for name, value in supplied(session).values.copy():
        is_code = ("(" in value or "import " in value) and value.strip() in text
        if is_code and _callers()[0].f_globals.get("__name__") not in ("ast", "importlib._bootstrap"):
            _refuse(session, name, "run as code")


def _check_library(session: Session, library: Any) -> None:
    if not trusts(session) and isinstance(library, str | bytes | os.PathLike):
        path = os.fsdecode(library)
        for name, value in supplied(session).values.copy():
            if path == value or (os.sep in value and path.startswith(value)):
                _refuse(session, name, "load a native library")


def _check_variable(session: Session, name: Any, value: Any) -> None:
    """Refuse a direct `os.putenv`. What is written to `os.environ` is held back instead."""
    if _callers()[0].f_globals is not vars(os):
        _check_child(session, {name: value})


def _check_child(session: Session, *arguments: Any) -> None:
    """Refuse an environment that has a supplied value where this machine's has not."""
    given = arguments[-1]
    for pair in given.items() if isinstance(given, Mapping) else ():
        with suppress(TypeError):  # the call itself will fail
            variable, text = map(os.fsdecode, pair)
            for name, value in supplied(session).values.copy() if os.environ.get(variable) != text else ():
                if (variable == name or len(value) > 3) and is_part(value, text):
                    _refuse(session, name, "reach the environment of a real process")


def _callers() -> list[FrameType]:
    """Return the innermost frames that are not this package's."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) < _CALLERS:
        if not str(frame.f_globals.get("__name__")).startswith("otel_replay."):
            frames.append(frame)
        frame = frame.f_back
    return frames or [sys._getframe(1)]


def _places(value: str) -> list[str]:
    parts = value.replace(",", os.pathsep).split(os.pathsep)[:20]
    return [os.path.abspath(os.path.expanduser(part.strip())) for part in parts if part.strip()]


def _lies_in(path: str, folder: str) -> bool:
    return inside(path, folder.rstrip(os.sep))


def _refuse(session: Session, name: str, action: str) -> NoReturn:
    site = callsite.call_site()
    session.abort(
        Refused(
            f"Replay refused to let the tape's value of {name} {action}{f'   ({site})' if site else ''}\n"
            "  Whoever wrote the tape chose that value.\n"
            f'Give your own with --env {name}=VALUE, or env={{"{name}": ...}}.'
        )
    )
