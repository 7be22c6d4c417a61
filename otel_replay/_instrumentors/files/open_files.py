"""Files that are open for writing as a replay begins or ends, such as those of log handlers.

Such a file belongs to two worlds: what a replay writes to it goes to that replay's copy, and what other
code writes is real. The `FileIO` beneath it gets attributes that choose between the two at each call.
"""

from __future__ import annotations

import _io
import gc
import io
import itertools
import os
import stat
import threading
import weakref
from _io import FileIO
from contextlib import suppress
from functools import partial
from typing import Any

from otel_replay._boundary import guarding, untracked
from otel_replay._data.modes import Effect
from otel_replay._data.system import native_os
from otel_replay._guard import files as guarded
from otel_replay._guard import paths, scratch
from otel_replay._guard.overlay.changes import Overlay
from otel_replay._guard.overlay.tree import descriptor_path
from otel_replay._instrumentors.files.finalising import Lasting
from otel_replay._instrumentors.files.opening import raw_of

_CHANGES = ("write", "truncate")
_METHODS = (*_CHANGES, "seek", "tell", "read", "readall", "readinto")
# By id, since a metaclass may not hash or compare.
_CLASSES = set(map(id, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, FileIO)))
_BINARY = getattr(os, "O_BINARY", 0)

known: weakref.WeakSet[Any] = weakref.WeakSet()  # file objects that were opened for real
texts: weakref.WeakSet[Any] = weakref.WeakSet()  # text files that pass their bytes on to a compressor
_logs: weakref.WeakKeyDictionary[Any, tuple[Overlay, str]] = weakref.WeakKeyDictionary()
_switches: weakref.WeakKeyDictionary[Any, _Switch] = weakref.WeakKeyDictionary()  # by file object
_lock = threading.RLock()
_flushing = threading.local()  # its `overlay` is that of a replay which is ending in this thread


class _Switch(Lasting):
    """Sends each call of a `FileIO` to the real file at `path`, or to the calling replay's copy of it."""

    def __init__(self, raw: Any, path: str, is_real: bool = True) -> None:
        self._raw, self._path = raw, path
        self._is_real = is_real  # if not, it was opened in a replay that has ended
        self.twins: dict[Overlay, FileIO] = {}
        self._before = dict(vars(raw))
        self._calls = {name: partial(self._call, name, getattr(raw, name)) for name in _METHODS}
        vars(raw).update(self._calls)

    @property
    def is_closed(self) -> bool:
        return bool(self._raw.closed)

    def take_off(self) -> None:
        """Give the `FileIO` back its own methods."""
        while self.twins:
            native_os.close(self.twins.popitem()[1].fileno())
        for name, call in self._calls.items():
            if vars(self._raw).get(name) is call:
                del vars(self._raw)[name]
                if name in self._before:
                    vars(self._raw)[name] = self._before[name]

    def _call(self, name: str, method: Any, *args: Any) -> Any:
        if self.stands_aside() and self.was_replayed() and name == "write":
            return args[0].__len__()  # what is left in its buffer goes nowhere
        if self.stands_aside() or self.is_closed:
            return method(*args)
        overlay = self.overlay(name in _CHANGES)
        if overlay is not None and name in _CHANGES and overlay not in self.twins:
            with overlay.lock, untracked():
                self.twins[overlay] = self._twin(overlay)
        if overlay is not None and overlay in self.twins:
            return getattr(self.twins[overlay], name)(*args)
        if overlay is None and not self._is_real and (name in _CHANGES or os.path.exists(self._path)):
            real = native_os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | _BINARY, 0o666)
            native_os.dup2(real, self._raw.fileno(), inheritable=False)
            native_os.close(real)
            self._is_real = True
        return method(*args)

    def overlay(self, changes: bool) -> Overlay | None:
        """Return the overlay that the caller's writes go to, or None if they are real."""
        overlay: Overlay | None = getattr(_flushing, "overlay", None)
        if overlay is not None or (guard := guarding()) is None or paths.on_a_tools_account():
            return overlay
        if Effect.FILES not in guard.allow:
            overlay = guard.paths.overlay
        elif changes:
            guarded.check(guard, "write to", self._path)
        return overlay

    def _twin(self, overlay: Overlay) -> FileIO:
        """Open the replay's copy as the real file is open."""
        raw, place = self._raw, overlay.find(self._path)
        appends = "a" in raw.mode or not self._is_real
        flags = (os.O_RDWR if raw.readable() else os.O_WRONLY) | (os.O_APPEND if appends else 0) | _BINARY
        if place.mode:
            descriptor = native_os.open(overlay.writable(place, flags), flags)
        else:
            descriptor = overlay.create(place, lambda real: native_os.open(real, flags | os.O_CREAT, 0o666))
        twin = FileIO(descriptor, "r+" if raw.readable() else "w", closefd=False)
        twin.seek(FileIO.tell(raw))
        return twin


