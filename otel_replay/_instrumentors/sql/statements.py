"""The key of a statement and the stored form of its rows, which are the same for every driver."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NoReturn

from otel_replay import _codec as codec
from otel_replay._boundary import Call
from otel_replay._instrumentors.sql.generated_names import numbered

_VERB = re.compile(r"(?:\s|\(|--.*|/\*(?s:.*?)\*/)*+([A-Za-z]+)")
_INSERT = re.compile(r"(?is)\bINTO\s+[^\s(]+\s*\(([^()]*)\)\s*VALUES\s*(?=\()")
_TOKEN = re.compile(r"""'[^']*'|(?:(\w++)["`\]]?\s*+(?:==?|<>|!=)\s*+)?(\?|%[sbt]|\$\d+)|\w+|[(),]""")


def statement(sql: str, parameters: Any = None, *, many: bool = False, context: bytes = b"") -> Call:
    """Describe a step that is named after the statement's verb. `context` says which database it is for.

    With `many`, `parameters` is a list or tuple of rows.
    """
    verb = found[1].upper() if (found := _VERB.match(sql)) else "statement"
    request: dict[str, Any] = {"sql": numbered(sql, verb)}
    if parameters if isinstance(parameters, tuple | list | Mapping | Sequence) else parameters is not None:
        request["parameters"] = [named(sql, row) for row in parameters] if many else named(sql, parameters)
    return Call("sql", verb, body=codec.key(request), context=context)


def named(sql: str, parameters: Any) -> Any:
    """Copy one row of parameters, putting each beside the name of its column where the statement shows it."""
    if type(parameters) is not tuple:  # the usual type, which is spared two slow checks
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
    """Return the column that each positional parameter is for, or None. Redaction goes by that name."""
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
    """Return rows with each value beside its column's name, which is how redaction knows a credential."""
    if len(set(names)) == len(names):
        return list(map(dict, map(zip, repeat(names), rows)))
    return [[{name: value} for name, value in zip(names, row, strict=True)] for row in rows]


def unlabelled(row: Any) -> tuple[Any, ...]:
    """Return the values of one row that `labelled` gave."""
    return tuple(row.values()) if type(row) is dict else tuple(v for cell in row for v in cell.values())


def raising(error: BaseException) -> Callable[[], NoReturn]:
    """Return a `fetch` that ends a step with `error`.

    It lets go of the error, since a cycle through the traceback would keep a connection and its locks.
    """
    held = [error]

    def fail() -> NoReturn:
        raise held.pop()

    return fail
