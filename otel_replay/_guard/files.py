"""The guard's watch on files: it refuses each real change that has got past the replay's overlay."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from otel_replay._boundary import callsite
from otel_replay._data.modes import Effect
from otel_replay._guard import scratch
from otel_replay._guard.overlay.tree import Place, Tree, descriptor_path
from otel_replay._guard.paths import on_a_tools_account
from otel_replay._guard.policy import Guard
from otel_replay.errors import Refused

WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_APPEND

_DISK = Tree()  # it has no changes, so it shows what is really there


def check(guard: Guard, verb: str, path: str) -> None:
    """Return if the calling code may really change `path`, and end the replay if not."""
    if _is_free(path) or on_a_tools_account():
        return
    site = callsite.call_site()
    if Effect.FILES in guard.allow:
        guard.mark_inexact(f"--allow files let it {verb} {path!r} for real{f' ({site})' if site else ''}")
        return
    guard.refuse(
        Refused(
            f"Replay refused to {verb} {path!r}{f'   ({site})' if site else ''}\n"
            "  This call goes around the replay's copy of the files, so it would have happened for real.\n"
            "Make it with open() or a function of os, or mark the function that makes it with "
            "@otel_replay.tool; recording again runs the program for real. "
            '--allow files, or allow=["files"], makes every write happen again, for real.'
        )
    )


def database_path(name: str) -> str:
    """Return the file that SQLite could write to if it opened the database `name`, or "" if none."""
    if name.startswith("file:"):
        uri = urlsplit(name)
        options = parse_qs(uri.query)
        if options.get("mode") in (["ro"], ["memory"]) or options.get("immutable") == ["1"]:
            return ""
        name = unquote(uri.path)
    return "" if name == ":memory:" else name


def _is_free(path: str) -> bool:
    """Tell whether a path holds bytecode, lies in the scratch folder, or is in no folder any more."""
    bytecode = (os.path.join(sys.pycache_prefix, ""),) if sys.pycache_prefix else ()
    if scratch.holds(path) or "__pycache__" in path.split(os.sep) or (path + os.sep).startswith(bytecode):
        return True
    return not os.path.isabs(path) or path.endswith(" (deleted)")  # as Linux names such a descriptor


def _locate(path: Any, folder: int | None = None, *, follow: bool) -> Place | None:
    """Return what a call names on the real disk, or None if the call will fail by itself."""
    with suppress(OSError, ValueError):
        if isinstance(path, int):
            real = descriptor_path(path)
            return Place(real, real, os.fstat(path).st_mode)
        return _DISK.find(os.fsdecode(path), None if folder in (None, -1) else folder, follow=follow)
    return None


def _write(guard: Guard, verb: str, path: Any, *, creates: bool = True) -> None:
    place = _locate(path, follow=True)
    if place is None or not (place.mode or creates):
        return
    # A terminal, a pipe and /dev/null keep nothing. A setting of the kernel does.
    is_setting = place.path.startswith("/proc/") and "/fd/" not in place.path
    if not place.mode or stat.S_ISREG(place.mode) or stat.S_ISBLK(place.mode) or is_setting:
        check(guard, verb, place.path)


def _open(guard: Guard, path: Any, _mode: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & os.O_CREAT and (flags & os.O_EXCL or not flags & WRITING):
        _create(guard, path)
    elif flags & WRITING:
        _write(guard, "write to", path, creates=bool(flags & os.O_CREAT))


def _create(guard: Guard, path: Any, folder: int | None = None) -> None:
    if (place := _locate(path, folder, follow=False)) and not place.mode:
        check(guard, "create", place.path)


def _alter(verb: str, follow: bool, guard: Guard, path: Any, folder: int | None = None) -> None:
    if (place := _locate(path, folder, follow=follow)) and place.mode:
        check(guard, verb, place.path)


def _rename(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _alter("move", False, guard, source, source_folder)
    if place := _locate(target, target_folder, follow=False):
        check(guard, "replace" if place.mode else "create", place.path)


def _link(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _alter("link to", True, guard, source, source_folder)  # a second name for a real file is still that file
    _create(guard, target, target_folder)


def _change(relative: bool, guard: Guard, path: Any, *rest: Any) -> None:
    _alter("change", True, guard, path, rest[-1] if relative else None)


def _sqlite(guard: Guard, database: Any) -> None:
    """SQLite writes from native code, so the only moment to stop it is when the file is opened."""
    if path := database_path(os.fsdecode(database)):
        _write(guard, "open the database", path)


EVENTS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.mkdir": lambda guard, path, _mode, folder: _create(guard, path, folder),
    "os.symlink": lambda guard, _source, path, folder: _create(guard, path, folder),
    "os.link": _link,
    "os.rename": _rename,
    "sqlite3.connect": _sqlite,
    **dict.fromkeys(("os.remove", "os.rmdir"), partial(_alter, "delete", False)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), partial(_change, True)),
    **dict.fromkeys(("os.truncate", "os.chflags", "os.setxattr", "os.removexattr"), partial(_change, False)),
}
