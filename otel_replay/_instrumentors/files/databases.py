"""SQLite's files in a replay, where the sqlite3 instrumentor is off and so statements really run."""

from __future__ import annotations

import os
import shutil
import stat
import types
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from otel_replay._boundary import Original, Patcher, current
from otel_replay._guard.files import database_path
from otel_replay._instrumentors.files.view import Unchanged, View, perform


def _own_copy(view: View, path: str) -> str:
    """Return the real path of the replay's copy of a database."""
    place, overlay = view.find(path), view.overlay
    view.will_change(place)
    if not place.mode:
        overlay.create(place, lambda real: open(real, "xb").close())
    elif not stat.S_ISREG(place.mode):
        raise Unchanged
    copy = overlay.writable(overlay.find(place.path))
    for suffix in ("-wal", "-journal"):  # SQLite looks for these beside the database
        if place.mode and copy != place.backing and os.path.exists(place.backing + suffix):
            shutil.copyfile(place.backing + suffix, copy + suffix)
    return copy


def _to_read(view: View, path: str) -> str:
    return view.readable(view.find(path))


def _connect(wrapped: Original, _instance: None, args: Any, kwargs: Any) -> Any:
    scope = current()
    given = args[0] if args else kwargs.get("database")
    is_native = type(wrapped.function) is types.BuiltinFunctionType
    if not (is_native and scope and scope.session.replaying and isinstance(given, str | bytes | os.PathLike)):
        return wrapped(*args, **kwargs)
    name = os.fsdecode(given)
    writes = bool(database_path(name))
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    if writes or (path not in ("", ":memory:") and "mode=memory" not in name):
        try:
            copy = perform(scope, _own_copy if writes else _to_read, writes, str, path)
        except OSError:  # SQLite fails in its own words, or else the guard refuses
            copy = path
        name = f"file:{quote(copy)}?{urlsplit(name).query}" if name.startswith("file:") else copy
    return wrapped(name, *args[1:], **{key: value for key, value in kwargs.items() if key != "database"})


def install(module: types.ModuleType, patch: Patcher) -> None:
    """Have `sqlite3.connect` open the replay's own copy, unless an instrumentor has taken its place."""
    for holder in (module, module.dbapi2):
        if type(holder.connect) is types.BuiltinFunctionType:
            patch.wrap(holder, "connect", _connect, outside_runs=False)
