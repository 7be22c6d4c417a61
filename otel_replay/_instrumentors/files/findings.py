"""Keeps the answers that a run gets about files, and on replay finds the recorded ones."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from otel_replay._boundary import Scope, callsite, untracked
from otel_replay._boundary.memory.trails import trail_of
from otel_replay._boundary.strands import Strand
from otel_replay._boundary.supplied import supplied
from otel_replay._data.system import native_os
from otel_replay._instrumentors.files import answers, folders, housekeeping, live
from otel_replay._instrumentors.files.answers import Answer, Question
from otel_replay._instrumentors.files.housekeeping import Caller
from otel_replay._instrumentors.files.ledger import Ledger, is_excluded, ledger_of
from otel_replay._instrumentors.files.recorded import Recorded
from otel_replay.tape import Input

if TYPE_CHECKING:
    from otel_replay._guard.overlay.changes import Overlay

MOST_BYTES = 16 << 20  # of the copies in one run; later files are kept as fingerprints
MOST_QUESTIONS = 100_000  # different ones; after these, or twice the bytes, nothing more is recorded
_LISTINGS = (Question.LIST, Question.SCAN)


class Findings:
    """What one run finds on the disk. `findings_of` readies it."""

    ledger: Ledger
    folders: folders.Folders
    recorded: Recorded | None  # on replay

    def __init__(self) -> None:
        self.begun = self.is_on = False
        self.lock = threading.RLock()
        self.room = MOST_BYTES
        self.writes: Counter[str] = Counter()  # by name, and by a folder's name and "/" for its entries
        self.unchanged: dict[str, tuple[str, tuple[int, int]]] = {}  # files read or opened: path and stamp
        self.only_opened: dict[str, bool] = {}  # by name, whether each change left the old content in place
        self._asked: dict[str, tuple[int, int]] = {}  # by question: the place of its latest asking
        self._latest: dict[str, tuple[int, ...]] = {}  # by question: what tells its answer from another
        self._has_folders = False

    def begin(self, scope: Scope) -> None:
        self.ledger = ledger_of(scope)
        self.folders = folders.of_run(scope.session, self.ledger.names.path(os.curdir), with_code=True)
        if self.ledger.overlay and self.ledger.has_inputs:
            self.ledger.overlay.aliases |= self.folders.aliases(scope.session)
            if all(folders.CODE in each for each in (self.folders.present, self.folders.recorded)):
                pair = self.folders.present[folders.CODE], self.folders.recorded[folders.CODE]
                supplied(scope.session).replaced.add(pair)
        self.recorded = Recorded(scope.session) if scope.session.replaying else None
        self.is_on, self.begun = self.ledger.has_inputs, True

    def count(self, key: str, writes: int) -> int:
        """Count a question, and return how often it was asked before since the path's latest change."""
        with self.lock:
            before, asked = self._asked.get(key, (-1, 0))
            self._asked[key] = writes, (asked := asked + 1 if before == writes else 0)
        return asked

    def keep(self, scope: Scope, key: str, answer: Answer, caption: Callable[[], str] | None = None) -> None:
        """Put an answer on the tape, unless it is the one that holds already."""
        gist = hash((answer.content, answer.text, *answer.names))
        whole = gist, answer.errno, answer.own_from, answer.writes, *answer.status
        with self.lock:
            latest, self._latest[key] = self._latest.get(key), whole
            if latest == whole:
                return
            if answer.content is not None:
                self.store(scope, f"{answers.CONTENT} {key.partition(' ')[2]}", answer.content)
            is_news = latest is None or latest[0] != gist
            self.store(scope, key, answer.dumps(), caption() if caption and is_news else "")

    def store(self, scope: Scope, name: str, content: bytes, caption: str = "") -> None:
        """Put an input on the tape. The last one that a run has room for says so."""
        session = scope.session
        if session.background and session.background.session is session:
            return
        if not self._has_folders:
            self._has_folders = True
            self.store(scope, answers.FOLDERS, json.dumps(self.folders.recorded).encode())
        site = caption and callsite.call_site()
        session.keep_input(scope, Input(answers.KIND, name, content, caption, site=site))
        if not refreshes(scope):  # of whose rounds only the latest are kept
            self.room -= len(content)
        if (
            (len(self._asked) > MOST_QUESTIONS or self.room < -MOST_BYTES)
            and self.is_on
            and not self.recorded
        ):
            self.is_on = False
            self.store(scope, answers.FULL, b"")

    def outputs(self) -> tuple[()]:
        """Say which of the files that the run has read or opened were changed by anyone, and which not."""
        opened = {name for name, is_kept in list(self.only_opened.items()) if is_kept}
        for name in opened & self.unchanged.keys():
            if written := self.ledger.files.get(self.unchanged[name][0]):
                written.flush()
        changed = {name for name, (path, then) in list(self.unchanged.items()) if stamp(path) != then}
        intact = opened - changed
        if self.begun and self.recorded:
            changed, intact = self.recorded.changed, self.recorded.intact - self.recorded.departed
        for what, names in ((answers.CHANGED, changed), (answers.INTACT, intact)):
            if names:
                self.store(Scope(self.ledger.session), what, json.dumps(sorted(names)).encode())
        return ()