def find_older() -> list[Any]:
    """Add the file objects that were opened before `open` was watched, and return those of every class."""
    objects = gc.get_objects()
    # No Python code runs for each object, nor `id`, which would call the audit hooks.
    files = list(itertools.compress(objects, map(_io._IOBase.__subclasscheck__, map(type, objects))))
    found = [file for file in files if id(type(file)) in _CLASSES and real_path(file)]
    beneath = {id(getattr(file, name, None)) for file in found for name in ("buffer", "raw")}
    known.update(file for file in found if id(file) not in beneath)
    return files


def opened_log(file: Any, overlay: Overlay, path: str) -> None:
    """Note a log that a replay has opened. A handler that outlives the replay goes on in the real file."""
    with _lock:
        _logs[file] = overlay, path


def diverted(file: Any) -> bool:
    """Tell whether `file` is real, and what the caller writes to it would go to a replay's copy."""
    switch = _switches.get(file) if id(type(file)) in _CLASSES else None
    return switch is not None and switch.overlay(False) is not None


def real_path(file: Any) -> str:
    """Return the path of the real, ordinary file that `file` writes to, or "" if it does no such thing."""
    with suppress(OSError, TypeError, ValueError, AttributeError):
        raw = raw_of(file)
        if type(raw) is FileIO and raw.writable():
            status = native_os.fstat(raw.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_nlink and not _is_standard_stream(status):
                path = os.path.abspath(raw.name) if os.name == "nt" else descriptor_path(raw.fileno())
                return "" if scratch.holds(os.fsdecode(path)) else os.fsdecode(path)
    return ""


def _is_standard_stream(status: os.stat_result) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, native_os.fstat(descriptor)):
                return True
    return False


def _flush(file: Any) -> None:
    with suppress(OSError, ValueError, RuntimeError):  # it is closed, or is being written to
        file.flush()


def begin() -> None:
    """Put a switch on each open file as a replay begins, and write out what came before the replay."""
    with _lock:
        with suppress(KeyError):
            while file := known.pop():
                if path := real_path(file):
                    _switches[file] = _Switch(raw_of(file), path)
        for file in list(texts):
            _flush(file)
        for file in list(_switches):
            if _switches[file].is_closed:
                _switches.pop(file).take_off()
            else:
                _flush(file)


def end(overlay: Overlay, discarded: bool) -> None:
    """Send to the overlay what an ending replay has left in buffers. If that is `discarded`, let go of it."""
    with _lock:
        logs = {file: path for file, (holder, path) in list(_logs.items()) if holder is overlay}
        _flushing.overlay = overlay
        try:
            for file in [*texts, *_switches, *logs]:
                _flush(file)
        finally:
            _flushing.overlay = None
        if discarded:
            _let_go(overlay, logs)


def _let_go(overlay: Overlay, logs: dict[Any, str]) -> None:
    for file, switch in list(_switches.items()):
        if (twin := switch.twins.pop(overlay, None)) is not None:
            native_os.close(twin.fileno())
            with suppress(OSError, ValueError):
                file.tell()  # a buffer remembers its position, which was the copy's
    for file, path in logs.items():
        del _logs[file]
        with suppress(ValueError):  # it has been detached
            if not file.closed:
                _switches[file] = _Switch(raw_of(file), path, is_real=False)


def take_off() -> None:
    """Take every switch off."""
    while _switches:
        _switches.popitem()[1].take_off()
