"""Gives the arguments of a call their parameters' names."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

if sys.version_info >= (3, 14):  # not at first use, which may come when Python can no longer import
    from annotationlib import Format

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Binder:
    """Names a function's arguments, so that passing one by position or by keyword is the same call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # `inspect` is slow, and programs define tools anew for each run. A plain function needs none of it.
        code = function.__code__ if type(function) is FunctionType and not vars(function) else None
        self._plain = bool(
            code and not (code.co_flags & _STARRED or code.co_kwonlyargcount or code.co_posonlyargcount)
        )
        if code and self._plain:
            self._names = code.co_varnames[: code.co_argcount]
        else:
            parameters = self._signature.parameters.values() if self._signature else ()
            self._names = tuple(parameter.name for parameter in parameters)
            self._plain = bool(parameters) and all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._receiver = self._names[0] if self._names[:1] in (("self",), ("cls",)) else ""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the signature, which may hold what a function that is pickled by name does not need."""
        return {name: value for name, value in vars(self).items() if name != "_signature"}

    @functools.cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            if sys.version_info >= (3, 14):  # annotations may name what is not defined yet
                return inspect.signature(self._function, annotation_format=Format.FORWARDREF)
            return inspect.signature(self._function)
        except (TypeError, ValueError):  # some built-ins have none
            return None

    def receiver(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        """Return the call's `self` or `cls`, or None if the function takes none."""
        if not self._receiver:
            return None
        return args[0] if args else kwargs.get(self._receiver)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. `self` is left out: a method is the same tool, bound or not."""
        names = self._names
        if self._plain and len(args) <= len(names) and tuple(kwargs) == names[len(args) :]:
            arguments = dict(zip(names, args), **kwargs) if args else kwargs.copy()  # noqa: B905
        elif self._signature is None:
            return {"args": args, "kwargs": kwargs}
        else:
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError:  # the function is about to say so itself
                return {"args": args, "kwargs": kwargs}
            bound.apply_defaults()
            arguments = bound.arguments
        arguments.pop(self._receiver, None)
        return arguments
