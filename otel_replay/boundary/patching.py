"""Patches that can be taken off again."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import types
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import wrapt

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

# What each instrumentor that could not be installed leaves off the tapes.
disabled: dict[str, str] = {}

_for_replay: dict[Callable[[], object], None] = {}
_replayed = False

_ABSENT = object()
_NOT_REBOUND = ("otel_replay", "otel_replay_instrumentors", "freezegun")


class Replacement:
    """Takes a built-in function's place. Like one, it copies and pickles by name and binds no `self`."""

    def __init__(self, original: Callable[..., Any], module: str) -> None:
        self.__wrapped__ = original
        self.__module__ = module
        self.__name__ = self.__qualname__ = original.__name__
        self.__doc__ = original.__doc__

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class Patcher:
    """The patches of one instrumentor. If its `install` raises, all of them come off."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def wrap(self, target: Any, name: str, wrapper: Wrapper) -> None:
        """Wrap `target.name` (dots allowed) in `wrapper(wrapped, instance, args, kwargs)`."""
        handle = wrapt.wrap_function_wrapper(target, name, wrapper)
        self.on_undo(lambda: wrapt.unwrap_object(target, name, handle, missing_ok=True))

    def set(self, target: Any, name: str, value: Any) -> None:
        previous = vars(target).get(name, _ABSENT)
        setattr(target, name, value)

        def undo() -> None:
            if vars(target).get(name) is not value:  # someone else has patched it since
                return
            if previous is _ABSENT:
                delattr(target, name)
            else:
                setattr(target, name, previous)

        self.on_undo(undo)

    def intercept(self, function: Any, wrapper: Callable[..., Any]) -> None:
        """Send every call of a Python function to `wrapper(original, *args, **kwargs)`.

        The function object stays itself, so names that were bound earlier are caught too. It must not
        be a closure.
        """
        while type(function) is not types.FunctionType:  # another library's proxy
            function = function.__wrapped__
        code = function.__code__
        original = types.FunctionType(code, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__
        relay = _RELAYS[code.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR)].__code__
        target = functools.partial(wrapper, original)
        function.__code__ = relay.replace(
            co_consts=tuple(target if const == "target" else const for const in relay.co_consts),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
        )
        self.on_undo(lambda: setattr(function, "__code__", code))
        if not hasattr(function, "__wrapped__"):
            self.set(function, "__wrapped__", original)  # for inspect.signature

    def rebind(self, *replacements: Replacement) -> None:
        """Put each replacement wherever its built-in is held, but for the standard library's own names."""
        _swap({id(new.__wrapped__): (new.__wrapped__, new) for new in replacements})
        self.on_undo(lambda: _swap({id(new): (new, new.__wrapped__) for new in replacements}))

    def later(self, module: str, install: Callable[[Any, Patcher], None]) -> None:
        """Call `install` on a module that the library imports only when it needs it."""
        wanted = [True]
        self.on_undo(wanted.clear)

        def hook(imported: Any) -> None:
            try:
                if wanted:
                    install(imported, self)
            except Exception:  # this runs inside the program's import
                disabled[module] = f"{module} was not recorded: this release of it is not supported"

        wrapt.register_post_import_hook(hook, module)

    def for_replay(self, install: Callable[[], object]) -> None:
        """Put off patches that only a replay needs until there is one. A failure is ignored."""
        _for_replay[install] = None
        self.on_undo(lambda: _for_replay.pop(install, None))
        if _replayed:
            prepare_for_replay()

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.callback(action)

    def undo(self) -> None:
        self._undo.close()


def prepare_for_replay() -> None:
    global _replayed
    _replayed = True
    while _for_replay:
        with suppress(Exception):  # a release that has moved what it patches
            _for_replay.popitem()[0]()


def _relay(*args: Any, **kwargs: Any) -> Any:
    call: Any = "target"
    return call(*args, **kwargs)


async def _arelay(*args: Any, **kwargs: Any) -> Any:
    call: Any = "target"
    return await call(*args, **kwargs)


def _grelay(*args: Any, **kwargs: Any) -> Any:
    call: Any = "target"
    return (yield from call(*args, **kwargs))


_RELAYS = {0: _relay, inspect.CO_COROUTINE: _arelay, inspect.CO_GENERATOR: _grelay}


def _swap(pairs: dict[int, tuple[Any, Any]]) -> None:
    """Replace objects in globals, attributes, closures and default arguments."""

    def swapped(held: Any) -> Any:
        return pairs[id(held)][1] if id(held) in pairs else held

    homes = {held.__module__ for pair in pairs.values() for held in pair if isinstance(held, Replacement)}
    holders = gc.get_referrers(*(old for old, _ in pairs.values()))
    for holder in holders:
        if type(holder) is dict and "__wrapped__" not in holder:
            module = str(holder.get("__name__", "")) if "__spec__" in holder else ""
            package = module.partition(".")[0]
            if module in homes or not (package in sys.stdlib_module_names or package in _NOT_REBOUND):
                holder.update({key: swapped(old) for key, old in list(holder.items()) if id(old) in pairs})
        elif type(holder) is types.CellType:
            holder.cell_contents = swapped(holder.cell_contents)
    for function in gc.get_referrers(*(holder for holder in holders if type(holder) is tuple)):
        if type(function) is types.FunctionType and function.__defaults__:
            function.__defaults__ = tuple(map(swapped, function.__defaults__))
