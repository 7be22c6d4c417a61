"""Keeps a file that only someone else's tape has from being run.

Such content is read like any other, but it is never put at a real path. From the first of it on, the replay
unpickles no class but a plain named tuple, runs no code that it seems to be part of, and renders templates
in Jinja's sandbox.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

from otel_replay._boundary import Original, Patcher, Role, Session, callsite, untracked
from otel_replay._boundary.supplied import lasting
from otel_replay._guard import scratch
from otel_replay._instrumentors.common import audits
from otel_replay._instrumentors.files.contents import is_packed
from otel_replay._instrumentors.machine.loading import trusts
from otel_replay.errors import Refused

_TEMPLATE_ENGINES = ("mako", "tornado", "chameleon", "genshi", "bottle", "Cheetah", "web")
_RUNNERS = (
    "",
    "importlib",
    "_frozen_importlib",
    "zipimport",
    "runpy",
    "site",
    "code",
    "codeop",
    "logging",
    "ast",
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U([0-9a-fA-F]{8})|\n\s*|(.))")
_PARSED = "<unknown>"  # the file name that `ast.parse` gives


class _Content:
    """What one replay has been given from its tape alone."""

    def __init__(self) -> None:
        self.files: dict[bytes, tuple[str, str]] = {}  # by content: its name, and its text without escapes
        self.compiled: dict[tuple[int, str], str] = {}  # by thread and file name: the file that it came from

    @property
    def names(self) -> str:
        """The first few of the files, for a message."""
        names = list(dict.fromkeys(name for name, _ in list(self.files.values())))
        return ", ".join(names[:3]) + ", ..." * (len(names) > 3)

    def source_of(self, code: str, by_line: bool) -> str:
        """Return the name of a file that `code` seems to come from, or ""."""
        pieces = [piece.strip() for piece in (code.splitlines() if by_line else [code])]
        pieces = [piece for piece in pieces if "(" in piece or "import " in piece]
        for content, (name, text) in list(self.files.items()):
            is_whole = "(" in text and text.strip() in code
            if is_whole or any(
                piece in text or piece.encode(errors="replace") in content for piece in pieces
            ):
                return name
            if by_line and pieces and is_packed(content):
                return name
        return ""


_watched: weakref.WeakKeyDictionary[Session, _Content] = weakref.WeakKeyDictionary()


def note(session: Session, name: str, content: bytes) -> None:
    """Note that a replay is given `content` for a file, and that this machine does not have it."""
    if content.strip() and not trusts(session):
        files = _watched.setdefault(lasting(session), _Content()).files
        if content not in files:
            files[content] = name, _ESCAPE.sub(_unescape, content.decode(errors="replace"))
        _listen()


def _unescape(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2] or escape[3]:
        return chr(min(int(digits, 16), sys.maxunicode))
    return {"n": "\n", "t": "\t"}.get(escape[4], escape[4] or "")


@functools.cache
def _listen() -> None:
    """Put the checks on, once for the process."""
    checks: dict[str, Callable[..., None]] = {
        "compile": _note_source,
        "exec": _check_code,
        "pickle.find_class": _check_pickle,
        "marshal.load": _check_pickle,
        "marshal.loads": _check_bytecode,
        "import": lambda session, content, _name, path, *_: _check_library(session, content, path),
        "ctypes.dlopen": _check_library,
    }
    audits.add_hook(_watched, checks)


def _caller() -> callsite.Origin:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and callsite.origin(frame).package == "otel_replay":
        frame = frame.f_back
    return callsite.origin(frame)


def _is_real(source: str, path: Any) -> bool:
    """Tell whether `source` is what a file of this machine holds."""
    with untracked(), suppress(OSError, TypeError, ValueError), open(os.fspath(path), "rb") as file:
        is_same = file.read().decode(errors="replace").split() == source.split()
        return is_same and not scratch.holds(os.path.realpath(path))
    return False


def _note_source(_session: Session, content: _Content, source: Any, file: Any) -> None:
    """Note where code comes from. Compiling alone is harmless, and is how an agent checks a file's syntax."""
    package, thread = _caller().package, threading.get_ident()
    if not isinstance(source, str | bytes):  # a syntax tree, whose file has no name yet
        origin = "" if package else content.compiled.get((thread, _PARSED), "")
        content.compiled[thread, ""] = origin
        return
    text = source if isinstance(source, str) else source.decode(errors="replace")
    if package in _TEMPLATE_ENGINES:
        origin = content.names
    elif package == "jinja2" or (package in sys.stdlib_module_names and package not in _RUNNERS):
        origin = ""
    else:
        origin = "" if _is_real(text, file) else content.source_of(text, by_line=package in _RUNNERS)
    content.compiled[thread, _PARSED if package == "ast" else str(file)] = origin
    if package == "ast":
        content.compiled[thread, str(file)] = origin


