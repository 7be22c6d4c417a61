"""What a kind of value is, and the table of those that the codec knows."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from otel_replay.errors import Unstorable


@dataclass(frozen=True, slots=True)
class Kind:
    """How one type is taken apart and put together.

    `make(cls, value(x))` gives an instance and `fill(instance, items(x))` its contents. The two steps
    let a container hold itself. Only these functions, never any that a tape names, build values.
    """

    name: str
    # The type, or "module:Name" where importing it would cost time or the library is optional.
    home: type | str
    make: Callable[[Any, Any], Any]
    value: Callable[[Any], Any] | None = None
    items: Callable[[Any], Any] | None = None
    fill: Callable[[Any, Any], Any] | None = None
    # The value is one piece of text, stored as "~!name text".
    text: bool = False
    # `make` works for subclasses too, without running any code of theirs.
    base: bool = False

    def loaded(self) -> type | None:
        if not isinstance(self.home, str):
            return self.home
        module, _, name = self.home.partition(":")
        return imported_class(module, name)

    def cls(self) -> type:
        """Return the type, importing only from the standard library. Raise `Unstorable` if it is absent."""
        if found := self.loaded():
            return found
        module, _, name = str(self.home).partition(":")
        if module in sys.stdlib_module_names:
            found = getattr(importlib.import_module(module), name)
            assert isinstance(found, type)
            return found
        raise Unstorable(
            f"The recorded value holds a {module}.{name}, and {module} is not imported. "
            "Import it before the call, or use otel_replay.register_codec for the value."
        )


BY_NAME: dict[str, Kind] = {}
_BY_CLASS_NAME: dict[str, list[Kind]] = {}


def add(*kinds: Kind) -> None:
    for kind in kinds:
        BY_NAME[kind.name] = kind
        name = kind.home.partition(":")[2] if isinstance(kind.home, str) else kind.home.__name__
        _BY_CLASS_NAME.setdefault(name, []).append(kind)


def kind_of(cls: type) -> Kind | None:
    return next((kind for kind in _BY_CLASS_NAME.get(cls.__name__, ()) if kind.loaded() is cls), None)


def imported_class(module: str, qualname: str) -> type | None:
    """Look in namespaces directly, since `getattr` would set off lazy imports."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        if issubclass(type(found), ModuleType):
            found = object.__getattribute__(found, "__dict__").get(part)
        elif issubclass(type(found), type):
            found = vars(found).get(part)
        else:
            return None
    return found if issubclass(type(found), type) else None
