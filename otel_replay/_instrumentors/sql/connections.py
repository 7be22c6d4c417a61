"""Decides which of a connection's own events are steps: its opening, its commits and its rollbacks."""

from __future__ import annotations

from otel_replay._boundary import Call, Session, current, perform, replaying
from otel_replay._instrumentors.sql.housekeeping import in_housekeeping
from otel_replay._instrumentors.sql.statements import raising

# A run, and the body of the tool in it that the code lies in, or "" outside every tool.
_Level = tuple[Session, str]


class Transaction:
    """Decides which of a connection's commits are steps.

    A replay skips tools, so it never sees a transaction that one opened, or the end of one. A commit is
    therefore a step only for statements made at its own level: outside tools, or in the same tool.
    A rollback never is. Pools issue them whenever they see fit, and they have no outcome.
    """

    def __init__(self) -> None:
        self._levels: set[_Level] = set()
        self._ran_live = False  # a replay has run part of it for real, so its end has to be real too

    def after_statement(self, is_open: bool, live: bool) -> None:
        """Take note of whether a statement left a transaction open, and whether it ran for real."""
        if level := _level():
            self._levels = {other for other in self._levels if other != level and not other[0].ended}
            if is_open:
                self._levels.add(level)
            if live and level[0].replaying:
                self._ran_live = is_open

    def commit_is_step(self) -> bool:
        """Tell whether a commit made by the calling code goes on the tape."""
        return _level() in self._levels and not in_housekeeping()

    def end_quietly(self) -> bool:
        """End the transaction without a step. Return True if the database is to be told."""
        real = self._ran_live or not replaying()
        if level := _level():
            self._levels.discard(level)
        self._ran_live = False
        return real


def _level() -> _Level | None:
    scope = current()
    return (scope.session, scope.root) if scope else None


def report_failed_commit() -> None:
    """Say that a commit which was no step has failed, which a replay will not see."""
    if scope := current():
        scope.session.mark_inexact(
            "a commit of statements made inside a tool failed, which is not on the tape"
        )


class Connecting:
    """A block that opens a connection. Only a failure is a step, since a pool may have one ready."""

    def __enter__(self) -> None:
        self._scope = scope = current()
        self._name = scope.name("connect") if scope else ""
        if scope and replaying() and scope.session.recall(self._name):
            perform(Call("sql", "connect"), lambda: None)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        scope = self._scope
        # A pool's workers connect in the background and keep their failures to themselves.
        if isinstance(error, Exception) and scope and scope is not scope.session.background:
            scope.session.note(self._name, b"true")
            perform(Call("sql", "connect"), raising(error))
