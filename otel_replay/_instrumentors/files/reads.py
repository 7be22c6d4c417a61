"""The functions of `os` that look at files, as a replay does them: they see what it has written."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from typing import Any, Self

from otel_replay._data.system import native_os
from otel_replay._guard.overlay.tree import Place, descriptor_path, error
from otel_replay._instrumentors.files.view import Operation, Unchanged, View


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
    return _like(path, _lstat(view, path, dir_fd=dir_fd))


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
    return [_like(path, name) for name in view.overlay.names(_folder(view, path))]


def _scandir(view: View, path: Any = None) -> _Entries:
    names = _listdir(view, path)
    if isinstance(path, int):
        return _Entries([_Entry(name, name, path) for name in names])
    folder = os.curdir if path is None else os.fspath(path)
    return _Entries([_Entry(name, os.path.join(folder, name), None) for name in names])


def _chdir(view: View, path: Any) -> None:
    place = view.find(path)
    view.readable(place)
    view.native(place.contents)


def _getcwd(view: View) -> Any:
    real = view.native()
    return _like(real, view.overlay.seen_as(native_os.getcwd()))


def _like(path: Any, name: str) -> Any:
    """Return `name` as bytes if `path` is, as the functions of `os` do."""
    is_path = isinstance(path, bytes | os.PathLike)
    return os.fsencode(name) if is_path and isinstance(os.fspath(path), bytes) else name


class _Entry:
    """Stands for an `os.DirEntry`, which only `os.scandir` can make. Like that, it looks once."""

    def __init__(self, name: Any, path: Any, folder: int | None) -> None:
        self.name, self.path, self._folder = name, path, folder
        self._seen: dict[bool, os.stat_result] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks not in self._seen:
            self._seen[follow_symlinks] = os.stat(
                self.path, dir_fd=self._folder, follow_symlinks=follow_symlinks
            )
        return self._seen[follow_symlinks]

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow).st_mode
        except FileNotFoundError:
            return 0


class _Entries:
    """Stands for the iterator that `os.scandir` returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries: Iterator[_Entry] = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


READS: dict[str, Operation] = {
    **dict.fromkeys(("stat", "statvfs", "getxattr", "listxattr"), _status),
    **dict.fromkeys(("getcwd", "getcwdb"), _getcwd),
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
