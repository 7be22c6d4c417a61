"""Which real file or folder holds each path that a replay sees. Nothing here changes the disk."""

from __future__ import annotations

import errno
import os
import stat
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_replay._data.system import native_os

_MOST_LINKS = 40
# The kernel's own names. Some look like links, but lead to a file that is open and may have no path.
_KERNELS = ("/dev/stdin/", "/dev/stdout/", "/dev/stderr/", "/dev/fd/", "/proc/")


@dataclass(slots=True, eq=False)
class Node:
    """A path that the replay has changed, or a folder on the way to one.

    `backing` is the real path that holds it. A folder's entries are those of the real folder `contents`,
    but for `children`, in which None stands for a deleted one.
    """

    backing: str
    contents: str
    parent: Node | None = None
    name: str = ""
    children: dict[str, Node | None] = field(default_factory=dict)
    permitted: bool = False  # the replay may change it, whatever the real one's permissions

    @property
    def path(self) -> str:
        """The path at which the replay sees it."""
        return os.path.join(self.parent.path, self.name) if self.parent else self.contents


class Place(NamedTuple):
    """What a replay finds at `path`, which is absolute and has no links in it."""

    path: str
    backing: str  # the real path that holds it, or "" if it has been deleted
    mode: int  # its `st_mode`, or 0 if nothing is there
    node: Node | None = None
    parent: Place | None = None
    changed: bool = False  # the real disk may give another answer for the name that led here

    @property
    def contents(self) -> str:
        """The real folder whose entries a folder starts from."""
        return self.node.contents if self.node else self.backing

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def error(number: int) -> OSError:
    """Return the exception that the operating system gives for an error number."""
    return OSError(number, os.strerror(number))


def mode_of(path: str) -> int:
    """Return the `st_mode` of a real path, without following a link, or 0 if nothing is there."""
    try:
        return native_os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def descriptor_path(descriptor: int) -> str:
    """Return the real path of an open file or folder."""
    native_os.fstat(descriptor)  # raises the right error for one that is closed
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return native_os.readlink(f"/proc/self/fd/{descriptor}")


def is_kernels(path: str) -> bool:
    """Tell whether a path names a standard stream, a descriptor or something under /proc."""
    return (path + "/").startswith(_KERNELS)


