"""Notices when the user's code reads a response's header or cookie whose secret the tape does not have.

Such a replay is not exact. One in which only the client handles the placeholder, as its cookie jar does,
still is. The patches are for replays alone, and do nothing until one has served such a header.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, wraps
from types import FrameType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from otel_replay._boundary import Form, Patcher, Role, Session, callsite, current, untracked
from otel_replay._redaction import placeholders

T = TypeVar("T")

# The libraries' functions that only pass on what they read. Any other puts it to a use of its own.
_PASSING_ON = frozenset(
    {
        *("__getitem__", "__iter__", "__repr__", "__str__", "get", "items", "values", "pop", "setdefault"),
        *(
            "getheader",
            "getheaders",
            "get_dict",
            "iteritems",
            "itervalues",
            "output",
            "OutputString",
            "dict_from_cookiejar",
        ),
        *("_find", "_find_no_duplicates", "<listcomp>", "<dictcomp>", "<genexpr>"),
    }
)

_served: WeakKeyDictionary[Session, set[str]] = WeakKeyDictionary()  # the placeholders in each replay's heads


def note_head(session: Session, head: bytes) -> None:
    """Take note of the placeholders in a stored head, which the replay `session` gives to a client."""
    if found := placeholders(head):
        _served.setdefault(session, set()).update(found)


def noting(form: Form[T]) -> Form[T]:
    """Return the form of a response's head so that the current replay, if any, takes note of the head."""
    scope = current()
    if scope is None or not scope.session.replaying:
        return form

    def rebuild(head: bytes) -> T:
        note_head(scope.session, head)
        return form.rebuild(head)

    return Form(form.store, rebuild)


def watch(patch: Patcher, cls: type, *names: str) -> None:
    """From the first replay on, check what these methods or attributes of `cls` give to their callers."""

    def install(helper: Patcher) -> None:
        for name in names:
            helper.set(cls, name, _watched(cls, name))

    patch.for_replay(install)


@cache
def watched_subclass(cls: type, *names: str) -> type:
    """Return a subclass that does as `watch` would, for a native class, which can't be patched."""
    members = {name: _watched(cls, name) for name in names}
    return type(cls.__name__, (cls,), members | {"__module__": cls.__module__})


def _watched(cls: type, name: str) -> Any:
    """Return what takes the place of a method, a property, or an attribute that only instances have."""
    found = inspect.getattr_static(cls, name, None)
    if found is None:
        return _Attribute(name)
    if callable(found):
        return wraps(found)(_checking(found))
    return property(_checking(lambda owner: found.__get__(owner, type(owner))), getattr(found, "fset", None))


def _checking(read: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        result = read(*args, **kwargs)
        if not _served:
            return result
        return (_check(item) for item in result) if isinstance(result, Iterator) else _check(result)

    return checked


class _Attribute:
    """Stands in a class for an attribute that stays in each instance's dictionary."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self._name not in vars(instance):
            raise AttributeError(self._name)
        return _check(vars(instance)[self._name])

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = value


def _check(value: Any) -> Any:
    """Return `value`, having marked the replay if it holds a placeholder and goes to the user's code."""
    scope = current()
    if scope and (served := _served.get(scope.session)) and (reader := _reader(sys._getframe(1))):
        with untracked():
            read = [name for name in placeholders(repr(value).encode(errors="replace")) if name in served]
        if read:
            scope.session.mark_inexact(
                f"a response's header or cookie was read, which holds {', '.join(read)} in place of a secret "
                f"({callsite.describe(reader)})"
            )
    return value


def _reader(frame: FrameType | None) -> FrameType | None:
    """Return the user's frame that what is read in `frame` is passed on to, if there is one."""
    while frame is not None:
        if frame.f_globals is not globals():
            if callsite.origin(frame).role is Role.USER:
                return frame
            if frame.f_code.co_name not in _PASSING_ON:
                return None
        frame = frame.f_back
    return None
