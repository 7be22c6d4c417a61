"""Exceptions: rebuilt without their constructors, and never without their class and message."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from otel_replay._codec.kinds import Kind, add
from otel_replay._codec.tags import Missing
from otel_replay._data.signals import from_signal_handler

# What the builtin exceptions keep outside `args` and `__dict__`. AttributeError's `obj` is left out:
# it is whatever object lacked the attribute, often a whole client or module.
_NATIVE: dict[type, tuple[str, ...]] = {
    OSError: ("errno", "strerror", "filename", "filename2", "characters_written"),
    SyntaxError: ("msg", "filename", "lineno", "offset", "text", "end_lineno", "end_offset"),
    ImportError: ("msg", "name", "path"),
    AttributeError: ("name",),
    NameError: ("name",),
    StopIteration: ("value",),
    SystemExit: ("code",),
    **dict.fromkeys(
        (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError),
        ("encoding", "object", "start", "end", "reason"),
    ),
}
_COMMON = ("args", "__cause__", "__context__", "__suppress_context__")


def _descriptors(error: BaseException) -> dict[str, Any]:
    found = {name.strip("_"): vars(BaseException)[name] for name in _COMMON}
    for cls in type(error).__mro__:
        found.update((name, vars(cls)[name]) for name in _NATIVE.get(cls, ()))
    return found


def _message(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception as error:
        if from_signal_handler(error):
            raise
        return None


def _parts(error: BaseException) -> dict[str, Any]:
    """Return the exception's arguments, chain, built-in fields and message."""
    parts = {}
    for name, descriptor in _descriptors(error).items():
        with suppress(AttributeError):
            # An unset field reads as None, but setting it to None would change the message.
            if (part := descriptor.__get__(error)) is not None:
                parts[name] = part
    parts["args"] = list(parts["args"])
    if parts["suppress_context"] == ("cause" in parts):
        del parts["suppress_context"]
    parts["message"] = _message(error)
    return parts


def _make(cls: Any, group: Any) -> Any:
    if issubclass(cls, BaseExceptionGroup):
        message, members = group
        return BaseExceptionGroup.__new__(cls, message, [_raisable(member) for member in members[:]])
    builtin = cls
    while builtin.__module__ != "builtins":
        builtin = builtin.__base__
    return builtin.__new__(cls)


def _raisable(part: Any) -> Any:
    return Exception(part) if type(part) is Missing else part


def _fill(error: BaseException, parts: dict[str, Any]) -> None:
    for name, descriptor in _descriptors(error).items():
        if name == "args":
            descriptor.__set__(error, list.copy(parts[name]))
        elif name in parts:
            descriptor.__set__(error, _raisable(parts[name]) if name in ("cause", "context") else parts[name])


def keep_message(error: BaseException, message: Any) -> None:
    """Give an exception that lacks a part the message that it had when recorded."""
    if type(message) is not str or _message(error) == message:
        return
    if missing := [arg for arg in error.args if type(arg) is Missing]:
        # The stand-in prints as the part of the message that the real argument gave.
        before, _, after = (_message(error) or "").partition(repr(missing[0]))
        missing[0]._text = message.removeprefix(before).removesuffix(after)
        if _message(error) != message:
            missing[0]._text, error.args = message, (missing[0],)
    if _message(error) != message:
        # Its own __str__ needs the missing part. `except` clauses still match a subclass.
        cls = type(error)
        body = {"__str__": lambda _: message, "__slots__": (), "__module__": cls.__module__}
        with suppress(Exception):
            error.__class__ = type(cls.__name__, (cls,), {**body, "__qualname__": cls.__qualname__, COPY: 1})


# An attribute of such a subclass, so that it is never mistaken for the class whose name it bears.
COPY = "_otel_replay_copy"

ERROR = Kind(
    "error",
    BaseException,
    _make,
    lambda error: (
        [error.message, list(error.exceptions)] if issubclass(type(error), BaseExceptionGroup) else None
    ),
    _parts,
    _fill,
    base=True,
)
add(ERROR)
