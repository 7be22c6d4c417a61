"""The one folder in which a replay really writes."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import threading

from otel_replay._boundary import untracked
from otel_replay._data.system import native_os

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
                # Not by `tempfile`, which holds its lock while it probes the temporary folder by writing.
                path = os.path.join(temporary_folder(), f"otel-replay-{native_os.urandom(8).hex()}")
                native_os.mkdir(path, 0o700)
                use(path)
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


def temporary_folder() -> str:
    """Return the process's temporary folder without calling `tempfile.gettempdir`.

    That probes the folder by writing, which a replay does in the scratch folder, and fixes its value.
    """
    if chosen := tempfile.tempdir:
        return os.path.abspath(os.fsdecode(chosen))
    named = filter(None, (os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP")))
    usable = (folder for folder in (*named, "/tmp", "/var/tmp") if native_os.access(folder, os.W_OK))
    return os.path.abspath(next(usable, os.curdir))


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child runs its parent's exit handlers
        with untracked():
            shutil.rmtree(folder, ignore_errors=True)
