"""What a recorded run found on the disk as it changed it.

A replay usually starts on the disk that the recording left behind: what that made is there already, and
what it deleted is gone. With these facts the replay's changes end as the recorded ones did.
"""

from __future__ import annotations

import itertools
import json
from collections import defaultdict, deque
from enum import StrEnum

from otel_replay._boundary import Session

_MOST_FACTS = 20_000
_MOST_BY_TOOLS = 2_000


class Fact(StrEnum):
    """One thing that the recorded run found out about a path."""

    NEW = "new"  # it was not there until the run wrote it, so a replay starts without it
    ADDED = "added"  # the run opened it to append to it
    MADE = "made"  # the run made this folder
    NEW_FOLDER = "new folder"  # and it had not been there, so a replay starts without it
    BY_TOOL = "by tool"  # a tool created it, and the name of that tool's body follows
    RANDOM = "random"  # its name was made up, though perhaps by a tool and so the same on replay
    DELETED = "deleted"  # the run deleted or moved it, and that is compared
    REMOVED = "removed"  # the same for a random path, which a tool has returned. It is kept in full.
    MISSED = "missed"  # the run tried to delete it, and it was not there
    SHARED = "shared"  # a tool or another run wrote to it too, so its content is not compared


_REMOVALS = (Fact.DELETED, Fact.REMOVED, Fact.MISSED)


class History:
    """The facts of one run. A recording adds them to its tape as notes, and a replay reads them all.

    Only a replay that can't take from its tape how each deletion ended `repeats_removals` by these facts.
    """

    def __init__(self, session: Session, repeats_removals: bool) -> None:
        self.names: defaultdict[str, set[str]] = defaultdict(set)  # by fact
        self.by_tool: defaultdict[str, list[str]] = defaultdict(list)  # on replay, by a tool's body
        self._session = session
        self._numbers = itertools.count(1)
        self._removals: defaultdict[str, deque[str]] = defaultdict(deque)  # by name, those still to come
        self._made: set[str] = set()  # the folders that the replay has come to make
        while session.replaying and (note := session.recall(f"file.{next(self._numbers)}")):
            match json.loads(note):
                case [Fact.BY_TOOL, str(name), str(body)]:
                    self.by_tool[body].append(name)
                case [str(fact), str(name)] if repeats_removals or fact not in _REMOVALS:
                    self.names[fact].add(name)
                    if fact in _REMOVALS:
                        self._removals[name].append(fact)

    def add(self, fact: Fact, name: str, *details: str) -> None:
        """While recording, keep a fact."""
        if self._session.replaying or (name in self.names[fact] and fact not in _REMOVALS):
            return
        if fact is Fact.BY_TOOL and len(self.names[fact]) >= _MOST_BY_TOOLS:
            return
        if (number := next(self._numbers)) <= _MOST_FACTS:
            self.names[fact].add(name)
            self._session.note(f"file.{number}", json.dumps([fact, name, *details]).encode())

    def next_removal(self, name: str, path: str) -> str | None:
        """On replay, return how the recording's next attempt to delete or move a file ended."""
        waiting = self._removals.get(name) or self._removals.get(path)
        return waiting.popleft() if waiting else None

    def makes(self, name: str) -> bool:
        """On replay, tell whether the recording made the folder that is now made for the first time."""
        first = name in self.names[Fact.MADE] and name not in self._made
        self._made.add(name)
        return first

    def is_in_a_made_folder(self, name: str) -> bool:
        """Tell whether `name` is a folder that the recorded run made, or lies in one."""
        made = self.names[Fact.MADE]
        while name and name not in made:
            name = name.rpartition("/")[0]
        return bool(name)
