"""Puts a replacement wherever the program holds a built-in function, which can't itself be patched."""

from __future__ import annotations

import copyreg
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from otel_replay._boundary.exchange import Exchange
from otel_replay._boundary.heap import Heap
from otel_replay._boundary.requirements import Moved

# Is told of a replacement, and in words of a holder in which the original had to stay.
OnStuck = Callable[["Replacement", str], None]


class Replacement:
    """Takes the place of the built-in `original`, whose public name is in `module`.

    A subclass defines `__call__`, and handles its own faults there. Like the original it binds no
    `self`, and it compares, copies and pickles as that does.
    """

    __slots__ = ("__dict__", "__weakref__", "__wrapped__")

    # Whether a call that still reaches the original would give a replay another value, unnoticed.
    reads_values = False

    def __init__(self, original: Callable[..., Any], module: str) -> None:
        self.__wrapped__ = original
        self.__module__ = module
        self.__name__ = self.__qualname__ = original.__name__
        self.__doc__ = original.__doc__

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if not _pickles_by_name(self.__wrapped__):
            return self.__wrapped__.__reduce__()
        in_place = getattr(sys.modules.get(self.__module__), self.__name__, None) is self
        return self.__name__ if in_place else _look_up(self)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Batch(threading.local):
    """The work that this thread has put off until the end of `one_pass`."""

    def __init__(self) -> None:
        self.heap: Heap | None = None  # None outside `one_pass`
        self.binding: list[tuple[Replacement, OnStuck]] = []
        self.restoring: list[Replacement] = []
        self.pairs: list[tuple[Any, Any]] = []
        self.spared: list[Any] = []


_batch = _Batch()
_bound: dict[int, Replacement] = {}  # by the id of the original


@contextmanager
def one_pass() -> Iterator[Heap]:
    """Put off each `bind` and `restore` in the block, and search the memory once for them all at its end."""
    if _batch.heap is not None:
        yield _batch.heap
        return
    memory = _batch.heap = Heap()
    try:
        yield memory
    finally:
        binding, restoring = _batch.binding, _batch.restoring
        pairs, spared = _batch.pairs, _batch.spared
        _batch.heap, _batch.binding, _batch.restoring, _batch.pairs, _batch.spared = None, [], [], [], []
        if restoring:
            _restore(memory, restoring)
        if binding or pairs:
            _bind(memory, binding, pairs, spared)
        _keep_originals_picklable()


def bind(replacements: Iterable[Replacement], on_stuck: OnStuck) -> None:
    """Put each replacement wherever its original is held, but for our own and Python's private names."""
    with one_pass():
        _batch.binding += [(replacement, on_stuck) for replacement in replacements]


def restore(replacements: Iterable[Replacement]) -> None:
    """Put the originals back wherever the replacements are held."""
    with one_pass():
        for replacement in replacements:
            others = [each for each in _batch.binding if each[0] is not replacement]
            if len(others) == len(_batch.binding):
                _batch.restoring.append(replacement)
            _batch.binding = others


def exchange(pairs: list[tuple[Any, Any]], spared: list[Any]) -> None:
    """Put the second of each pair wherever the first is held, but in `spared`. Where it can't, that stays."""
    with one_pass():
        _batch.pairs += pairs
        _batch.spared += spared


def builtin(module: types.ModuleType, name: str) -> Any:
    """The built-in function `module.name`, even while freezegun, a mock or a notebook is in its place."""

    def is_it(found: Any) -> bool:
        return (
            type(found) is types.BuiltinFunctionType and found.__self__ is module and found.__name__ == name
        )

    if is_it(found := getattr(module, name)):
        return found
    with one_pass() as memory:
        for found in filter(is_it, memory.holders([module])):
            return found
    raise Moved(f"{module.__name__}.{name} has been replaced by other code")


def _bind(
    memory: Heap, binding: list[tuple[Replacement, OnStuck]], pairs: list[tuple[Any, Any]], spared: list[Any]
) -> None:
    homes = {(new.__module__, new.__name__) for new, _ in binding}

    def keeps(names: dict[str, Any], name: str) -> bool:
        module = str(names.get("__name__"))
        package = module.partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package == "otel_replay"
        # The standard library's own reads are never recorded, but it exports some: `timeit.default_timer`.
        is_public = (module, name) in homes or name in names.get("__all__", ())
        return not (is_public and getattr(sys.modules.get(module), "__dict__", None) is names)

    _bound.update({id(new.__wrapped__): new for new, _ in binding})
    exchange = Exchange(
        memory, keeps, [*_bound.values(), *map(vars, _bound.values()), spared, *spared, *pairs]
    )
    for old, other in pairs:
        exchange.add(old, other)
    for new, _ in binding:
        exchange.add(new.__wrapped__, new)
    reports = {id(new.__wrapped__): on_stuck for new, on_stuck in binding if new.reads_values}
    for held, holder in exchange.run():
        if id(held) in reports:
            reports[id(held)](_bound[id(held)], holder)


def _restore(memory: Heap, restoring: list[Replacement]) -> None:
    def keeps(names: dict[str, Any], name: str) -> bool:
        return not name and str(names.get("__name__")).startswith("otel_replay.")

    exchange = Exchange(memory, keeps, spared=[restoring])
    for old in restoring:
        _bound.pop(id(old.__wrapped__), None)
        exchange.add(old, old.__wrapped__)
    exchange.run()  # a replacement that is stuck somewhere goes on calling its original


def _keep_originals_picklable() -> None:
    """Have pickle ask `_reduce` about the originals, since it refuses one whose name now means another."""
    table: dict[type, Any] = copyreg.dispatch_table
    needed = {type(new.__wrapped__) for new in list(_bound.values()) if _pickles_by_name(new.__wrapped__)}
    for cls in needed:
        table.setdefault(cls, _reduce)
    for cls in table.keys() - needed:
        if table[cls] is _reduce:
            del table[cls]


def _pickles_by_name(function: Any) -> bool:
    """False for an object's method, which is pickled together with that object."""
    return isinstance(getattr(function, "__self__", None), types.ModuleType | None)


def _reduce(function: Any) -> Any:
    new = _bound.get(id(function))
    home = sys.modules.get(function.__module__)
    if new is None or not _pickles_by_name(function) or getattr(home, function.__name__, None) is function:
        return function.__reduce__()
    return _look_up(new)


def _look_up(replacement: Replacement) -> tuple[Any, ...]:
    """A pickle's recipe for whatever has the replacement's name when it is loaded."""
    from pkgutil import resolve_name

    return resolve_name, (f"{replacement.__module__}:{replacement.__name__}",)
