"""The one folder in which a replay really writes."""

from __future__ import annotations

import atexit
import shutil
import tempfile

_folder = ""


def use(folder: str) -> None:
    """Make an existing folder the scratch folder. Whoever made it also removes it."""
    global _folder
    _folder = folder


def folder() -> str:
    """Return the scratch folder. Unless `use` has named one, it is made now and removed at exit."""
    if not _folder:
        use(tempfile.mkdtemp(prefix="otel-replay-"))
        atexit.register(shutil.rmtree, _folder, ignore_errors=True)
    return _folder
