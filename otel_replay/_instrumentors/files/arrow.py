"""The files that pyarrow and polars open from native code, where that can be led to a replay's overlay."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, Scope, current, fail_open, untracked
from otel_replay._data.system import native_os
from otel_replay._guard import scratch
from otel_replay._instrumentors.files import changing, own, reading
from otel_replay._instrumentors.files.answers import Question
from otel_replay._instrumentors.files.findings import look
from otel_replay._instrumentors.files.ledger import ledger_of
from otel_replay._instrumentors.files.opening import flags_of, follow_opening
from otel_replay._instrumentors.files.view import Unchanged, View, perform
from otel_replay._instrumentors.files.writes import open_descriptor

# By module, the calls that read the file which their first argument names.
READERS = {
    "pyarrow.csv": "read_csv open_csv",
    "pyarrow.json": "read_json open_json",
    "pyarrow.feather": "read_feather read_table",
    "pyarrow.parquet": "read_table read_metadata read_schema ParquetFile.__init__",
    "polars": "read_csv read_ipc read_json read_ndjson read_parquet "
    "scan_csv scan_ipc scan_ndjson scan_parquet",
}
_PATHS = (str, os.PathLike)


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow `pyarrow.OSFile`, with which pandas writes Parquet files.

    A native class has no constructor to patch. So its name goes to a class that makes instances of the
    real one, and that `isinstance` and `issubclass` take for it.
    """
    real = module.OSFile

    class StandIn(type):
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            make = real if cls is stand_in else super().__call__
            scope = current() if patch.on else None
            return fail_open(_open, make, scope, args, kwargs) if scope else make(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return type.__instancecheck__(real if cls is stand_in else cls, instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return type.__subclasscheck__(real if cls is stand_in else cls, subclass)

    stand_in = StandIn("OSFile", (real,), {"__module__": module.__name__, "__doc__": real.__doc__})
    patch.set(module, "OSFile", stand_in)


def _open(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("path", "mode"), args, strict=False)) | kwargs
    path, mode = given.get("path"), given.get("mode", "r")
    if not isinstance(path, (*_PATHS, bytes)) or mode not in ("r", "rb", "w", "wb", "a", "ab"):
        return wrapped(*args, **kwargs)
    flags = flags_of(mode)

    def call() -> Any:
        if flags and not scope.session.replaying:
            return wrapped(*args, **kwargs)
        real = _to_write(scope, path, flags) if flags else _to_read(scope, path)
        return wrapped(real, *args[1:], **{name: kwargs[name] for name in kwargs.keys() - {"path"}})

    if not flags:
        return call()
    followed = partial(follow_opening, scope, path, flags, None, call)
    return (
        followed()
        if scope.root or scope.live
        else changing.open_file(wrapped, scope, path, flags, None, followed)
    )


def _to_write(scope: Scope, path: Any, flags: int) -> Any:
    """Return the real path to which a replay's writes to `path` go."""
    ledger = ledger_of(scope)
    absolute = ledger.absolute(path)
    if (mode := ledger.mode(absolute, follow=True)) and not stat.S_ISREG(mode):
        return path  # it keeps nothing, as a pipe does, or the call fails
    flags |= os.O_WRONLY | os.O_CREAT
    os.close(perform(scope, open_descriptor, True, native_os.open, path, flags, 0o666))
    return ledger.real(absolute)


def _to_read(scope: Scope, path: Any) -> Any:
    """Return a real path that holds what a replay sees at `path`, or else `path` itself."""
    ledger_of(scope)
    if (copy := _recorded(scope, path)) or not scope.session.replaying:
        return copy or path
    try:
        return perform(scope, _named_copy, False, lambda same: same, path)
    except OSError:  # it may be a URL or a pattern
        return path


def _recorded(scope: Scope, path: Any) -> str:
    """Record a file that native code is about to read. On replay, return a real path with that content."""
    seen = None if scope.root or scope.live else look(scope, Question.READ, path)
    if seen is None:
        return ""
    if (answer := seen.recorded()) and answer.held and not own.is_edited(seen):
        reading.keep_answer(seen, answer)
        real = reading.source(seen, answer)
        return real and _named(real, path)
    if stat.S_ISREG(seen.findings.ledger.mode(seen.path, follow=True)):
        if answer is None:
            own.note_lacking(seen)
        with (
            untracked(),
            suppress(OSError),
            open(seen.findings.ledger.real(seen.path, read=True), "rb") as file,
        ):
            reading.keep(seen, file.fileno(), native_os.fstat(file.fileno()))
    return ""


def _named_copy(view: View, path: Any) -> str:
    place = view.find(path)
    if not stat.S_ISREG(place.mode):
        raise Unchanged
    return _named(view.readable(place), path)


def _named(copy: str, path: Any) -> str:
    """Return a path to the replay's copy of a file that keeps its name, which tells its compression."""
    with untracked():
        folder = tempfile.mkdtemp(dir=scratch.subfolder("read"))
        os.symlink(copy, link := os.path.join(folder, os.path.basename(os.fsdecode(path))))
    return link


def install_readers(module: ModuleType, patch: Patcher) -> None:
    """Have one of the modules in `READERS` read what the tape has, or what a replay has written."""
    for name in READERS[module.__name__].split():
        if hasattr(module, name.partition(".")[0]):
            patch.wrap(module, name, _read, outside_runs=False)


def _read(wrapped: Original, _instance: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    is_local = args and isinstance(args[0], _PATHS) and kwargs.get("filesystem") is None
    if scope and is_local:
        args = _to_read(scope, args[0]), *args[1:]
    return wrapped(*args, **kwargs)
