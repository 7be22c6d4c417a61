"""A tape's answers about files, as a replay looks them up."""

from __future__ import annotations

import errno
import json
import stat
from bisect import bisect_right, insort
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from otel_replay._boundary import Session
from otel_replay._instrumentors.files import answers
from otel_replay._instrumentors.files.answers import Answer, Question
from otel_replay._instrumentors.files.folders import parent_of
from otel_replay.tape import Input

_MOST_CHANGES = 5
_TELL_STATUS = (Question.STAT, Question.READ, Question.LSTAT)


class Recorded:
    """What the recorded run found on its disk. Nothing in it is trusted."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers: defaultdict[str, list[Answer]] = defaultdict(list)  # by question and name, in order
        self._contents: dict[str, bytes] = {}  # by name, until their answer comes
        self._taken: dict[int, Input] = {}
        self._changes: set[str] = set()
        self._own_work: list[str] = []
        self._names: set[str] = set()
        self.folders: set[str] = set()  # those that were there at some time
        self.changed: set[str] = set()  # the names of what was changed while the run lasted
        self.intact: set[str] = set()  # and of what was only opened as if to change it
        self.is_full = self.has_lacked = False
        self.first_changes: dict[str, Answer] = {}  # by name
        self.additions: dict[tuple[str, str], Answer] = {}  # to open files, by name and place
        self.edited: dict[str, bool] = {}  # by name, whether it is an own file that is not as it was
        self.added: dict[str, bool] = {}  # by name, whether it is an own file that the recording lacked
        self.compared: set[str] = set()  # the listed folders that have been searched for new files
        self.departed: set[str] = set()  # the names that the replay has changed, and the recording did not
        self.copies: dict[str, bytes] = {}  # by name, the content that the replay has read last
        # By the device and inode of a file that the replay has opened: its size, and its recorded status.
        self.opened: dict[tuple[int, int], tuple[int, list[int]]] = {}
        self.catch_up()

    def catch_up(self) -> None:
        """Take in the inputs that are new. Those of a start-up grow with each round of a background task."""
        for found in self._session.inputs(answers.KIND):
            if id(found) not in self._taken:
                self._taken[id(found)] = found
                self._add(found.name, found.content)

    def _add(self, key: str, content: bytes) -> None:
        question, _, name = key.partition(" ")
        if question == answers.CONTENT:
            self._contents[name] = content
        elif question == answers.CHANGED:
            with suppress(ValueError, TypeError, RecursionError):
                self.changed.update(map(str, json.loads(content)))
        elif question == answers.INTACT:
            with suppress(ValueError, TypeError, RecursionError):
                self.intact.update(map(str, json.loads(content)))
            self.changed -= self.intact
        elif question == answers.FULL:
            self.is_full = True
        elif question != answers.TEMPORARY and name and (answer := answers.loads(content)):
            self._add_answer(self._answers[key], question, name, answer)

    def _add_answer(self, series: list[Answer], asked: str, name: str, answer: Answer) -> None:
        question, _, detail = asked.partition(":")
        if question in (Question.READ, Question.MORE):
            answer.content = self._contents.pop(name, None)
        if question == Question.MORE:
            self.additions[name, answer.text] = answer
        elif question == Question.WRITE and not answer.writes:
            self.first_changes.setdefault(name, answer)
        is_rewritten = question == Question.READ and series and series[-1].content != answer.content
        is_written = question == Question.WRITE and detail != answers.ALTER and not answer.errno
        if is_rewritten or is_written or question == Question.MORE:
            self.changed.add(name)
        insort(series, answer, key=_place)
        self._names.add(name)
        if not answer.errno:
            is_folder = question in (Question.LIST, Question.SCAN) or stat.S_ISDIR(answer.mode)
            self.folders.add(name if is_folder else parent_of(name))

    def note_change(self, what: str) -> None:
        """Have the report say what is not here as it was, for the first few files."""
        self._changes.add(what)
        self._session.note_change(
            what if len(self._changes) <= _MOST_CHANGES else "further files are not as they were"
        )

    def note_own_work(self, name: str) -> None:
        """Name a file that differs since the run changed it. One clause has all, and so crowds out none."""
        self._own_work.append(name)
        names = self._own_work[:_MOST_CHANGES] + ["and more"] * (len(self._own_work) > _MOST_CHANGES)
        self._session.note_change(f"files that the run changed were read from the tape: {', '.join(names)}")

    def choose(self, names: list[str], question: str) -> str:
        """Return that one of a path's possible names which the tape has, or else the likeliest."""
        for name in names:
            if name in self._names:
                return name
        redacted = self._session.inputs(answers.KIND, f"{question} {names[0]}")
        return redacted[0].name.partition(" ")[2] if redacted else names[0]

    def series(self, question: Question, name: str) -> list[Answer]:
        """Return every answer to a question."""
        return self._answers.get(f"{question} {name}", [])

    def answer(self, question: Question, key: str, name: str, writes: int, asked: int) -> Answer | None:
        """Return the answer that held at a place, or one that follows from the answers to other questions."""
        if question in (Question.LIST, Question.SCAN):
            other = self.series(Question.SCAN, name) or self.series(Question.LIST, name)
            found = _holding(self._answers.get(key, other), writes, asked, since=0)
        elif name in self.departed:
            return None
        else:
            found = _holding(self._answers.get(key, []), writes, asked, since=writes)
            if found is None and question is not Question.WRITE and (known := self.known(name, writes)):
                follows = known.errno or question in (Question.STAT, Question.LSTAT)
                found = Answer(known.errno, known.status, own_from=known.own_from) if follows else None
        return found and replace(found)

    def known(self, name: str, writes: int) -> Answer | None:
        """Return an answer that tells what was at a path after that many changes by the run."""
        for question in _TELL_STATUS:
            found = _holding(self.series(question, name), writes, 0, since=writes)
            if found and (found.errno == errno.ENOENT or (found.status and not stat.S_ISLNK(found.mode))):
                return found
        first = self.first_changes.get(name)
        if first and not writes and not stat.S_ISLNK(first.mode):
            return Answer(0 if first.status else errno.ENOENT, first.status)
        return None


def _place(answer: Answer) -> tuple[int, int]:
    return answer.writes, answer.asked


def _holding(series: list[Answer], writes: int, asked: int, since: int) -> Answer | None:
    """Return the latest answer up to a place that came after at least `since` of the run's changes."""
    index = bisect_right(series, (writes, asked), key=_place)
    if index and series[index - 1].writes >= since:
        return series[index - 1]
    return series[index] if index < len(series) and series[index].writes == writes else None
