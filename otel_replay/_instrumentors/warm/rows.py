"""The rows of one holder's nested dicts, as one run reads and writes them.

A row that the run reads, and has neither written nor read in that state before, is an input. A replay puts
it in place just before the same read. So a tape holds each row once, and none that the run had no use for.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

import orjson

from otel_replay import _codec as codec
from otel_replay._boundary import Scope, callsite, failsafe, untracked
from otel_replay._instrumentors.files import foreign
from otel_replay._instrumentors.warm.runs import (
    ABSENT,
    is_same,
    may_hold_a_secret,
    note_placeholders,
    record_of,
)
from otel_replay._redaction import has_placeholder, is_secret_name
from otel_replay.errors import OtelReplayError, Unstorable
from otel_replay.tape import Input

KIND = "memory"

Path = tuple[Any, ...]

_MOST_ROWS = 50_000  # of one holder in one run
_LONGEST_NAME = 300
_UNREAD: Any = object()  # a row that the recording listed and did not read


def _as_it_is(_holder: Any, row: Any) -> Any:
    return row


@dataclass(frozen=True, slots=True)
class Table:
    """An attribute in which a class keeps state: dicts that are nested `depth` deep, or with 0 one value.

    `unpack(holder, row)` gives what the codec stores of a row, and `pack` makes a row of that again.
    A run keeps no rows beyond `most_bytes`, and its replay then reads those that are in its own process.
    A row of a table that `is_cache` can be made again, so it is kept only if it is storable and no secret.
    """

    attribute: str
    depth: int
    unpack: Callable[[Any, Any], Any] = _as_it_is
    pack: Callable[[Any, Any], Any] = _as_it_is
    most_bytes: int = 16 << 20
    is_cache: bool = False


class Rows:
    """One run's use of a table. Each method is given the dict that holds the row, and the row's path."""

    def __init__(self, table: Table, holder: Any, title: str) -> None:
        self.table, self.holder, self.title = table, holder, title
        self.label = ""  # its name on the tape, once the run's own code has used it
        self.depth = max(table.depth, 1)
        self._reads: dict[tuple[Path, bool], int] = {}
        self._lock = threading.RLock()

    def read(self, scope: Scope, rows: dict[Any, Any], path: Path, listing: bool = False) -> None:
        """Prepare for a read of the row at `path`, or with `listing` of the keys of the dict there."""
        with self._lock, failsafe(f"what a {self.title} held"):
            if len(self._reads) < _MOST_ROWS:
                count = self._reads[path, listing] = self._reads.get((path, listing), 0) + 1
                self._read(scope, rows, path, listing, count)

    def _read(self, scope: Scope, rows: dict[Any, Any], path: Path, listing: bool, count: int) -> None:
        raise NotImplementedError

    def wrote(self, scope: Scope, rows: dict[Any, Any], path: Path) -> None:
        """Say that the run has set or deleted the row at `path`."""

    def _name(self, path: Path, listing: bool) -> str:
        text = codec.key([list(key) if isinstance(key, tuple) else key for key in path])
        shown = (
            text.decode()
            if len(text) < _LONGEST_NAME and not self.table.is_cache
            else hashlib.sha256(text).hexdigest()
        )
        return f"{self.label} {'keys' if listing else 'row'} {shown}"

    def _stored(self, path: Path, row: Any) -> bytes:
        """Return a row's stored form. It stands beside its key, for redaction to see both."""
        with untracked():
            name = path[-1] if type(path[-1]) is str else ""
            if type(path[-1]) is tuple:  # a checkpoint's value has the name of its field in there
                name = next((part for part in path[-1] if type(part) is str and is_secret_name(part)), "")
            if self.table.is_cache:  # its keys may be credentials
                name = "secret" if is_secret_name(name) else ""
            return codec.dumps({name: self.table.unpack(self.holder, row)})


class RecordedRows(Rows):
    """Keeps the rows that come from outside the run."""

    def __init__(self, table: Table, holder: Any, title: str, captioned: set[str]) -> None:
        super().__init__(table, holder, title)
        self._captioned = captioned  # the titles that the run's inputs have shown
        self._known: dict[Path, Any] = {}  # each row as a replay will have it
        self._keys: dict[Path, dict[Any, None]] = {}  # likewise the keys of each dict that was listed
        self._size = 0

    def _read(self, scope: Scope, rows: dict[Any, Any], path: Path, listing: bool, count: int) -> None:
        if scope.root:  # a replay skips the tool, which may change the row in place
            self._known.pop(path, None)
        elif listing:
            keys = list(rows)
            if path not in self._keys or list(self._keys[path]) != keys:
                self._keys[path] = dict.fromkeys(keys)
                self._keep(scope, path, True, count, codec.dumps(keys))
        elif self._known.get(path, _UNREAD) is not (row := rows.get(path[-1], ABSENT)):
            self._known[path] = row
            if row is ABSENT or len(path) < self.depth:
                self._keep(scope, path, False, count, b"false" if row is ABSENT else b"true")
            elif self._size < self.table.most_bytes:
                stored = self._stored(path, row)
                if not (self.table.is_cache and (codec.has_omissions(stored) or may_hold_a_secret(stored))):
                    self._keep(scope, path, False, count, stored)

    def _keep(self, scope: Scope, path: Path, listing: bool, count: int, stored: bytes) -> None:
        found = Input(KIND, self._name(path, listing), b'{"read":%d,"found":%s}' % (count, stored))
        if stored.startswith(b"{") and self.title not in self._captioned:
            self._captioned.add(self.title)
            found.caption, found.site = f"recall from {self.title}", callsite.call_site()
        self._size += len(stored)
        scope.session.keep_input(scope, found)

    def wrote(self, scope: Scope, rows: dict[Any, Any], path: Path) -> None:
        with self._lock:
            if scope.root or len(self._known) > _MOST_ROWS:
                return
            row = self._known[path] = rows.get(path[-1], ABSENT)
            if (keys := self._keys.get(path[:-1])) is not None:
                if row is ABSENT:
                    keys.pop(path[-1], None)
                else:
                    keys[path[-1]] = None


