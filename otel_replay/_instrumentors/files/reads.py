"""The functions of `os` that look at files, as a replay does them: they see what it has written."""

from __future__ import annotations

import errno
import os
from typing import Any

from otel_replay._boundary import enter, leave
from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._guard.overlay.tree import Place, descriptor_path, error
from otel_replay._instrumentors.files.listed import entries, like
from otel_replay._instrumentors.files.view import Operation, Unchanged, View
from otel_replay._instrumentors.machine.folders import as_recorded


def _backing(view: View, path: Any, folder: int | None, follow: bool) -> str:
    """Return the real path whose status stands for that of `path`."""
    place = view.find(path, folder, follow=follow)
    if not place.changed:
        raise Unchanged
    if not place.mode:
        raise error(errno.ENOENT)
    return place.backing


def _status(view: View, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> Any:
    return view.native(_backing(view, path, dir_fd, options.get("follow_symlinks", True)), *args, **options)


def _lstat(view: View, path: Any, *, dir_fd: int | None = None) -> Any:
    return view.native(_backing(view, path, dir_fd, False))


def _readlink(view: View, path: Any, *, dir_fd: int | None = None) -> Any:
    return like(path, _lstat(view, path, dir_fd=dir_fd))


def _access(view: View, path: Any, *args: Any, **options: Any) -> Any:
    try:
        return _status(view, path, *args, **options)
    except OSError:
        return False


def _is_there(view: View, path: Any) -> Any:
    """Answer for `os.path.exists` and its kin, which are built in on Windows."""
    follow = not view.native.__name__.endswith(("lexists", "islink"))
    try:
        return view.native(_backing(view, path, None, follow))
    except (OSError, ValueError):
        return False


def _folder(view: View, path: Any) -> Place:
    """Return the place of a folder that is to be listed, if the real listing won't do."""
    if isinstance(path, int):
        place = view.overlay.find(view.overlay.seen_as(descriptor_path(path)))
    else:
        place = view.find(os.curdir if path is None else path)
    if not (place.changed or place.node):
        raise Unchanged
    if not place.is_folder:
        raise error(errno.ENOTDIR if place.mode else errno.ENOENT)
    return place


def _listdir(view: View, path: Any = None) -> list[Any]:
    return [like(path, name) for name in view.overlay.names(_folder(view, path))]


def _scandir(view: View, path: Any = None) -> Any:
    return entries(path, _listdir(view, path), "")


def _chdir(view: View, path: Any) -> None:
    place = view.find(path)
    view.readable(place)
    view.native(place.contents)


def _getcwd(view: View) -> Any:
    real = view.native()
    seen = view.overlay.seen_as(native_os.getcwd())
    for told, held in view.overlay.aliases.items() if scratch.holds(seen) else ():
        if (
            told != held and scratch.holds(held) and (seen + os.sep).startswith(held + os.sep)
        ):  # a temporary folder
            return like(real, told + seen[len(held) :])
    token = enter(view.scope)
    try:
        return like(real, as_recorded(seen))
    finally:
        leave(token)


READS: dict[str, Operation] = {
    **dict.fromkeys(("stat", "statvfs", "getxattr", "listxattr"), _status),
    **dict.fromkeys(("getcwd", "getcwdb"), _getcwd),
    "fstat": lambda view, *args, **kwargs: view.native(*args, **kwargs),
    "lstat": _lstat,
    "readlink": _readlink,
    "access": _access,
    "listdir": _listdir,
    "scandir": _scandir,
    "chdir": _chdir,
}
PATH_TESTS: dict[str, Operation] = dict.fromkeys(
    ("exists", "lexists", "isdir", "isfile", "islink"), _is_there
)
