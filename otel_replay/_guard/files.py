"""The guard's watch on files: those that were there before the replay stay as they are."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, unquote, urlsplit

if TYPE_CHECKING:
    from otel_replay._guard.guard import Guard

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


class Files:
    """Which paths a replay may change."""

    def __init__(self) -> None:
        self.new: set[str] = set()

    def protects(self, path: str) -> bool:
        if not os.path.lexists(path) or path in self.new:
            return False
        pure = PurePath(path)
        if "__pycache__" in pure.parts:
            return False
        free = {os.path.realpath(folder) for folder in (_temporary_folder(), sys.pycache_prefix) if folder}
        return not any(folder in free or folder in self.new for folder in map(str, pure.parents))


def _temporary_folder() -> str:
    # tempfile.gettempdir() probes with a random name, and falls back on the working folder.
    named = (os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP"))
    chosen = getattr(sys.modules.get("tempfile"), "tempdir", None) or next(filter(None, named), "/tmp")
    return os.fsdecode(chosen)


def _descriptor_path(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.path.realpath(f"/proc/self/fd/{descriptor}")


def _locate(path: Any, folder: int | None = None, *, follow: bool) -> str:
    """The real path of what a call names. Deleting a link touches the link; writing to it, its target."""
    if isinstance(path, int):
        return _descriptor_path(path)
    name = os.fsdecode(path)
    if folder is not None and folder >= 0:
        name = os.path.join(_descriptor_path(folder), name)
    parent, last = os.path.split(name)
    if follow or last in ("", ".", ".."):
        return os.path.realpath(name)
    return os.path.join(os.path.realpath(parent), last)


def _touch(guard: Guard, verb: str, path: str) -> None:
    if guard.files.protects(path):
        guard.check("files", f"{verb} {path!r}")


def _write(guard: Guard, verb: str, path: str) -> None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        guard.files.new.add(path)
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
        _write(guard, "write to", _locate(path, follow=True))


def _create(guard: Guard, path: Any, folder: int | None = None) -> None:
    path = _locate(path, folder, follow=False)
    if not os.path.lexists(path):
        guard.files.new.add(path)


def _delete(guard: Guard, path: Any, folder: int | None = None) -> None:
    _touch(guard, "delete", _locate(path, folder, follow=False))


def _rename(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _touch(guard, "move", _locate(source, source_folder, follow=False))
    _touch(guard, "replace", _locate(target, target_folder, follow=False))
    _create(guard, target, target_folder)


def _link(guard: Guard, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    # A second name for an old file is still the old file.
    if not guard.files.protects(_locate(source, source_folder, follow=True)):
        _create(guard, target, target_folder)


def _change(relative: bool, guard: Guard, path: Any, *rest: Any) -> None:
    _touch(guard, "change", _locate(path, rest[-1] if relative else None, follow=True))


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
        _write(guard, "open the database", _locate(name, follow=True))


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
