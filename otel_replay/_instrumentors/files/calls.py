"""What takes the place of `open` and of the functions of `os` that deal with files."""

from __future__ import annotations

import os
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from otel_replay._boundary import Replacement, Scope, current, enter, leave
from otel_replay._data.system import native_os
from otel_replay._guard.files import WRITING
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
        return perform(scope, self._operation, self._writes, self.__wrapped__, *args, **kwargs)


class OpenDescriptor(BuiltIn):
    """`os.open`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        flags = args[1] if len(args) > 1 else kwargs.get("flags")
        if scope is None or not isinstance(flags, int) or not scope.session.replaying:
            return self.__wrapped__(*args, **kwargs)
        return perform(scope, open_descriptor, bool(flags & _CHANGING), self.__wrapped__, *args, **kwargs)


class Open(BuiltIn):
    """The built-in `open`, which is also `io.open`. It returns the built-in's own file objects."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None or not scope.session.replaying:
            return self.__wrapped__(*args, **kwargs)
        return _open_on_overlay(scope, self.__wrapped__, *args, **kwargs)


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
    return perform(scope, open_descriptor, bool(flags & _CHANGING), native_os.open, path, flags, 0o666)
