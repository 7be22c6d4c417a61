"""What we know about one sqlite3 connection, and how a replay's empty connection becomes a real one."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs, unquote

from otel_replay._boundary import Original, Scope
from otel_replay._data import contexts, places
from otel_replay._instrumentors.common.context_fields import absolute
from otel_replay._instrumentors.sql.connections import Transaction

Action = Callable[[sqlite3.Connection], object]

# Opening a connection again resets these. `autocommit` came with Python 3.12.
_SETTINGS = [
    name
    for name in ("row_factory", "text_factory", "isolation_level", "autocommit")
    if hasattr(sqlite3.Connection, name)
]
_MEMORY = ":memory:"
_in_transaction = vars(sqlite3.Connection)["in_transaction"].__get__


class ConnectionState:
    """Belongs to one connection, and holds no reference to it, so that it is freed as promptly as ever."""

    def __init__(self) -> None:
        self.transaction = Transaction()
        self.in_transaction = False  # as the last statement's step had it
        self.open_real: Action | None = None  # set for as long as a replay has not needed the database
        self._setup: list[Action] = []
        self._path: str | None = None  # of the database's file
        self._name = _MEMORY  # of a database that has no file

    def locate(self, database: Any) -> None:
        """Take note of which database the first argument of `connect` names."""
        name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
        in_memory = False
        if name.startswith("file:"):
            name, _, query = name.removeprefix("file:").partition("#")[0].partition("?")
            name = unquote(re.sub("^//[^/]*", "", name))
            in_memory = parse_qs(query).get("mode") == ["memory"]
        if in_memory:
            self._name = f"{_MEMORY}{name}"
        elif name not in ("", _MEMORY):
            self._path = absolute(name)

    def context(self, scope: Scope) -> bytes:
        """Return the context of a statement that a task makes on this connection."""
        return _context(self._path, self._name, scope.session.folder)

    def when_live(self, action: Action) -> None:
        """Have `action` done to the real connection, if that is still to be opened."""
        if self.open_real:
            self._setup.append(action)

    def go_live(self, connection: sqlite3.Connection, driver: Original) -> None:
        """Open the real database if need be, since `driver` is to run: in a fork, or after the replay."""
        self.in_transaction = False
        if self.open_real:
            driver.also(self._open, connection, self.open_real)

    def _open(self, connection: sqlite3.Connection, open_real: Action) -> None:
        settings: dict[str, Any] = {name: getattr(connection, name) for name in _SETTINGS}
        attributes = dict(vars(connection))
        open_real(connection)
        self.open_real = None
        vars(connection).update(attributes)
        for name, value in settings.items():
            setattr(connection, name, value)
        while self._setup:
            self._setup.pop(0)(connection)


@lru_cache(maxsize=256)
def _context(path: str | None, name: str, folder: str) -> bytes:
    return contexts.dumps({"/database": places.portable(path, folder) if path else name})


def is_in_transaction(connection: sqlite3.Connection) -> bool:
    """Ask the driver whether a transaction is open. A closed connection has none."""
    try:
        return bool(_in_transaction(connection))
    except sqlite3.ProgrammingError:
        return False
