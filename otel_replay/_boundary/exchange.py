"""Exchanges objects wherever they are held, by assignments that Python itself offers.

None of the program's `__setattr__`, `__setitem__` or properties run. A class is changed through
`type.__setattr__` only: the interpreter caches what a class's dict holds, and crashes if that is written to.
"""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import wrapt

from otel_replay._boundary import heap

_MOST_SEARCHES = 10
_FRAME_ATTRIBUTES = (
    (types.GeneratorType, "gi_frame"),
    (types.CoroutineType, "cr_frame"),
    (types.AsyncGeneratorType, "ag_frame"),
)
# What these still hold afterwards is a key, an annotation or a finished call's variable, and is not called.
_NO_CALLERS = (dict, set, frozenset, types.FunctionType, types.FrameType)


class Stuck(NamedTuple):
    """An object that could not be exchanged in one of its holders."""

    held: Any
    holder: str  # in words, such as "a pydantic_core.SchemaValidator"


class _Change(NamedTuple):
    old: Any
    new: Any
    cause: Any  # the object that was to be exchanged: `old` itself, or one that `old` contains


class Exchange:
    """One exchange of objects throughout the process.

    `keeps(module, name)` says which global variables stay as they are. So do the objects in `spared`.
    """

    def __init__(
        self, memory: heap.Heap, keeps: Callable[[dict[str, Any], str], bool], spared: Iterable[Any] = ()
    ) -> None:
        self._memory = memory
        self._keeps = keeps
        self._spared = set(map(id, spared))
        self._changes: dict[int, _Change] = {}  # by the id of the old object
        self._unsearched: list[Any] = []
        self._stuck: list[Stuck] = []

    def add(self, old: Any, new: Any, cause: Any = None) -> None:
        """Have `run` put `new` in the place of `old`."""
        self._changes[id(old)] = _Change(old, new, old if cause is None else cause)
        self._unsearched.append(old)

    def run(self) -> list[Stuck]:
        """Make the exchange, and return where it could not be made."""
        # A tuple or a staticmethod can't be changed, so it is copied, and is itself exchanged next.
        for _ in range(_MOST_SEARCHES):
            if not self._unsearched:
                break
            for holder in self._next_holders():
                self._visit(holder)
        self._stuck += [
            Stuck(self._changes[id(old)].cause, "a deeply nested tuple") for old in self._unsearched
        ]
        for frame in heap.callers():
            self._in_frame(frame)
        return self._stuck

    def _next_holders(self) -> list[Any]:
        found = self._memory.holders(self._unsearched)
        self._unsearched.clear()
        return [holder for holder in found if id(holder) not in self._spared and type(holder) is not _Change]

    def _visit(self, holder: Any) -> None:
        cls = type(holder)
        for kind, attribute in _FRAME_ATTRIBUTES:
            if cls is kind:
                self._in_frame(getattr(holder, attribute))
                return
        try:
            if self._copied(holder):
                return
            self._in_contents(holder)
            self._in_attributes(holder)
            if issubclass(cls, _NO_CALLERS):
                return
        except Exception:  # it is read-only, or another thread is changing it
            pass
        if change := self._first_change(gc.get_referents(holder)):
            owner = self._classes.get(id(holder))
            self._stuck.append(
                Stuck(change.cause, f"the class {_name(owner)}" if owner else f"a {_name(cls)}")
            )

    def _first_change(self, values: Iterable[Any]) -> _Change | None:
        return next((self._changes[id(value)] for value in values if id(value) in self._changes), None)

    def _new(self, value: Any) -> Any:
        return self._changes[id(value)].new if id(value) in self._changes else value

    def _copied(self, holder: Any) -> bool:
        """If `holder` is immutable and can be made again with the new contents, have it exchanged."""
        cls = type(holder)
        copy: Any
        if cls is staticmethod or cls is classmethod:
            contents, copy = [holder.__func__], cls(self._new(holder.__func__))
        elif issubclass(cls, tuple) and not cls.__dictoffset__:
            contents = list(tuple.__iter__(holder))
            copy = tuple.__new__(cls, map(self._new, contents))
        else:
            return False
        if change := self._first_change(contents):
            if id(holder) in self._changes:  # it has been copied before, for something else that it holds
                self.add(self._new(holder), copy, change.cause)
            self.add(holder, copy, change.cause)
        return True

    def _in_contents(self, holder: Any) -> None:
        cls = type(holder)
        if issubclass(cls, dict):
            self._in_dict(holder)
        elif issubclass(cls, list | deque):
            base: Any = list if issubclass(cls, list) else deque
            for index, value in enumerate(list(base.__iter__(holder))):
                if id(value) in self._changes and base.__getitem__(holder, index) is value:
                    base.__setitem__(holder, index, self._new(value))
        elif issubclass(cls, wrapt.FunctionWrapper):  # another instrumentation's
            holder.__wrapped__ = self._new(holder.__wrapped__)
        elif cls is types.CellType:
            holder.cell_contents = self._new(holder.cell_contents)
        elif cls is types.FunctionType:
            holder.__defaults__ = self._new(holder.__defaults__)
        elif issubclass(cls, functools.partial):
            plain: Any = functools.partial
            function, args, keywords, attributes = plain.__reduce__(holder)[2]
            plain.__setstate__(holder, (self._new(function), self._new(args), keywords, attributes))

    def _in_dict(self, holder: dict[Any, Any]) -> None:
        is_module = type(holder) is dict and "__spec__" in holder and type(holder.get("__name__")) is str
        # Every class has a `__doc__`, so most dicts are told from a class's without listing the classes.
        may_be_class = type(holder) is dict and "__doc__" in holder and not _is_imported(holder)
        owner = self._classes.get(id(holder)) if may_be_class else None
        for key, value in list(dict.items(holder)):
            if id(value) not in self._changes:
                continue
            if owner is not None:
                if inspect.isdatadescriptor(inspect.getattr_static(type(owner), key, None)):
                    raise AttributeError(f"the metaclass decides how {key} is set")
                type.__setattr__(owner, key, self._new(value))
            elif not (is_module and self._keeps(holder, key)):
                dict.__setitem__(holder, key, self._new(value))

    @functools.cached_property
    def _classes(self) -> dict[int, type]:
        return heap.classes_by_namespace()

    def _in_attributes(self, holder: Any) -> None:
        """Exchange what an instance holds in its slots and in its `__dict__`."""
        if issubclass(type(holder), type | types.FunctionType):
            return
        for cls in type.mro(type(holder)):
            for name, member in list(heap.namespace(cls).items()):
                if name == "__dict__" and type(member) is types.GetSetDescriptorType:
                    self._in_dict(member.__get__(holder))
                elif type(member) is types.MemberDescriptorType:
                    with suppress(AttributeError):  # it is empty or read-only
                        if id(value := member.__get__(holder)) in self._changes:
                            member.__set__(holder, self._new(value))

    def _in_frame(self, frame: types.FrameType | None) -> None:
        """Exchange the variables of a function that is under way, which Python allows from 3.13."""
        if frame is None or self._keeps(frame.f_globals, ""):
            return
        for name, value in heap.variables(frame).items():
            if id(value) not in self._changes:
                continue
            if sys.version_info >= (3, 13):
                frame.f_locals[name] = self._new(value)
            else:
                place = f"the variable {name} of {frame.f_code.co_qualname}"
                self._stuck.append(Stuck(self._changes[id(value)].cause, place))


def _is_imported(names: dict[str, Any]) -> bool:
    """Whether `names` are the globals of a module in `sys.modules`."""
    module = sys.modules.get(name) if type(name := names.get("__name__")) is str else None
    return type(module) is types.ModuleType and vars(module) is names


def _name(cls: type) -> str:
    return type.__repr__(cls).removeprefix("<class '").removesuffix("'>")
