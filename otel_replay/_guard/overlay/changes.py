"""Makes a replay's changes to files in the scratch folder, where they leave the real ones alone."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._guard.overlay.tree import Node, Place, Tree, error, mode_of

T = TypeVar("T")

_LARGEST_EAGER_COPY = 1 << 20  # a larger file that is only appended to is not copied until it is read
_overlays = itertools.count(1)


class Overlay(Tree):
    """A copy-on-write view of the disk. Its caller is untracked, and holds `lock` from `find` onwards.

    Each method fails with the error that the operating system would give. A path inside the scratch
    folder, such as that of a new temporary file, is changed for real, so that native code can use it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self._name = f"overlay-{native_os.getpid()}-{next(_overlays)}"
        self._folder = ""
        self._slots = itertools.count(1)
        self._unfilled: dict[str, tuple[str, int]] = {}  # by copy: the file whose first bytes it lacks

    def create(self, place: Place, make: Callable[[str], T]) -> T:
        """Make a new file, folder or link at `place`, by calling `make` with the real path to use."""
        if place.mode:
            raise error(errno.EEXIST)
        if scratch.holds(place.path):
            return make(place.path)
        _check_entry(place)
        backing = self._slot()
        made = make(backing)
        self.put(place, Node(backing, backing))
        return made

    def readable(self, place: Place) -> str:
        """Return the real path from which to read what is at `place`."""
        if not place.mode:
            raise error(errno.ENOENT)
        if unfilled := self._unfilled.pop(place.backing, None):
            source, left = unfilled
            with open(source, "rb") as old, open(place.backing, "r+b") as copy:
                while left and (chunk := old.read(min(left, _LARGEST_EAGER_COPY))):
                    left -= copy.write(chunk)
        return place.backing

    def writable(self, place: Place, flags: int = os.O_RDWR) -> str:
        """Return the replay's own copy of what is at `place`, which is about to be opened with `flags`."""
        if not place.mode:
            raise error(errno.ENOENT)
        only_appends = flags & os.O_APPEND and flags & os.O_WRONLY
        if scratch.holds(place.backing):
            if flags & os.O_TRUNC:
                self._unfilled.pop(place.backing, None)
            return place.backing if only_appends else self.readable(place)
        copy = self._slot()
        size = native_os.lstat(place.backing).st_size
        if stat.S_ISREG(place.mode) and flags & os.O_TRUNC:
            _blank(copy, 0, place.backing)
        elif stat.S_ISREG(place.mode) and only_appends and size > _LARGEST_EAGER_COPY:
            _blank(copy, size, place.backing)
            self._unfilled[copy] = place.backing, size
        else:
            _copy(place, copy)
        node = self.node(place)
        node.backing, node.contents = copy, node.contents if place.is_folder else copy
        self.put(place, node)
        return copy

    def delete(self, place: Place, *, folder: bool) -> None:
        """Delete a file or link, or else an empty `folder`."""
        if not place.mode:
            raise error(errno.ENOENT)
        if folder != place.is_folder:
            raise error(errno.ENOTDIR if folder else errno.EISDIR)
        if folder and self.names(place):
            raise error(errno.ENOTEMPTY)
        _check_entry(place)
        if scratch.holds(place.backing):
            (native_os.rmdir if folder else native_os.unlink)(place.backing)
        if not scratch.holds(place.path):
            self.put(place, None)

    def rename(self, source: Place, target: Place) -> None:
        """Move what is at `source` to `target`, in the place of anything that is there."""
        if not source.mode:
            raise error(errno.ENOENT)
        if target.mode and os.path.samestat(native_os.lstat(source.backing), native_os.lstat(target.backing)):
            return
        if target.path.startswith(source.path + os.sep):
            raise error(errno.EINVAL)
        if source.path.startswith(target.path + os.sep):
            raise error(errno.ENOTEMPTY)
        _check_entry(source)
        _check_entry(target)
        if scratch.holds(source.path) and scratch.holds(target.path):
            native_os.replace(source.path, target.path)
            return
        if target.mode:
            self.delete(target, folder=source.is_folder)
        if scratch.holds(source.path):
            self.create(target._replace(mode=0), lambda real: native_os.rename(source.path, real))
            return
        node = self.node(source)
        if not scratch.holds(target.path):
            self.put(source, None)
            self.put(target, node)
            return
        if stat.S_ISREG(source.mode):  # it may be open, so it has to stay the same file
            native_os.rename(self.writable(source), target.path)
        else:
            self.export(source, target.path)
        self.put(source, None)

    def export(self, place: Place, real: str) -> None:
        """Copy what the replay sees at `place`, with all that is in it, to a real path."""
        if self.readable(place) != real and not (place.is_folder and stat.S_ISDIR(mode_of(real))):
            with suppress(FileNotFoundError):
                native_os.unlink(real)
            _copy(place, real)
        for name in self.names(place) if place.is_folder else ():
            self.export(self.child(place, name), os.path.join(real, name))

    def arrange(self, path: str, mode: int, *, follow: bool = True) -> Place:
        """Have a folder or a file at `path`, as `mode` says, or nothing if that is 0. A new one is empty.

        What is there already stays if it is of that type. No permission is asked for.
        """
        try:
            place = self.find(path, follow=follow)
        except OSError:
            if not mode:
                raise
            self.arrange(os.path.dirname(path), stat.S_IFDIR)
            place = self.find(path, follow=False)
        if stat.S_IFMT(place.mode) == stat.S_IFMT(mode) or place.parent is None:
            return place
        if place.mode and not scratch.holds(place.path):
            self.put(place, None)
        elif place.mode:
            (shutil.rmtree if place.is_folder else native_os.unlink)(place.path)
        if mode:
            self.permit(place.parent)
            make = native_os.mkdir if stat.S_ISDIR(mode) else lambda real: open(real, "xb").close()
            self.create(self.find(place.path, follow=False), make)
        return self.find(place.path, follow=False)

    def permit(self, place: Place) -> Place:
        """Let the replay change a file or a folder's entries, as its recording could."""
        if native_os.access(place.backing, os.W_OK):
            return place
        if scratch.holds(place.backing) or not place.is_folder:
            native_os.chmod(self.writable(place), stat.S_IMODE(place.mode) | stat.S_IWUSR)
        else:
            self.node(place).permitted = True
        return self.find(place.path, follow=False)

    def temporary_folder(self) -> str:
        """Return the real folder of the replay's new temporary files."""
        return scratch.subfolder(os.path.join("tmp", self._name))

    def loose_file(self, content: bytes) -> str:
        """Return the real path of a new file with that content, which the replay sees at no path."""
        with open(path := self._slot(), "xb") as file:
            file.write(content)
        return path

    def owns(self, real: str) -> bool:
        """Tell whether a real path is one of this overlay's copies, or lies in one."""
        return bool(self._folder) and real.startswith(self._folder + os.sep)

    def discard(self) -> None:
        """Throw away every change. The overlay can be used again afterwards."""
        with suppress(OSError):
            if self.owns(working := native_os.getcwd()):
                working = self.seen_as(working)
                while not mode_of(working):
                    working = os.path.dirname(working)
                native_os.chdir(working)
        self.clear()
        self._unfilled.clear()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _slot(self) -> str:
        """Return an unused real path in the scratch folder."""
        self._folder = scratch.subfolder(self._name)
        # The process id keeps a forked child's files apart from its parent's.
        return os.path.join(self._folder, f"{native_os.getpid()}-{next(self._slots)}")