class Tree:
    """The paths that one replay has changed. All others are held by the real path of the same name."""

    def __init__(self) -> None:
        self.roots: dict[str, Node] = {}  # by drive; empty until something has changed
        self.changes = 0
        self.hidden: dict[str, Node] = {}
        self.aliases: dict[str, str] = {}  # by a folder of the recorded machine, the one that stands for it
        self._homes: dict[str, Node] = {}  # the nodes that are held elsewhere, by that real path

    def find(self, name: str, folder: int | None = None, *, follow: bool = True) -> Place:
        """Return the place that `name` leads to from the working folder, or from the open `folder`.

        It raises as the operating system would if there is no way to it. Its last part may be missing.
        """
        if not name:
            raise error(errno.ENOENT)
        changed = False
        if not os.path.isabs(name):
            start = native_os.getcwd() if folder is None else descriptor_path(folder)
            seen = self.seen_as(start)
            name, changed = os.path.join(seen, name), seen != start
        elif (local := self.local(name)) != name:
            name, changed = local, True
        place, parts = self._root(name)
        links = 0
        while parts:
            if not place.is_folder:
                raise error(errno.ENOTDIR if place.mode else errno.ENOENT)
            part = parts.pop()
            if part in (os.curdir, os.pardir):
                place = (place.parent or place) if part == os.pardir else place
                continue
            if is_kernels(path := os.path.join(place.path, part)):
                path = os.path.join(path, *reversed(parts))
                return Place(path, path, stat.S_IFCHR)
            place = self.child(place, part)
            changed = changed or place.changed
            if stat.S_ISLNK(place.mode) and (parts or follow or name.endswith(os.sep)):
                if (links := links + 1) > _MOST_LINKS:
                    raise error(errno.ELOOP)
                target = os.path.join(os.path.dirname(place.path), native_os.readlink(place.backing))
                place, more = self._root(target)
                parts += more
        if name.endswith(os.sep) and place.mode and not place.is_folder:
            raise error(errno.ENOTDIR)
        return place._replace(changed=changed)

    def local(self, name: str) -> str:
        """Return the absolute path that is meant here by one that may lie in a recorded folder."""
        head = name
        while self.aliases and head not in self.aliases:
            head, separator, _ = head.rpartition(os.sep)
            if not separator:
                return name
        return self.aliases.get(head, head) + name[len(head) :]

    def _root(self, name: str) -> tuple[Place, list[str]]:
        """Split an absolute name into the place that it starts at, and its parts with the last one first."""
        drive, rest = os.path.splitdrive(name.replace(os.altsep or os.sep, os.sep))
        root = drive + os.sep
        parts = [part for part in reversed(rest.split(os.sep)) if part]
        return Place(root, root, stat.S_IFDIR, self.roots.get(root)), parts

    def child(self, folder: Place, name: str) -> Place:
        """Return the place of one entry of a folder."""
        path = os.path.join(folder.path, name)
        if folder.node is None or name not in folder.node.children:
            backing = os.path.join(folder.contents, name)
            return Place(path, backing, mode_of(backing), None, folder, backing != path)
        node = folder.node.children[name]
        if node is None:
            return Place(path, "", 0, None, folder, True)
        return Place(path, node.backing, mode_of(node.backing), node, folder, node.backing != path)

    def names(self, folder: Place) -> list[str]:
        """Return the names of a folder's entries. Those that are real come first, in their own order."""
        names = dict.fromkeys(native_os.listdir(folder.contents))
        for name, node in list(folder.node.children.items()) if folder.node else ():
            if node and mode_of(node.backing):
                names[name] = None
            else:
                names.pop(name, None)
        return list(names)

    def seen_as(self, real: str) -> str:
        """Return the path at which the replay sees a real one, such as that of its working folder."""
        head, tail = real, ""
        while self._homes and head not in self._homes:
            head, last = os.path.split(head)
            if not last:
                break
            tail = os.sep + last + tail
        return self._homes[head].path + tail if head in self._homes else real

    def reaches(self, name: str) -> bool:
        """Tell quickly whether a path is changed or has a change in it. Links are not followed."""
        place, parts = self._root(self.seen_as(os.path.abspath(name)))
        node = place.node
        while node and parts and node.contents == node.path:
            if (part := parts.pop()) not in node.children:
                return False
            node = node.children[part]
        return place.node is not None

    def put(self, place: Place, node: Node | None) -> None:
        """Have `node` be what is at `place`. None deletes what is there."""
        if place.parent is None:
            raise error(errno.EBUSY)
        parent, name = self.node(place.parent), os.path.basename(place.path)
        if old := parent.children.get(name):
            self._homes.pop(old.backing, None)
            self._homes.pop(old.contents, None)
        parent.children[name] = node
        self.changes += 1
        if node is not None:
            node.parent, node.name = parent, name
            self._homes.update({real: node for real in (node.backing, node.contents) if real != place.path})

    def hide(self, place: Place, name: str) -> None:
        """Delete what is at `place` until `show(name)` is called."""
        if place.parent is not None:
            self.hidden[name] = self.node(place)
        self.put(place, None)

    def show(self, name: str) -> None:
        """Bring back what was hidden under `name`, if anything was and nothing has taken its place."""
        node = self.hidden.pop(name, None)
        if node and node.parent and node.parent.children.get(node.name) is None:
            node.parent.children[node.name] = node
            self.changes += 1

    def node(self, place: Place) -> Node:
        """Return the node of a place that exists. If it has none, it gets one that changes nothing."""
        if place.parent is None:
            return self.roots.setdefault(place.path, Node(place.path, place.path))
        parent, name = self.node(place.parent), os.path.basename(place.path)
        node = parent.children.get(name)
        if node is None:
            node = parent.children[name] = Node(place.backing, place.backing, parent, name)
        return node

    def clear(self) -> None:
        """Forget every change."""
        self.roots.clear()
        self.hidden.clear()
        self.aliases.clear()
        self._homes.clear()
