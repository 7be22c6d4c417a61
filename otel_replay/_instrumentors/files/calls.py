"""What takes the place of `open` and of the functions of `os` that deal with files."""

from __future__ import annotations

import errno
import os
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from otel_replay._boundary import Original, Replacement, Scope, current, enter, fail_open, leave, untracked
from otel_replay._boundary.patching import excluded
from otel_replay._data.system import native_os
from otel_replay._guard.files import WRITING
from otel_replay._instrumentors.files import changing, open_files, reading
from otel_replay._instrumentors.files.answers import Question
from otel_replay._instrumentors.files.authors import Author, author
from otel_replay._instrumentors.files.entries import FOLLOWERS, follow_tool
from otel_replay._instrumentors.files.finalising import Lasting
from otel_replay._instrumentors.files.findings import look
from otel_replay._instrumentors.files.ledger import ledger_of
from otel_replay._instrumentors.files.looks import Asker
from otel_replay._instrumentors.files.opening import flags_of, follow_opening, watch
from otel_replay._instrumentors.files.view import Operation, overlay_of, perform
from otel_replay._instrumentors.files.writes import open_descriptor

_CHANGING = WRITING | os.O_CREAT

_STANDARD_INPUT = (0, "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

# Each is told of a file object that `open` makes for writing, or in a run for standard input.
on_opened: list[Callable[[Any], None]] = []


class BuiltIn(Replacement, Lasting):
    """A replacement that `inspect`, mocks and pyfakefs take for the built-in function itself.

    A run's own code reaches the disk through `ask`, which records the answer or takes it from the tape.
    """

    ask: Asker | None = None
    _always_writes: bool | None = None  # None if that depends on the arguments

    _too_late = staticmethod(
        partial(PermissionError, errno.EACCES, "A replayed process has ended, and can change no file")
    )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.BuiltinFunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        writes = self._writes(args, kwargs) if self._always_writes is None else self._always_writes
        if self.is_finalizing() and self.stands_aside():
            if writes and self.was_replayed():
                raise self._too_late()
            return self.__wrapped__(*args, **kwargs)
        scope = current()
        replaying = scope is not None and scope.session.replaying
        if scope is not None and not replaying and "files" in excluded:
            scope = None
        call = self._replayed(scope, writes) if scope and replaying else self.__wrapped__
        if scope is not None and self.ask and not (scope.root or scope.live or self.is_finalizing()):
            call = partial(self._followed, call, scope) if writes else call
            try:
                return fail_open(self.ask, call, scope, args, kwargs)
            except OSError as error:
                if error.errno:  # a program may show a model the traceback, and ours differs on replay
                    error.__traceback__ = None
                raise
        return fail_open(self._follow, call, scope, args, kwargs) if writes else call(*args, **kwargs)

    def _followed(self, call: Callable[..., Any], scope: Scope, /, *args: Any, **kwargs: Any) -> Any:
        return fail_open(self._follow, call, scope, args, kwargs)

    def _writes(self, args: Any, kwargs: Any) -> bool:
        """Tell whether a call may change a file. It uses no global name, and accepts wrong arguments."""
        raise NotImplementedError

    def _replayed(self, scope: Scope, writes: bool) -> Callable[..., Any]:
        """Return what does the original's work in a replay."""
        raise NotImplementedError

    def _follow(self, wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
        """Make a call that may change a file, and tell those who follow such changes."""
        raise NotImplementedError


class Function(BuiltIn):
    """A function of `os` that a replay does by `operation`. `writes` tells whether it changes anything."""

    def __init__(self, original: Callable[..., Any], module: str, operation: Operation, writes: bool) -> None:
        super().__init__(original, module)
        self._operation, self._always_writes = operation, writes

    def _replayed(self, scope: Scope, writes: bool) -> Callable[..., Any]:
        return partial(_on_overlay, scope, self._operation, writes, self.__wrapped__)

    def _follow(self, wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
        if scope is not None and (follower := FOLLOWERS.get(self.__name__)):
            ledger = ledger_of(scope)
            if scope.root:
                return follow_tool(ledger, scope.root, self.__name__, wrapped, args, kwargs)
            return follower(ledger, wrapped, args, kwargs)
        return wrapped(*args, **kwargs)


class ChangeFolder(Function):
    """`os.chdir`, before which a run's ledger has to take the folder that names are relative to."""

    def __init__(self, original: Callable[..., Any], module: str, operation: Operation, writes: bool) -> None:
        super().__init__(original, module, operation, writes)
        self._always_writes = None

    def _writes(self, args: Any, kwargs: Any) -> bool:
        return not self.is_finalizing()  # so that it is followed

    def _replayed(self, scope: Scope, writes: bool) -> Callable[..., Any]:
        return super()._replayed(scope, False)

    def _follow(self, wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
        if scope is not None:
            ledger_of(scope)
        return wrapped(*args, **kwargs)


class OpenDescriptor(BuiltIn):
    """`os.open`."""

    _changing = _CHANGING
    _is_number = staticmethod(partial(type.__instancecheck__, int))

    def _writes(self, args: Any, kwargs: Any) -> bool:
        flags = args[1] if args[1:] else kwargs.get("flags")
        return self._is_number(flags) and flags & self._changing != 0

    def ask(self, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
        given = dict(zip(("path", "flags"), args, strict=False)) | kwargs
        path, flags, folder = given.get("path"), given.get("flags"), given.get("dir_fd")
        call = partial(wrapped, *args, **kwargs)
        if not isinstance(flags, int) or isinstance(path, int):
            return call()
        if flags & _CHANGING:
            return changing.open_file(wrapped, scope, path, flags, folder, call)
        seen = look(scope, Question.READ, path, folder)
        return (
            reading.read(wrapped, seen, path, call, lambda real: native_os.open(real, flags))
            if seen
            else call()
        )

    def _replayed(self, scope: Scope, writes: bool) -> Callable[..., Any]:
        return partial(_on_overlay, scope, open_descriptor, writes, self.__wrapped__)

    def _follow(self, wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
        given = dict(zip(("path", "flags"), args, strict=False)) | kwargs
        call = partial(wrapped, *args, **kwargs)
        if scope is None:
            return call()
        return follow_opening(scope, given.get("path"), given["flags"], given.get("dir_fd"), call)


class Open(BuiltIn):
    """The built-in `open`, which is also `io.open`. It returns the built-in's own file objects."""

    _is_text = staticmethod(partial(type.__instancecheck__, str))

    def _writes(self, args: Any, kwargs: Any) -> bool:
        mode = args[1] if args[1:] else kwargs.get("mode", "")
        return self._is_text(mode) and mode.strip("rbt") != ""

    def ask(self, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
        path = args[0] if args else kwargs.get("file")
        call = partial(wrapped, *args, **kwargs)
        writes = self._writes(args, kwargs)
        if not writes and type(path) in (int, str) and path in _STANDARD_INPUT:
            file = call()
            for listener in on_opened:
                listener(file)
            return file
        # An opener calls `os.open`, which asks.
        if isinstance(path, int) or (args[7] if len(args) > 7 else kwargs.get("opener")) is not None:
            return call()
        if writes:
            flags = flags_of(args[1] if len(args) > 1 else kwargs["mode"])
            return changing.open_file(wrapped, scope, path, flags, None, call)

        def reopen(real: str) -> Any:
            with untracked():
                opener = {"opener": lambda _, flags: native_os.open(real, flags)}
                return self.__wrapped__(*args[:7], **kwargs | opener)

        seen = look(scope, Question.READ, path)
        return reading.read(wrapped, seen, path, call, reopen) if seen else call()

    def _replayed(self, scope: Scope, writes: bool) -> Callable[..., Any]:
        return partial(_open_on_overlay, scope, self.__wrapped__)

    def _follow(self, wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
        path = args[0] if args else kwargs.get("file")
        opener = args[7] if len(args) > 7 else kwargs.get("opener")
        if scope is None or opener is not None:  # an opener calls `os.open`, which is followed
            file = wrapped(*args, **kwargs)
        else:
            flags = flags_of(args[1] if len(args) > 1 else kwargs["mode"])
            file = follow_opening(scope, path, flags, None, partial(wrapped, *args, **kwargs))
        open_files.known.add(file)
        for listener in on_opened:
            listener(file)
        if scope is not None:
            ledger = ledger_of(scope)
            watch(ledger, file)
            if (
                ledger.overlay
                and not scope.live
                and author() is Author.LOGGER
                and (at := ledger.absolute(path))
            ):
                open_files.opened_log(file, ledger.overlay, at)
        return file


def _on_overlay(scope: Scope, /, *args: Any, **kwargs: Any) -> Any:
    """Do as `perform` does, once the run's ledger has hidden the files that the recorded run made."""
    ledger_of(scope)
    return perform(scope, *args, **kwargs)


def _open_on_overlay(scope: Scope, native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Open a file through an opener, which gives it the program's path as its name."""
    if overlay_of(scope) is None:
        return native(*args, **kwargs)
    opener = (args[7] if len(args) > 7 else kwargs.pop("opener", None)) or partial(_open_descriptor, scope)

    def in_scope(path: Any, flags: int) -> Any:
        token = enter(scope)
        try:
            return opener(path, flags)
        finally:
            leave(token)

    # `open` announces the program's path to the guard whatever its opener does, so only that is guarded.
    token = enter(None)
    try:
        return native(*args[:7], *args[8:], **kwargs, opener=in_scope)
    finally:
        leave(token)


def _open_descriptor(scope: Scope, path: Any, flags: int) -> Any:
    return _on_overlay(scope, open_descriptor, bool(flags & _CHANGING), native_os.open, path, flags, 0o666)
