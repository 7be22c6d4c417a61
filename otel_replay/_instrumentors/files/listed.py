"""What `os.scandir` gives in a replay."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

# By the letter that a tape has for an entry: its own type, and that of what it leads to.
_MODES = {
    "f": (stat.S_IFREG, stat.S_IFREG),
    "d": (stat.S_IFDIR, stat.S_IFDIR),
    "o": (0, 0),
    "F": (stat.S_IFLNK, stat.S_IFREG),
    "D": (stat.S_IFLNK, stat.S_IFDIR),
    "O": (stat.S_IFLNK, 0),
}


def letter(entry: os.DirEntry[Any]) -> str:
    """Return the letter for an entry's type. With "?" a replay asks for its status."""
    with suppress(OSError):
        kind = "f" if entry.is_file() else "d" if entry.is_dir() else "o"
        return kind.upper() if entry.is_symlink() else kind
    return "?"


def entries(path: Any, names: list[Any], letters: str) -> _Entries:
    """Return what `os.scandir(path)` does for a folder with these entries, whose types may be known."""
    kinds = zip(names, itertools.chain(letters, itertools.repeat("?")), strict=False)
    if isinstance(path, int):
        return _Entries([_Entry(name, name, path, kind) for name, kind in kinds])
    folder = os.curdir if path is None else os.fspath(path)
    return _Entries([_Entry(name, os.path.join(folder, name), None, kind) for name, kind in kinds])


def like(path: Any, name: str) -> Any:
    """Return `name` as bytes if `path` is, as the functions of `os` do."""
    is_path = isinstance(path, bytes | os.PathLike)
    return os.fsencode(name) if is_path and isinstance(os.fspath(path), bytes) else name


class _Entry:
    """Stands for an `os.DirEntry`, which only `os.scandir` can make. Like that, it looks once."""

    def __init__(self, name: Any, path: Any, folder: int | None, kind: str) -> None:
        self.name, self.path, self._folder, self._kind = name, path, folder, kind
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
        if self._kind in _MODES:
            return _MODES[self._kind][follow]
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