class ReplayedRows(Rows):
    """Puts the tape's rows in place."""

    def _read(self, scope: Scope, rows: dict[Any, Any], path: Path, listing: bool, count: int) -> None:
        session = scope.session
        for found in session.inputs(KIND, self._name(path, listing)) if self.label else ():
            record = record_of(scope, found.content, read=int)
            if record.get("read") == count:
                session.keep_input(
                    scope, Input(KIND, found.name, found.content, found.caption, site=found.site)
                )
                try:
                    with untracked():
                        self._put(scope, rows, path, listing, orjson.dumps(record.get("found")))
                except (OtelReplayError, TypeError, ValueError, AttributeError) as error:
                    session.abort(Unstorable(f"What a {self.title} held can't be replayed. {error}"))
        if not (listing or self.table.is_cache) and rows.get(path[-1]) is _UNREAD:
            del rows[path[-1]]
            session.mark_inexact(f"the tape lacks something that a {self.title} held")

    def _put(self, scope: Scope, rows: dict[Any, Any], path: Path, listing: bool, stored: bytes) -> None:
        if listing:
            listed = {key: rows.get(key, _UNREAD) for key in codec.loads(stored)}
            rows.clear()
            rows.update(listed)
            return
        key = path[-1]
        here = rows.get(key, _UNREAD)
        if stored == b"false":
            rows.pop(key, None)
        elif len(path) < self.depth:
            if here is _UNREAD:
                factory = getattr(rows, "default_factory", None)
                rows[key] = factory() if factory else {}
        elif self.table.is_cache and has_placeholder(stored):
            return
        elif here is _UNREAD or not self._serves(here, path, stored):
            (row,) = codec.loads(stored).values()
            rows[key] = self.table.pack(self.holder, row)
            note_placeholders(scope, f"what a {self.title} gave", stored)
            if self.table.is_cache:  # it may stand for a template or an address
                foreign.note(scope.session, "a cached result", stored)

    def _serves(self, here: Any, path: Path, stored: bytes) -> bool:
        """Tell whether the row that is here has what the tape's lacks, and is otherwise the same."""
        lacks = has_placeholder(stored) or codec.has_omissions(stored)
        return lacks and is_same(stored, self._stored(path, here))


class View(MutableMapping[Any, Any]):
    """Stands for one of a table's dicts while a method of its holder uses it."""

    def __init__(self, run: Rows, scope: Scope, rows: dict[Any, Any], path: Path = ()) -> None:
        self._run, self._scope, self._rows, self._path = run, scope, rows, path

    def __contains__(self, key: object) -> bool:
        hash(key)
        self._run.read(self._scope, self._rows, (*self._path, key))
        return key in self._rows

    def __getitem__(self, key: Any) -> Any:
        is_there = key in self
        row = self._rows[key]
        if not is_there:  # a defaultdict has made it
            self._wrote(key)
        return self._shown(key, row)

    def get(self, key: Any, default: Any = None) -> Any:
        row = self._rows.get(key, ABSENT) if key in self else ABSENT
        return default if row is ABSENT else self._shown(key, row)

    def __setitem__(self, key: Any, row: Any) -> None:
        self._rows[key] = row
        self._wrote(key)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        is_there = key in self
        row = self._rows.setdefault(key, default)
        if not is_there:
            self._wrote(key)
        return self._shown(key, row)

    def __delitem__(self, key: Any) -> None:
        del self._rows[key]
        self._wrote(key)

    def pop(self, key: Any, *default: Any) -> Any:
        self.__contains__(key)
        row = self._rows.pop(key, *default)
        self._wrote(key)
        return row

    def clear(self) -> None:
        keys = list(self._rows)
        self._rows.clear()
        for key in keys:
            self._wrote(key)

    def __iter__(self) -> Iterator[Any]:
        self._run.read(self._scope, self._rows, self._path, listing=True)
        return iter(list(self._rows))

    def __len__(self) -> int:
        self._run.read(self._scope, self._rows, self._path, listing=True)
        return len(self._rows)

    def items(self) -> Any:
        return [(key, row) for key in self if (row := self.get(key, ABSENT)) is not ABSENT]

    def values(self) -> Any:
        return [row for _, row in self.items()]

    def _shown(self, key: Any, row: Any) -> Any:
        path = (*self._path, key)
        return View(self._run, self._scope, row, path) if len(path) < self._run.depth else row

    def _wrote(self, key: Any) -> None:
        with failsafe(f"what a {self._run.title} held"):
            self._run.wrote(self._scope, self._rows, (*self._path, key))
