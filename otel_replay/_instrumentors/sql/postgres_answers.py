"""What each PostgreSQL database answered to housekeeping queries, for a cold replay that will ask the same.

The process keeps the answers for as long as it lives. A run that uses a database gets that one's answers
as notes, with a list of the addresses that they are from.
"""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay import _codec as codec
from otel_replay._boundary import Session, current

Address = dict[str, str]

ADDRESS_FIELDS = ("host", "port", "dbname", "user", "options")
SERVER = b"postgres server"  # the question whose answer describes the server itself

_ADDRESSES_NOTE = "sql databases"
_SETTINGS = ("TimeZone", "client_encoding", "DateStyle", "server_version", "standard_conforming_strings")
_MOST_ANSWERS = 64


@dataclass(eq=False)
class Database:
    """One database as one user sees it, and its answers by the names of their notes."""

    label: str
    address: Address
    answers: dict[str, bytes] = field(default_factory=dict)

    def remember(self, question: bytes, answer: Any) -> None:
        """Keep the first answer to `question`."""
        name = _note_name(question, self.label)
        if name not in self.answers and len(self.answers) < _MOST_ANSWERS:
            self.answers[name] = codec.dumps(answer)

    def note_answers(self) -> None:
        """Put the answers on the tape that is being recorded, unless they are there."""
        scope = current()
        if scope is None or scope.session.replaying:
            return
        session = scope.session
        noted = _noted.setdefault(session, {})
        if noted.get(self) != len(self.answers):
            noted[self] = len(self.answers)
            session.note(_ADDRESSES_NOTE, codec.dumps([[each.label, each.address] for each in list(noted)]))
            for name, answer in list(self.answers.items()):
                session.note(name, answer)


# For each recording, the databases in the order of their first use, and how many answers it has of each.
_noted: WeakKeyDictionary[Session, dict[Database, int]] = WeakKeyDictionary()


def address_of(pgconn: Any) -> Address:
    """Return where an open PGconn leads."""
    values = pgconn.host, pgconn.port, pgconn.db, pgconn.user, pgconn.options
    return {name: value.decode(errors="replace") for name, value in zip(ADDRESS_FIELDS, values, strict=True)}


def context_fields(address: Address) -> dict[str, str]:
    """Return the fields by which a statement's context names its database.

    A replay connects to nothing, and so may not learn what the recording did: all are optional or movable.
    """
    host = (
        address.get("host") and f"{address['host']}:{address.get('port') or os.environ.get('PGPORT', 5432)}"
    )
    fields = {
        "?database": address.get("dbname"),
        "~server": host,
        "~user": address.get("user"),
        "~options": address.get("options"),
    }
    return {name: value for name, value in fields.items() if value}


def database_of(pgconn: Any) -> Database:
    """Return the database of an open PGconn, which then knows what server it is on."""
    database = _database_at(*address_of(pgconn).values())
    if not database.answers:
        settings = {name: pgconn.parameter_status(name.encode()) for name in _SETTINGS}
        names = ("server_version", "host", "port", "db", "user", "_encoding")
        database.remember(SERVER, {name: getattr(pgconn, name) for name in names} | {"settings": settings})
    return database


@lru_cache(maxsize=1024)
def _database_at(*values: str) -> Database:
    label = f"{zlib.crc32(repr(values).encode()):08x}"
    return Database(label, dict(zip(ADDRESS_FIELDS, values, strict=True)))


def recall(address: Address, question: bytes) -> Any:
    """On replay, return the recorded answer to `question`, or None.

    A replay may be given other addresses than the recording had, so the answer is that of the recorded
    database whose address is most like `address`, above all in its name. If several are as like and
    answered otherwise, the replay is not exact. A tape with no addresses has one set of answers.
    """
    scope = current()
    if scope is None:
        return None
    session, labels = scope.session, [""]
    if addresses := session.recall(_ADDRESSES_NOTE):
        session.note(_ADDRESSES_NOTE, addresses)  # for the tape of a fork
        likeness = {label: _likeness(recorded, address) for label, recorded in codec.loads(addresses)}
        labels = [label for label in likeness if likeness[label] == max(likeness.values())]
    name, *others = (_note_name(question, label) for label in labels)
    if stored := session.recall(name):
        session.note(name, stored)
        in_doubt = question != SERVER and any(session.recall(other) not in (None, stored) for other in others)
        if in_doubt and session.format > 1:
            session.mark_inexact("a set-up query could be for any of several databases, whose answers differ")
        return codec.loads(stored)
    return None


def _likeness(recorded: Address, now: Address) -> tuple[bool, bool, int]:
    """Return how like two addresses are. The name and options go with a program, the rest with a machine."""
    same_name = recorded.get("dbname") == now.get("dbname")
    return (
        same_name,
        recorded.get("options", "") == now.get("options", ""),
        len(recorded.items() & now.items()),
    )


def _note_name(question: bytes, label: str) -> str:
    return f"sql {zlib.crc32(question):08x} {label}".rstrip()
