"""What database drivers share: a statement's key, how rows are stored, and what is housekeeping."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from itertools import repeat
from typing import Any, NoReturn

from otel_replay import _codec as codec
from otel_replay._boundary import Call, Session, current, perform, replaying

_VERB = re.compile(r"(?:\s|\(|--.*|/\*(?s:.*?)\*/)*+([A-Za-z]+)")
_INSERT = re.compile(r"(?is)\bINTO\s+[^\s(]+\s*\(([^()]*)\)\s*VALUES\s*(?=\()")
_TOKEN = re.compile(r"""'[^']*'|(?:(\w++)["`\]]?\s*+(?:==?|<>|!=)\s*+)?(\?|%[sbt]|\$\d+)|\w+|[(),]""")
_MOST_ANSWERS = 64

_in_housekeeping: ContextVar[bool] = ContextVar("otel_replay.sql.chore", default=False)
# What housekeeping queries were answered in this process, and the run that last noted them.
_answers: dict[str, bytes] = {}
_noted_by: list[tuple[str, int]] = []


def statement(sql: str, parameters: Any = None, *, many: bool = False) -> Call:
    """A step named after the statement's verb. The database's address is no part of its key."""
    request: dict[str, Any] = {"sql": sql}
    if parameters:
        request["parameters"] = (
            [_named(sql, each) for each in parameters] if many else _named(sql, parameters)
        )
    verb = _VERB.match(sql)
    return Call("sql", verb[1].upper() if verb else "statement", body=codec.key(request))


def _named(sql: str, parameters: Any) -> Any:
    if isinstance(parameters, Mapping):
        return dict(parameters)
    if not isinstance(parameters, Sequence):
        return parameters
    names = _columns_of_placeholders(sql)
    if len(names) != len(parameters):
        return list(parameters)
    return [{name: value} if name else value for name, value in zip(names, parameters, strict=True)]


@lru_cache(maxsize=512)
def _columns_of_placeholders(sql: str) -> list[str | None]:
    """The column that each positional parameter is for, where plain to see. Redaction goes by that name."""
    insert = _INSERT.search(sql)
    columns = [name.strip(' \t\r\n"`[]') for name in insert[1].split(",")] if insert else []
    names, depth, column = [], 0, 0
    for token in _TOKEN.finditer(sql):
        if token[2]:
            listed = insert and token.start() > insert.end() and depth and column < len(columns)
            names.append(token[1] or (columns[column] if listed else None))
        elif token[0] in "()":
            depth += 1 if token[0] == "(" else -1
            column = column if depth else 0
        elif token[0] == "," and depth == 1:
            column += 1
    return names


def labelled(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Rows with each value beside its column's name, which is how redaction knows a credential."""
    if len(set(names)) == len(names):
        return list(map(dict, map(zip, repeat(names), rows)))
    return [[{name: value} for name, value in zip(names, row, strict=True)] for row in rows]


def unlabelled(row: Any) -> tuple[Any, ...]:
    return tuple(row.values()) if type(row) is dict else tuple(v for cell in row for v in cell.values())


def as_housekeeping(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """A wrapper for a pool's own work, which a warm server and a cold replay do at different times."""
    token = _in_housekeeping.set(True)
    try:
        return wrapped(*args, **kwargs)
    finally:
        _in_housekeeping.reset(token)


async def as_async_housekeeping(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    token = _in_housekeeping.set(True)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        _in_housekeeping.reset(token)


in_housekeeping = _in_housekeeping.get


def _note_name(question: bytes) -> str:
    return f"sql {zlib.crc32(question):08x}"


def remember(question: bytes, answer: Any) -> None:
    """Keep a housekeeping answer for the runs to come: a cold replay will ask the same."""
    name, stored = _note_name(question), codec.dumps(answer)
    if name not in _answers and len(_answers) < _MOST_ANSWERS:
        _answers[name] = stored
        _noted_by.clear()


def remembers(question: bytes) -> bool:
    return _note_name(question) in _answers


def recall(question: bytes) -> Any:
    scope = current()
    stored = scope.session.recall(_note_name(question)) if scope else None
    return codec.loads(stored) if stored else None


def note_answers() -> None:
    """Put the housekeeping answers on the tape of a run that turns out to use a database."""
    scope = current()
    if scope and (run := (scope.session.trace_id, id(scope.session))) not in _noted_by:
        _noted_by[:] = [run]
        for name, answer in list(_answers.items()):
            scope.session.note(name, answer)


class Transaction:
    """Decides which of a connection's commits are steps.

    A replay skips tools, so it never sees a transaction that one opened, or the end of one. A commit is
    therefore a step only for statements made at its own level: outside tools, or in the same tool.
    A rollback never is. Pools issue them whenever they see fit, and they have no outcome.
    """

    def __init__(self) -> None:
        self._levels: set[tuple[Session, str]] = set()
        # A replay has run part of it for real, so its end has to be real too.
        self.live = False

    def after_statement(self, is_open: bool, live: bool) -> None:
        if level := _level():
            self._levels = {other for other in self._levels if other != level and not other[0].ended}
            if is_open:
                self._levels.add(level)
            if live and level[0].replaying:
                self.live = is_open

    def commit_is_step(self) -> bool:
        return _level() in self._levels and not in_housekeeping()

    def end_quietly(self) -> bool:
        """End it without a step. True if the database is to be told."""
        real = self.live or not replaying()
        self._levels.discard(_level())
        self.live = False
        return real


def _level() -> Any:
    scope = current()
    return scope and (scope.session, scope.task.partition("/")[0])


def mark_failed_commit() -> None:
    if scope := current():
        scope.session.mark_inexact(
            "a commit of statements made inside a tool failed, which is not on the tape"
        )


class Connecting:
    """A block that opens a connection. Only a failure is a step, since a pool may have one ready."""

    def __enter__(self) -> None:
        self.scope = scope = current()
        self.name = scope.name("connect") if scope else ""
        if scope and replaying() and scope.session.recall(self.name):
            perform(Call("sql", "connect"), lambda: None)

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        # A pool's workers connect in the background and keep their failures to themselves.
        if isinstance(error, Exception) and self.scope and self.scope is not self.scope.session.background:
            self.scope.session.note(self.name, b"true")
            perform(Call("sql", "connect"), raising(error))


def raising(error: BaseException) -> Callable[[], NoReturn]:
    def fail() -> NoReturn:
        raise error

    return fail
