"""What takes the place of `open` and of the functions of `os` that deal with files."""

from __future__ import annotations

import os
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from otel_replay._boundary import Original, Replacement, Scope, current, enter, fail_open, leave
from otel_replay._data.system import native_os
from otel_replay._guard.files import WRITING
from otel_replay._instrumentors.files import open_files
from otel_replay._instrumentors.files.authors import Author, author
from otel_replay._instrumentors.files.entries import FOLLOWERS
from otel_replay._instrumentors.files.ledger import ledger_of
from otel_replay._instrumentors.files.opening import flags_of, follow_opening, watch
from otel_replay._instrumentors.files.view import Operation, overlay_of, perform
from otel_replay._instrumentors.files.writes import open_descriptor

_CHANGING = WRITING | os.O_CREAT


class BuiltIn(Replacement):
    """A replacement that `inspect`, mocks and pyfakefs take for the built-in function itself."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.BuiltinFunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


class Redirected(BuiltIn):
    """A function of `os` that a replay does by `operation`. `writes` tells whether it changes anything."""

    def __init__(self, original: Callable[..., Any], module: str, operation: Operation, writes: bool) -> None:
        super().__init__(original, module)
        self._operation, self._writes = operation, writes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None or not scope.session.replaying:
            return self.__wrapped__(*args, **kwargs)
        return _replayed(scope, self._operation, self._writes, self.__wrapped__, *args, **kwargs)


class Followed(Redirected):
    """A function of `os` whose changes are also compared, when the run's own code makes them."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None:
            return self.__wrapped__(*args, **kwargs)
        call = self.__wrapped__
        if scope.session.replaying:
            call = partial(_replayed, scope, self._operation, self._writes, call)
        return fail_open(self._follow, call, scope, args, kwargs)

    def _follow(self, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
        ledger = ledger_of(scope)
        if not scope.root:
            return FOLLOWERS[self.__name__](ledger, wrapped, args, kwargs)
        for path in args[:2] if ledger.files else ():
            ledger.share(ledger.absolute(path))
        return wrapped(*args, **kwargs)


class OpenDescriptor(BuiltIn):
    """`os.open`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        flags = args[1] if len(args) > 1 else kwargs.get("flags")
        if scope is None or not isinstance(flags, int) or not (flags & _CHANGING or scope.session.replaying):
            return self.__wrapped__(*args, **kwargs)
        call = self.__wrapped__
        if scope.session.replaying:
            call = partial(_replayed, scope, open_descriptor, bool(flags & _CHANGING), call)
        if not flags & _CHANGING:
            return call(*args, **kwargs)
        return fail_open(_open_descriptor_followed, call, scope, args, kwargs)


class Open(BuiltIn):
    """The built-in `open`, which is also `io.open`. It returns the built-in's own file objects."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        replaying = scope is not None and scope.session.replaying
        if not isinstance(mode, str) or not (replaying or mode.strip("rbt")):
            return self.__wrapped__(*args, **kwargs)
        call = partial(_open_on_overlay, scope, self.__wrapped__) if scope and replaying else self.__wrapped__
        return (
            fail_open(_open_followed, call, scope, args, kwargs)
            if mode.strip("rbt")
            else call(*args, **kwargs)
        )


def _replayed(scope: Scope, /, *args: Any, **kwargs: Any) -> Any:
    """Do as `perform` does, once the run's ledger has hidden the files that the recorded run made."""
    ledger_of(scope)
    return perform(scope, *args, **kwargs)


def _open_descriptor_followed(wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("path", "flags"), args, strict=False)) | kwargs
    call = partial(wrapped, *args, **kwargs)
    return follow_opening(scope, given.get("path"), given["flags"], given.get("dir_fd"), call)


def _open_followed(wrapped: Original, scope: Scope | None, args: Any, kwargs: Any) -> Any:
    """Open a file for writing, and tell those who follow such files."""
    path = args[0] if args else kwargs.get("file")
    opener = args[7] if len(args) > 7 else kwargs.get("opener")
    if scope is None or opener is not None:  # an opener calls `os.open`, which is followed
        file = wrapped(*args, **kwargs)
    else:
        flags = flags_of(args[1] if len(args) > 1 else kwargs["mode"])
        file = follow_opening(scope, path, flags, None, partial(wrapped, *args, **kwargs))
    open_files.known.add(file)
    if scope is not None:
        watch(scope, file)
        ledger = ledger_of(scope)
        if ledger.overlay is not None and author() is Author.LOGGER and not scope.live:
            open_files.opened_log(file, ledger.overlay, ledger.absolute(path))
    return file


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
    return _replayed(scope, open_descriptor, bool(flags & _CHANGING), native_os.open, path, flags, 0o666)
