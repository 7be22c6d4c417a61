"""Who changes a file and what a tape calls it, which together decide whether the change is compared."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from enum import Enum, auto
from types import FrameType
from typing import Any

from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role
from otel_replay._data import made_up
from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._guard.paths import on_a_tools_account

TEMPORARY, HOME = "$TMPDIR/", "~/"

_LOGGERS = ("logging", "loguru", "structlog")
# Beside the standard library, these only pass a call on.
_CARRIERS = ("otel_replay", "wrapt", "aiofiles", "anyio", "trio", "click", "greenlet", "gevent")
_MAKES_TEMPORARY = ("tempfile:_mkstemp_inner", "tempfile:mkdtemp", "tempfile:_get_default_tempdir")
_RANDOM_NAME = re.compile(r"tmp[a-z0-9_]{8}(\.|$)")
_HOUSEKEEPING = re.compile(
    r"(?i)^\$TMPDIR/|^~/(Library|AppData)/|(^|/)\.[^./]|cache|(site|dist)-packages/|\.(lock|log|pid|tmp)$"
)


class Author(Enum):
    """On whose account a file is changed."""

    PROGRAM = auto()  # the user's code, itself or through the standard library
    LIBRARY = auto()  # which may be saving what the program asked it to, or keeping a cache
    TEMPFILE = auto()  # it is making a file or folder with a random name
    LOGGER = auto()
    OTHER = auto()  # an import, telemetry, a debugger or a test runner


def author() -> Author:
    """Tell on whose account the calling code changes a file."""
    found, decided = Author.PROGRAM, False
    frame: FrameType | None = sys._getframe(1)
    role, _ = callsite.caller(frame)
    while frame is not None:
        origin = callsite.origin(frame)
        if origin.package in _LOGGERS and (not decided or frame.f_code.co_name in ("handle", "emit")):
            return Author.LOGGER
        decided = decided or origin.role is Role.USER
        if not decided:
            if origin.name in _MAKES_TEMPORARY:
                return Author.TEMPFILE
            if origin.package not in sys.stdlib_module_names and origin.package not in _CARRIERS:
                found = Author.LIBRARY
        frame = frame.f_back
    return Author.OTHER if role in (Role.LOOKUP, Role.TELEMETRY) or on_a_tools_account() else found


def inside_move() -> bool:
    """Tell whether `shutil.move` is the caller."""
    return _inside("shutil", "move")


def inside_touch() -> bool:
    """Tell whether `Path.touch` is the caller."""
    return _inside("pathlib", "touch")


def inside_unnamed_file() -> bool:
    """Tell whether `tempfile.TemporaryFile` is the caller, whose file has no name to speak of."""
    return _inside("tempfile", "TemporaryFile")


def _inside(package: str, function: str) -> bool:
    """Tell whether a function of `package` is the caller, through that package and `os` alone."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (found := callsite.origin(frame).package) in ("otel_replay", package, "os"):
        if (found, frame.f_code.co_name) == (package, function):
            return True
        frame = frame.f_back
    return False


def is_a_log(file: Any) -> bool:
    """Tell whether a handler of `logging` writes to a file object."""
    handlers = [handler() for handler in getattr(sys.modules.get("logging"), "_handlerList", ())]
    return any(getattr(handler, "__dict__", {}).get("stream") is file for handler in handlers)


class Names:
    """Gives paths the names that they have on any machine: from the working, temporary or home folder."""

    def __init__(self, working: str) -> None:
        self._working = os.path.join(working, "")
        folders = {"": working, TEMPORARY: scratch.temporary_folder(), HOME: os.path.expanduser("~")}
        self._folders = {
            prefix: os.path.join(os.path.normpath(folder), "")
            for prefix, folder in folders.items()
            if os.path.isabs(folder) and os.path.dirname(folder) != folder
        }

    def name(self, path: str) -> str:
        """Return the name of an absolute path, from the nearest of the three folders that holds it."""
        holders = [prefix for prefix, folder in self._folders.items() if path.startswith(folder)]
        if holders:
            prefix = max(holders, key=lambda prefix: len(self._folders[prefix]))
            path = prefix + path.removeprefix(self._folders[prefix])
        return path.replace(os.sep, "/")

    def path(self, name: str) -> str:
        """Return the path that has `name` here."""
        prefix = next((prefix for prefix in (TEMPORARY, HOME) if name.startswith(prefix)), "")
        return os.path.normpath(os.path.join(self._folders.get(prefix, os.sep), name.removeprefix(prefix)))

    def is_random(self, name: str, path: str) -> bool:
        """Tell whether `tempfile` has chosen the name of `path`, or of a folder on the way to it.

        If it was not seen to, that is told by the name or the folder, and by who may use it.
        """
        if made_up.in_process.within(name):
            return True
        parts = name.split("/")
        while parts:
            is_in_temporary = len(parts) == 2 and name.startswith(TEMPORARY)
            if _RANDOM_NAME.match(parts.pop()) or is_in_temporary:
                with suppress(OSError):  # only their owner may use what `tempfile` makes
                    is_private = not native_os.lstat(path).st_mode & 0o077
                    if is_private and not self._working.startswith(path + os.sep):
                        return True
            path = os.path.dirname(path)
        return False


def is_housekeeping(name: str) -> bool:
    """Tell whether a file that a library changes is, by its name, a cache, a lock or the like."""
    return bool(_HOUSEKEEPING.search(name))
