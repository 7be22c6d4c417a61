"""The functions of `os` that change files, as a replay does them: on its overlay."""

from __future__ import annotations

import errno
import os
import stat
from functools import partial
from typing import Any

from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._guard.files import WRITING
from otel_replay._guard.overlay.changes import check_writable
from otel_replay._guard.overlay.tree import Node, Place, error
from otel_replay._instrumentors.files.view import Operation, Unchanged, Unlocked, View

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_UNNAMED = getattr(os, "O_TMPFILE", -1)


def open_descriptor(
    view: View, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
) -> Any:
    """Do as `os.open` does. Every file that a replay opens, for reading too, is opened here."""
    exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    place = view.find(path, dir_fd, follow=not (exclusive or flags & _NO_FOLLOW))
    if flags & _UNNAMED == _UNNAMED and place.is_folder:
        view.will_change(place)
        check_writable(place)
        return view.native(scratch.folder(), flags, mode)
    if flags & os.O_CREAT and (exclusive or not place.mode):
        if os.fsdecode(path).endswith(os.sep):
            raise error(errno.EISDIR)
        view.will_change(place)
        if view.real and not place.mode:
            return _open_for_real(view, place, flags, mode)
        return view.overlay.create(place, lambda real: view.native(real, flags, mode))
    if not flags & (WRITING | os.O_CREAT):
        return Unlocked(partial(view.native, view.readable(place), flags, mode))
    if not (flags & WRITING and stat.S_ISREG(place.mode)):  # it fails, or keeps nothing, as a pipe does
        if stat.S_ISBLK(place.mode):
            raise Unchanged
        return Unlocked(partial(view.native, view.overlay.readable(place), flags, mode))
    view.will_change(place)
    check_writable(place)
    if view.real and flags & (os.O_TRUNC | os.O_APPEND):
        return _open_for_real(view, place, flags, mode)
    view.keeps(place)
    return view.native(view.overlay.writable(place, flags), flags, mode)


def _open_for_real(view: View, place: Place, flags: int, mode: int) -> Any:
    """Open the real file, which the replay sees from now on. Its own changes to the file are dropped."""
    os.makedirs(os.path.dirname(place.path), exist_ok=True)
    descriptor = view.native(place.path, flags | os.O_CREAT, mode)
    view.overlay.put(place, Node(place.path, place.path))
    return descriptor


def _make(view: View, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
    place = view.find(path, dir_fd, follow=False)
    view.will_change(place)
    view.overlay.create(place, lambda real: view.native(real, *args, **options))
    view.publish(place)


def _symlink(view: View, src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
    view.is_about(src, dst)
    view.native = partial(view.native, src)
    _make(view, dst, *args, dir_fd=dir_fd, **options)


def _link(
    view: View,
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    view.is_about(src, dst)
    source = view.find(src, src_dir_fd, follow=follow_symlinks)
    target = view.find(dst, dst_dir_fd, follow=False)
    view.will_change(source, target)
    view.overlay.create(target, lambda real: view.native(view.overlay.writable(source), real))
    view.publish(target)


def _delete(folder: bool, view: View, path: Any, *, dir_fd: int | None = None) -> None:
    place = view.find(path, dir_fd, follow=False)
    view.will_change(place)
    view.overlay.delete(place, folder=folder)
    view.publish(place)


def _rename(
    view: View, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
) -> None:
    view.is_about(src, dst)
    source, target = view.find(src, src_dir_fd, follow=False), view.find(dst, dst_dir_fd, follow=False)
    view.will_change(source, target)
    if target.mode and os.name == "nt" and view.native is native_os.rename:
        raise error(errno.EEXIST)
    view.overlay.rename(source, target)
    view.publish(target, source)


def _change(
    follow: bool, view: View, path: Any, *args: Any, dir_fd: int | None = None, **options: Any
) -> None:
    """Change a file's length, permissions, owner, times or attributes."""
    place = view.find(path, dir_fd, follow=options.get("follow_symlinks", follow))
    view.will_change(place)
    if view.native is native_os.truncate and place.mode:
        if not stat.S_ISREG(place.mode):
            raise error(errno.EISDIR if place.is_folder else errno.EINVAL)
        check_writable(place)
    view.keeps(place)
    view.native(view.overlay.writable(place), *args, **options)


WRITES: dict[str, Operation] = {
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _make),
    **dict.fromkeys(("remove", "unlink"), partial(_delete, False)),
    **dict.fromkeys(("rename", "replace"), _rename),
    **dict.fromkeys(("truncate", "chmod", "chown", "utime", "chflags"), partial(_change, True)),
    **dict.fromkeys(("setxattr", "removexattr"), partial(_change, True)),
    **dict.fromkeys(("lchmod", "lchown", "lchflags"), partial(_change, False)),
    "rmdir": partial(_delete, True),
    "symlink": _symlink,
    "link": _link,
}
