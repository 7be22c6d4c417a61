"""The one folder in which a replay really writes."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import threading

from otel_replay._boundary import untracked

_folder = ""
_lock = threading.RLock()


def use(folder: str) -> None:
    """Make an existing folder the scratch folder. Whoever made it also removes it."""
    global _folder
    _folder = os.path.realpath(folder)


def folder() -> str:
    """Return the scratch folder. Unless `use` has named one, it is made now and removed at exit."""
    if not _folder:
        with _lock, untracked():
            if not _folder:
                use(tempfile.mkdtemp(prefix="otel-replay-"))
                atexit.register(_remove, _folder, os.getpid())
    return _folder


def subfolder(name: str) -> str:
    """Return the folder of that name in the scratch folder, and make it if it is not there."""
    path = os.path.join(folder(), name)
    with untracked():
        os.makedirs(path, 0o700, exist_ok=True)
    return path


def holds(path: str) -> bool:
    """Tell whether a path that has no links in it lies in the scratch folder."""
    return bool(_folder) and (path + os.sep).startswith(_folder + os.sep)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child runs its parent's exit handlers
        with untracked():
            shutil.rmtree(folder, ignore_errors=True)
