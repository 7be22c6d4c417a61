"""The guard's watch on files: those that were there before the replay stay as they are."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from otel_replay._data.modes import Effect
from otel_replay._guard.paths import locate
from otel_replay._guard.policy import Guard

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def _touch(guard: Guard, verb: str, path: str) -> None:
    if guard.paths.protects(path):
        guard.check(Effect.FILES, f"{verb} {path!r}")


def _write(guard: Guard, verb: str, path: str) -> None:
    """Check a write to `path`. A file that is not there yet becomes the replay's own."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        guard.paths.new.add(path)
    except (OSError, ValueError):
        pass  # The call will fail by itself.
    else:
        if stat.S_ISREG(mode) or stat.S_ISBLK(mode):  # Not a terminal, a pipe or /dev/null.
            _touch(guard, verb, path)


def _open(guard: Guard, path: Any, _mode: Any, flags: int) -> None:
    if not flags & (_WRITING | os.O_CREAT) or isinstance(path, int) or os.fsdecode(path).startswith(_STREAMS):
        return
    if flags & os.O_EXCL or not flags & _WRITING:
        _create(guard, path)
    else:
        _write(guard, "write to", locate(path, follow=True))


def _create(guard: Guard, path: Any, folder: int | None = None) -> None:
    path = locate(path, folder, follow=False)
    if not os.path.lexists(path):
        guard.paths.new.add(path)


def _delete(guard: Guard, path: Any, folder: int | None = None) -> None:
    _touch(guard, "delete", locate(path, folder, follow=False))


def _rename(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _touch(guard, "move", locate(source, source_folder, follow=False))
    _touch(guard, "replace", locate(target, target_folder, follow=False))
    _create(guard, target, target_folder)


def _link(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    # A second name for an old file is still the old file.
    if not guard.paths.protects(locate(source, source_folder, follow=True)):
        _create(guard, target, target_folder)


def _change(relative: bool, guard: Guard, path: Any, *rest: Any) -> None:
    _touch(guard, "change", locate(path, rest[-1] if relative else None, follow=True))


def _sqlite(guard: Guard, database: Any) -> None:
    """SQLite writes from native code, so the only moment to stop it is when the file is opened."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        uri = urlsplit(name)
        options = parse_qs(uri.query)
        if options.get("mode") in (["ro"], ["memory"]) or options.get("immutable") == ["1"]:
            return
        name = unquote(uri.path)
    if name not in ("", ":memory:"):
        _write(guard, "open the database", locate(name, follow=True))


EVENTS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.mkdir": lambda guard, path, _mode, folder: _create(guard, path, folder),
    "os.symlink": lambda guard, _source, path, folder: _create(guard, path, folder),
    "os.link": _link,
    "os.rename": _rename,
    "sqlite3.connect": _sqlite,
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), _delete),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), partial(_change, True)),
    **dict.fromkeys(("os.truncate", "os.chflags", "os.setxattr", "os.removexattr"), partial(_change, False)),
}
