"""Keeps what the recorded run created from its replay, until that comes to where it was made."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from otel_replay._boundary import untracked
from otel_replay._guard.overlay.changes import Overlay
from otel_replay._instrumentors.files.history import Fact, History


class Hidden:
    """The real files and folders that one replay does not see yet. `path_of` gives the path of a name.

    A file of the run's own never comes back, since the replay writes its own. A folder comes back with
    whatever else is in it, which commands or native code may have put there.
    """

    def __init__(self, overlay: Overlay, history: History, path_of: Callable[[str], str]) -> None:
        self._overlay = overlay
        self._by_tool = {body: list(map(path_of, names)) for body, names in history.by_tool.items()}
        self._passed = 0
        files, folders = (set(map(path_of, history.names[fact])) for fact in (Fact.NEW, Fact.NEW_FOLDER))
        with overlay.lock, untracked():
            # What is in a folder comes before the folder.
            for path in sorted(files.union(folders, *self._by_tool.values()), reverse=True):
                with suppress(OSError, ValueError):
                    place = overlay.find(path, follow=False)
                    if place.mode and not place.changed:
                        overlay.hide(place, path)
        self._folders = folders - files

    def pass_tools(self, bodies: list[str]) -> None:
        """Show what the tools made that the replay has come to. `bodies` only ever grows."""
        if self._by_tool and self._passed < len(bodies):
            with self._overlay.lock:
                for body in bodies[self._passed :]:
                    self._passed += 1
                    for path in self._by_tool.get(body, ()):
                        self._overlay.show(path)
                        self.make_way(os.path.dirname(path))

    def make_way(self, folder: str) -> None:
        """Show the run's own folders down to `folder`, which the replay is about to make or to write in.

        It need not have made them: a program may remember from an earlier run that it has.
        """
        while self._folders and folder != (parent := os.path.dirname(folder)):
            if folder in self._folders:
                with self._overlay.lock:
                    self._overlay.show(folder)
            folder = parent
