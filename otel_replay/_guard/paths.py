"""Which files a replay has to leave as they are, and the real path that a call names."""

from __future__ import annotations

import os
import sys
from pathlib import PurePath
from typing import Any


class ProtectedPaths:
    """The paths that one replay must not change. `new` holds those that it has made itself."""

    def __init__(self) -> None:
        self.new: set[str] = set()

    def close(self) -> None:
        """Say that the replay has ended."""

    def protects(self, path: str) -> bool:
        """Tell whether `path` was there before the replay, outside temporary folders and bytecode."""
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


def locate(path: Any, folder: int | None = None, *, follow: bool) -> str:
    """Return the real path that a call names. Deleting a link touches the link; writing, its target."""
    if isinstance(path, int):
        return _descriptor_path(path)
    name = os.fsdecode(path)
    if folder is not None and folder >= 0:
        name = os.path.join(_descriptor_path(folder), name)
    parent, last = os.path.split(name)
    if follow or last in ("", ".", ".."):
        return os.path.realpath(name)
    return os.path.join(os.path.realpath(parent), last)
