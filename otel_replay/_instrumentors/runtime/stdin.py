"""Direct reads of standard input. A replay answers them from the tape, and leaves the real input alone.

The stream and the layers beneath it stay the same objects, with their own buffering. The outermost call
is recorded, so the tape has what the program got, and not what a buffer read ahead.
"""

from __future__ import annotations

import ctypes
import functools
import io
import operator
import sys
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import (
    Original,
    Patcher,
    Replacement,
    Role,
    Scope,
    Session,
    callsite,
    current,
    fail_open,
    failsafe,
    outcomes,
    read,
    replaying,
    untracked,
)
from otel_replay._boundary.rebinding import builtin
from otel_replay._boundary.strands import Strand
from otel_replay._boundary.values import optional
from otel_replay._data.system import native_os
from otel_replay._instrumentors.concurrency import pauses
from otel_replay._instrumentors.concurrency.points import SyncPoint
from otel_replay._instrumentors.concurrency.thread_waits import EXPIRED, until_stalled
from otel_replay._instrumentors.files.calls import on_opened
from otel_replay._instrumentors.runtime.stdin_reads import WHAT, Read, Reads
from otel_replay.tape import RunKind

_DESCRIPTOR = 0
_NAMES = (_DESCRIPTOR, "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_LAYERS = (io.TextIOWrapper, io.BufferedReader, io.FileIO)
_METHODS = ("read", "read1", "readall", "readinto", "readinto1", "readline", "isatty")


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow the process's own stream, others that are opened on its descriptor, and that itself."""
    for layer in _follow(sys.__stdin__):
        patch.on_undo(functools.partial(_set_class, layer, type(layer).__mro__[1]))
    patch.rebind(_Read(builtin(native_os, "read"), "os"))
    patch.listen(on_opened, _follow_reopened)
    patch.listen(outcomes.before_outputs, _flush)
    patch.listen(pauses.other_selects, _select)
    patch.for_replay(lambda helper: helper.later("_pytest.capture", _bypass_pytest))


def _bypass_pytest(capture: Any, patch: Patcher) -> None:
    """Have a replay read from the tape where pytest has put a stream that refuses every read."""

    def serves() -> bool:
        return replaying() and (scope := _reading_scope()) is not None and _is_on_tape(scope)

    def forward(name: str, wrapped: Original, _stream: Any, args: Any, kwargs: Any) -> Any:
        return (getattr(sys.__stdin__, name) if serves() else wrapped)(*args, **kwargs)

    refusing = getattr(capture, "DontReadFromInput", None)
    if refusing and (real := sys.__stdin__):
        for name in filter(vars(refusing).__contains__, ("read", "readline", "readlines", "__next__")):
            patch.wrap(refusing, name, functools.partial(forward, name), outside_runs=False)
        patch.set(refusing, "buffer", property(lambda stream: real.buffer if serves() else stream))


def _is_on_tape(scope: Scope) -> bool:
    return scope.session.state(Reads).is_on_tape(scope)


def _follow(file: Any) -> list[Any]:
    """Have each layer of a file tell the run of its reads, and return the layers."""
    layers = []
    while type(file) in _LAYERS:
        _set_class(file, _followed(file.__class__))
        layers.append(file)
        file = getattr(file, "buffer", None) or getattr(file, "raw", None)
    return layers


def _follow_reopened(file: Any) -> None:
    if getattr(file, "name", None) in _NAMES and file.readable():
        _follow(file)


def _set_class(file: Any, cls: type) -> None:
    """Do what `file.__class__ = cls` would if built-in classes allowed it. Both have the same layout.

    Nothing less will do: iteration calls `readline` by name only on an instance of a subclass, and a
    proxy would miss all who hold the stream already.
    """
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(cls)
    last_of_header = id(file) + object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_void_p.from_address(last_of_header).value = id(cls)


@functools.cache
def _followed(base: type) -> type:
    """Return a subclass of a layer's class that looks like it, and whose reads are recorded."""
    methods = {name: _method(getattr(base, name)) for name in _METHODS if hasattr(base, name)}
    return type(base.__name__, (base,), {"__slots__": (), "__module__": base.__module__, **methods})


def _method(real: Any) -> Callable[..., Any]:
    wrapper = _isatty if real.__name__ == "isatty" else _read
    is_finalizing = sys.is_finalizing  # by then Python may have emptied this module

    @functools.wraps(real)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_finalizing() or current() is None or kwargs or len(args) > 1:
            return real(self, *args, **kwargs)
        return fail_open(wrapper, real.__get__(self, type(self)), self, args, {})

    return method


class _Read(Replacement):
    """`os.read`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not args or args[0] != _DESCRIPTOR or kwargs or current() is None:
            return self.__wrapped__(*args, **kwargs)
        return fail_open(_os_read, self.__wrapped__, None, args, {})


def _reading_scope() -> Scope | None:
    """Return the current scope, unless this read is no part of its run."""
    scope = current()
    if scope is None or not scope.session.has_inputs("stdin"):
        return None
    if callsite.caller(sys._getframe(1))[0] in (Role.LOOKUP, Role.TELEMETRY):
        return None
    if isinstance(scope, Strand) and scope.head:  # a start-up's background task has no lasting name
        return None
    # A script that is run again may read before it comes to `instrument()`, which no tape can hold.
    tape = scope.session.tape
    if tape and (isinstance(scope, Strand) or tape.kind is RunKind.PROCESS):
        return scope if _is_on_tape(scope) else None
    return scope


def _read(wrapped: Original, file: Any, args: Any, _kwargs: Any) -> Any:
    """Stand in for a method that reads."""
    name, scope = wrapped.__name__, _reading_scope()
    into = name.startswith("readinto")
    try:
        target = memoryview(args[0]).cast("B") if into else None
        size = -1 if into or not args or args[0] is None else max(operator.index(args[0]), -1)
        is_sound = not (file.closed or (target is not None and target.readonly))
    except (TypeError, ValueError, IndexError):  # the method refuses that in its own words
        is_sound = False
    if scope is None or not is_sound:
        with untracked():
            return wrapped(*args)
    is_raw = isinstance(file, io.FileIO) and name != "readline" and (into or size >= 0)
    asked = Read(isinstance(file, io.TextIOWrapper), size, name == "readline", is_raw or name.endswith("1"))
    if target is None:
        return _make(scope, asked, lambda: wrapped(*args))

    def fetch() -> bytes | None:
        count = wrapped(*args)
        return None if count is None else bytes(target[:count])

    with target:
        got = _make(scope, asked._replace(size=len(target)), fetch)
        if got:
            target[: len(got)] = got
    return None if got is None else len(got)


def _os_read(wrapped: Original, _instance: None, args: Any, _kwargs: Any) -> Any:
    scope = _reading_scope()
    if scope is None or len(args) != 2 or type(args[1]) is not int or args[1] < 0:
        return wrapped(*args)
    return _make(scope, Read(False, args[1], once=True), lambda: wrapped(*args))


def _make(scope: Scope, asked: Read, fetch: Callable[[], Any]) -> Any:
    """Return the outcome of a read. In a thread or task, its end has a place in the run's order."""
    session = scope.session
    point = SyncPoint(scope, scope.name("stdin")) if scope.task != scope.root else None
    if point and point.taped and not point.came():
        _wait_in_vain(scope)
        return "" if asked.text else b""
    try:
        return session.state(Reads).make(scope, asked, fetch)
    finally:
        if point:
            with failsafe(WHAT):
                point.reach()


def _wait_in_vain(scope: Scope) -> None:
    """Wait as a thread did that got no input before its run ended. One that could hold up the exit stops."""

    def wait(seconds: float | None) -> object:
        time.sleep(seconds or 0)
        return EXPIRED

    scope.session.rest(scope)
    with untracked():
        if threading.current_thread().daemon:
            threading.Event().wait()
        until_stalled(scope.session, wait)


def _isatty(wrapped: Original, _file: Any, args: Any, _kwargs: Any) -> Any:
    with untracked():
        actual = wrapped(*args)
    if _reading_scope() is None:
        return actual
    return bool(read(optional("stdin", "isatty"), actual, lambda chance, last: actual))


def _select(select: Callable[..., Any], args: tuple[Any, ...]) -> Callable[[], Any] | None:
    """Return what takes the place of `select(*args)` if that watches standard input, or else None."""
    if len(args) not in (3, 4) or type(args[0]) not in (list, tuple):
        return None
    ours = [each for each in args[0] if each == _DESCRIPTOR or _is_followed(each)]
    if not ours or (scope := _reading_scope()) is None:
        return None
    others = [each for each in args[0] if each not in ours]

    def record() -> Any:
        ready = select(*args)
        with failsafe(WHAT):
            read("stdin", any(each in ours for each in ready[0]), lambda chance, last: True)
        return ready

    def replay() -> Any:
        came = read("stdin", True, lambda chance, last: True)
        waits = not came and (others or args[1] or args[2])
        readable, *rest = select(others, *args[1:]) if waits else select(others, *args[1:3], 0)
        return [each for each in args[0] if each in readable or (came and each in ours)], *rest

    return replay if scope.session.replaying and not scope.live else record


def _is_followed(file: object) -> bool:
    return any(type(file) is _followed(layer) for layer in _LAYERS)


def _flush(session: Session) -> None:
    if reads := session.states.get(Reads):
        reads.flush()
