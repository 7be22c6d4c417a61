"""Checks, as an instrumentor is installed, that a library still has the private names that it uses."""

from __future__ import annotations

import inspect
from types import CodeType
from typing import Any


class Moved(Exception):
    """A name that we rely on is not in this release of a library."""


def require(owner: Any, *names: str) -> None:
    """Raise `Moved` unless `owner`, a module, class or object, has each name. Dots are allowed.

    A class also has the fields that it annotates, and those that its methods use.
    """
    for name in names:
        holder = owner
        for part in name.split("."):
            if hasattr(holder, part):
                holder = getattr(holder, part)
            elif isinstance(holder, type) and any(part in _fields(base) for base in holder.__mro__):
                break
            else:
                raise Moved(f"{_name(owner)} has no {name}")


def require_parameters(function: Any, *names: str) -> None:
    """Raise `Moved` unless the parameters of `function`, after any `self`, start with these."""
    found = [name for name in inspect.signature(function).parameters if name != "self"]
    if found[: len(names)] != list(names):
        raise Moved(f"{_name(function)} no longer takes ({', '.join(names)})")


def _fields(cls: type) -> set[str]:
    members = vars(cls)
    # From Python 3.14 a class's annotations are made by a function, which names them as constants.
    fields = set(members.get("__annotations__", ()))
    for name, member in members.items():
        code = getattr(inspect.unwrap(member), "__code__", None) if inspect.isfunction(member) else None
        if isinstance(code, CodeType):
            fields.update(code.co_consts if name.startswith("__annotate") else code.co_names)
    return fields


def _name(owner: Any) -> str:
    return str(getattr(owner, "__qualname__", None) or getattr(owner, "__name__", type(owner).__qualname__))