def refreshes(scope: Scope) -> bool:
    """Tell whether `scope` is a background task of the process's start-up."""
    return isinstance(scope, Strand) and scope.head is not None


def stamp(path: str) -> tuple[int, int]:
    """Return the size of a real file and the time of its last change, or zeros if there is none."""
    try:
        status = native_os.stat(path)
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


class Look:
    """One question of the run's own code about `path`, which the tape calls `name`."""

    __slots__ = ("asked", "findings", "key", "name", "path", "question", "scope", "who", "writes")

    def __init__(
        self,
        findings: Findings,
        scope: Scope,
        question: Question,
        path: str,
        name: str,
        who: Caller,
        detail: str,
    ) -> None:
        self.findings, self.scope, self.question = findings, scope, question
        self.path, self.name, self.who = path, name, who
        self.key = f"{question}{detail} {name}"
        self.writes = findings.writes[f"{name}/" if question in _LISTINGS else name]
        self.asked = findings.count(self.key, self.writes)

    @property
    def overlay(self) -> Overlay:
        """The overlay of the replay that asks."""
        overlay = self.findings.ledger.overlay
        assert overlay is not None
        return overlay

    def recorded(self) -> Answer | None:
        """On replay, return the answer that the recording got at this place, if it got one."""
        recorded = self.findings.recorded
        if recorded is None or live.is_outdated(self.scope.session, self.path):
            return None
        asked = sys.maxsize if refreshes(self.scope) else self.asked  # the rounds in between are left out
        return recorded.answer(self.question, self.key, self.name, self.writes, asked)

    def keep(self, answer: Answer, caption: Callable[[], str] | None = None) -> None:
        """Note what the program is given."""
        answer.writes, answer.asked = self.writes, self.asked
        self.findings.keep(self.scope, self.key, answer, caption)
        trail = trail_of(self.scope.session.states, self.scope.task)
        if trail and (not self.writes or self.question is Question.WRITE):
            again = partial(
                _keep_again, self.question, self.key, self.name, answer, caption() if caption else ""
            )
            trail.add_finding(again, len(answer.content or b"") + sum(map(len, answer.names)))

    def count_write(self) -> None:
        """Note that the path has been changed. A later run's hit on a cached function counts that too."""
        names = self.name, f"{folders.parent_of(self.name)}/"
        self.findings.writes.update(names)
        if trail := trail_of(self.scope.session.states, self.scope.task):
            trail.add_write(names, lambda scope: findings_of(scope).writes.update(names))

    def attempt(self, call: Callable[[], Any]) -> Any:
        """Return what `call` does, which asks the disk. If it fails, that is the answer."""
        try:
            return call()
        except OSError as error:
            if error.errno:
                self.keep(Answer(error.errno))
            raise


def _keep_again(question: Question, key: str, name: str, answer: Answer, caption: str, scope: Scope) -> None:
    """Keep an answer that a cached function got in another run, as if the run of `scope` had asked."""
    findings = findings_of(scope)
    if findings.is_on:
        writes = findings.writes[f"{name}/" if question in _LISTINGS else name]
        findings.keep(
            scope, key, replace(answer, writes=writes, asked=findings.count(key, writes)), lambda: caption
        )


def findings_of(scope: Scope) -> Findings:
    """Return the findings of the run that `scope` belongs to."""
    findings = scope.session.state(Findings)
    if not findings.begun:
        with findings.lock, untracked():
            if not findings.begun:
                findings.begin(scope)
    return findings


def look(
    scope: Scope, question: Question, given: Any, folder: int | None = None, detail: str = ""
) -> Look | None:
    """Return the look at the path that an argument names, or None if the call stays off the tape.

    Its caller has to be called by `fail_open`, for one of the program's calls.
    """
    who = housekeeping.caller()
    if who is Caller.NOBODY or (type(given) in (str, bytes) and not given):
        return None
    findings = findings_of(scope)
    ledger, recorded = findings.ledger, findings.recorded
    if not findings.is_on or is_excluded():
        return None
    path = ledger.absolute(os.curdir, given) if isinstance(given, int) else ledger.absolute(given, folder)
    if not path:
        return None
    if recorded and refreshes(scope):
        recorded.catch_up()
    name = (
        recorded.choose(findings.folders.names(path), f"{question}{detail}")
        if recorded
        else findings.folders.name(path)
    )
    if housekeeping.is_housekeeping(who, path, name, question is Question.READ):
        return None
    return Look(findings, scope, question, path, name, who, detail)