def _check_code(session: Session, content: _Content, code: Any) -> None:
    thread = threading.get_ident()
    by_tree = _caller().role is Role.USER and content.compiled.get((thread, ""))
    if origin := by_tree or content.compiled.get((thread, getattr(code, "co_filename", ""))):
        _refuse(session, "run code", origin)


def _check_pickle(session: Session, content: _Content, module: str = "", name: str = "") -> None:
    if not (_is_plain_record(module, name) or callsite.housekeeping(sys._getframe())):
        _refuse(session, "unpickle an object", content.names)


def _is_plain_record(module: str, name: str) -> bool:
    """Tell whether a pickle names a loaded `namedtuple` with no method of its own, which can run nothing."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if type(found) is not type or found.__bases__ != (tuple,) or "_fields" not in vars(found):
        return False
    makers = {
        getattr(each, "__module__", None) for each in vars(found).values() if type(each) is FunctionType
    }
    return makers <= {"collections"}


def _check_bytecode(session: Session, content: _Content, data: Any) -> None:
    package = _caller().package
    for stored, (name, _) in list(content.files.items()):
        if "importlib" not in package or (len(stored) >= len(data) and bytes(data) in stored):
            _refuse(session, "load bytecode", name)


def _check_library(session: Session, content: _Content, path: Any) -> None:
    with untracked():
        is_written = isinstance(path, str | bytes | os.PathLike) and scratch.holds(
            os.path.realpath(os.fsdecode(path))
        )
    if is_written:
        _refuse(session, "load a native library", content.names)


def _refuse(session: Session, action: str, names: str) -> NoReturn:
    where = f"   ({site})" if (site := callsite.call_site()) else ""
    session.abort(
        Refused(
            f"Replay refused to {action} that may come from the tape's copy of {names}{where}\n"
            "  The tape is not from your own store, and whoever wrote it chose that content.\n"
            "Put your own copy of the file in its place."
        )
    )


def _compile_template(wrapped: Original, environment: Any, args: Any, kwargs: Any) -> Any:
    """Turn an environment into a sandboxed one, for good, before it compiles what may be a tape's."""
    given = dict(zip(("source", "name", "filename"), args, strict=False)) | kwargs
    source = given.get("source")
    is_ours = isinstance(source, str) and _is_real(source, given.get("filename"))
    if audits.open_replays(_watched) and not (environment.sandboxed or is_ours):
        with untracked():
            from jinja2.sandbox import SandboxedEnvironment as Sandboxed  # type: ignore[import-not-found]
        kind = type(environment)
        environment.__class__ = type(kind.__name__, (Sandboxed, kind), {"__module__": kind.__module__})
        environment.binop_table = Sandboxed.default_binop_table.copy()
        environment.unop_table = Sandboxed.default_unop_table.copy()
    return wrapped(*args, **kwargs)


def _construct(wrapped: Original, _loader: Any, args: Any, kwargs: Any) -> Any:
    for session, content in audits.open_replays(_watched):
        _refuse(session, "build a Python object from YAML", content.names)
    return wrapped(*args, **kwargs)


def install(patch: Patcher) -> None:
    """Watch the libraries that run what they read without an audit event."""
    patch.later(
        "jinja2.environment", lambda module, _: patch.wrap(module, "Environment.compile", _compile_template)
    )
    patch.later("yaml.constructor", _install_for_yaml)


def _install_for_yaml(module: ModuleType, patch: Patcher) -> None:
    for name in ("find_python_name", "find_python_module"):
        if name in vars(getattr(module, "UnsafeConstructor", object)):
            patch.wrap(module.UnsafeConstructor, name, _construct)