def check_writable(place: Place) -> None:
    """Raise if the program would not be permitted to write to the real file or folder."""
    if not ((place.node and place.node.permitted) or native_os.access(place.backing, os.W_OK)):
        raise error(errno.EACCES)


def _check_entry(place: Place) -> None:
    """Raise if the program would not be permitted to add or remove the entry at `place`."""
    if place.parent is None:
        raise error(errno.EBUSY)
    check_writable(place.parent)


def _blank(path: str, size: int, like: str) -> None:
    """Make a file of `size` zeros, which take no room, with the permissions and times of another."""
    with open(path, "xb") as file:
        file.truncate(size)
    _copy_status(like, path)


def _copy(place: Place, real: str) -> None:
    """Copy a file or a link, or a folder without its entries."""
    if stat.S_ISLNK(place.mode):
        native_os.symlink(native_os.readlink(place.backing), real)
        return
    if place.is_folder:
        native_os.mkdir(real)
    elif stat.S_ISREG(place.mode):
        shutil.copyfile(place.backing, real)
    else:  # a device, socket or pipe, of which only the permissions and times can be changed
        _blank(real, 0, place.backing)
    _copy_status(place.backing, real)


def _copy_status(source: str, target: str) -> None:
    status = native_os.stat(source)
    native_os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    native_os.chmod(target, stat.S_IMODE(status.st_mode))
