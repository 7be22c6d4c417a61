"""DuckDB's seams. A database in memory and one that is only read are harmless, until SQL names a file."""

from __future__ import annotations

import re
import sys
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

from otel_replay._boundary import current
from otel_replay._data.modes import Effect
from otel_replay._guard.attempts import Attempt, Table, argument, native_write

_VERB = "write with DuckDB to"
_WRITABLE_FILE = "select min(path) from duckdb_databases() where not readonly"
# SQL without any of these words changes nothing, and is spared a second parse.
_MAY_WRITE = re.compile(
    r"\b(alter|attach|checkpoint|comment|copy|create|delete|drop|execute|export|import|insert|merge|truncate"
    r"|update|vacuum)\b",
    re.IGNORECASE,
)
_HARMLESS = ("SELECT", "SET", "VARIABLE_SET", "TRANSACTION", "LOAD", "DETACH")
_COMMENT_OR_STRING = re.compile(r"""('(?:[^']|'')*'|"[^"]*")|--[^\n]*|/\*.*?\*/""", re.DOTALL)
# By the type of a statement that may write to a file of its own choice, where it names that.
_TARGETS = {
    "ATTACH": re.compile(r"\battach\b", re.IGNORECASE),
    "COPY": re.compile(r"\bto\b(?!.*\bto\b)", re.IGNORECASE | re.DOTALL),
    "EXPORT": re.compile(r"\bexport\b", re.IGNORECASE),
}
_READ_ONLY = re.compile(r"\bread_only\b(?!\s+(false|0))", re.IGNORECASE)

# Asking takes longer than most statements, so each run asks once for each connection.
_files: WeakKeyDictionary[Any, WeakKeyDictionary[Any, str | None]] = WeakKeyDictionary()


def _open(name: Any) -> Attempt | None:
    if isinstance(name, str) and name.startswith((":memory:", ":default:")):
        return None
    if isinstance(name, str) and re.match(r"\w\w+:(?!//)|\w+=", name):  # it may hold a password
        return Attempt(Effect.NETWORK, "open a remote database with DuckDB")
    return native_write(_VERB, name)


def _connect(*args: Any, **kwargs: Any) -> Attempt | None:
    config = argument(args, kwargs, 2, "config")
    mode = config.get("access_mode") if isinstance(config, dict) else None
    if argument(args, kwargs, 1, "read_only") or str(mode).lower() == "read_only":
        return None
    return _open(argument(args, kwargs, 0, "database"))


def _change(connection: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a change to a table, which may lie in any file that the connection can write."""
    scope = current()
    known = _files.setdefault(scope.session, WeakKeyDictionary()) if scope else {}
    if connection not in known:
        try:
            with closing(connection.cursor()) as aside:  # it has its own results and transactions
                known[connection] = aside.execute(_WRITABLE_FILE).fetchone()[0]
        except sys.modules["duckdb"].ConnectionException:
            return None  # It is closed, so the call will fail by itself.
    return native_write(_VERB, known[connection])


def _change_through(relation: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Do as `_change` does for a relation. Before DuckDB 2 that does not give its connection away."""
    if hasattr(type(relation), "_con"):
        return _change(relation._con)
    try:
        path = relation.limit(0).aggregate(f"count(*), ({_WRITABLE_FILE})").fetchall()[0][1]
    except sys.modules["duckdb"].ConnectionException:
        return None
    return native_write(_VERB, path)


def _query(connection: Any, query: Any = None, /, *_: Any, **kwargs: Any) -> Attempt | None:
    query = kwargs.get("query", query)
    text = getattr(query, "query", query)  # it may be a parsed statement
    if not isinstance(text, str) or not _MAY_WRITE.search(text):
        return None
    change = _change(connection)
    if change is None and not any(kind in text.upper() for kind in _TARGETS):
        return None
    try:
        statements = connection.extract_statements(text)
    except sys.modules["duckdb"].Error:
        return change
    for statement in statements:
        kind = statement.type.name
        if kind not in _HARMLESS and (found := _named_file(kind, statement.query or text) or change):
            return found
    return None


def _named_file(kind: str, text: str) -> Attempt | None:
    """Describe a statement's write to a file that it names."""
    text = _COMMENT_OR_STRING.sub(lambda found: found[1] or " ", text)
    bare = _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), text)
    keyword = _TARGETS[kind].search(bare) if kind in _TARGETS else None
    if keyword is None or (kind == "ATTACH" and _READ_ONLY.search(bare)):
        return None
    name = re.compile(r"[\w\s]*'((?:[^']|'')*)'").match(text, keyword.end())
    if name is None:
        return Attempt(Effect.FILES, f"{_VERB} a file")
    return (_open if kind == "ATTACH" else lambda path: native_write(_VERB, path))(name[1].replace("''", "'"))


def _on_default(seam: Any) -> Any:
    """Return the seam of a module's function, given that of the method that it stands for."""

    def on_connection(*args: Any, connection: Any = None, **kwargs: Any) -> Any:
        default = sys.modules["duckdb"].default_connection
        return seam(connection or (default() if callable(default) else default), *args, **kwargs)

    return on_connection


def _export(*args: Any, **kwargs: Any) -> Attempt | None:
    return native_write(_VERB, argument(args, kwargs, 1, "file_name", "filename"))


_QUERIES, _CHANGES = "execute executemany sql query from_query", "append *appender checkpoint"

SEAMS: Table = {
    "duckdb": {
        "connect": _connect,
        _QUERIES: _on_default(_query),
        _CHANGES: _on_default(_change),
        "write_csv": _export,
        f"DuckDBPyConnection: {_QUERIES}": _query,
        f"DuckDBPyConnection: {_CHANGES}": _change,
        "DuckDBPyRelation: create to_table insert insert_into update": _change_through,
        "DuckDBPyRelation: to_csv to_parquet write_csv write_parquet": _export,
    },
}
