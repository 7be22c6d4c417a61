"""Ways to get between a framework and the user's code, where no method of the library lies between them."""

from __future__ import annotations

import copy
import inspect
import operator
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any
from weakref import WeakSet

import wrapt

from otel_replay._boundary import Patcher, afail_open, current, fail_open, failsafe, read_whole
from otel_replay._boundary.faults import Wrapper
from otel_replay._boundary.requirements import Moved

_ABSENT: Any = object()


class _Proxy(wrapt.CallableObjectProxy):  # type: ignore[type-arg]  # wrapt's class takes none at run time
    """Looks like the callable that it wraps, and is pickled as that, with no trace of us."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self.__wrapped__, memo)
        return self if copied is self.__wrapped__ else copied


class Detour(_Proxy):
    """Sends each call of `function` to `wrapper(wrapped, instance, args, kwargs)`, failing open.

    If `wrapper` is async, a call has to be awaited, whether `function` is async or not.
    """

    def __init__(self, function: Any, wrapper: Wrapper, instance: Any = None) -> None:
        super().__init__(function)
        self._self_run = afail_open if inspect.iscoroutinefunction(wrapper) else fail_open
        self._self_wrapper = wrapper
        self._self_instance = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_run(self._self_wrapper, self.__wrapped__, self._self_instance, args, kwargs)


class _Override(_Proxy):
    """Stands for a method in a user's class, and gives instances a `Detour` to it.

    cloudpickle sends a script's classes by value, so what is put in them must hold nothing of ours.
    """

    def __init__(self, method: Any, wrapper: Wrapper) -> None:
        super().__init__(method)
        self._self_wrapper = wrapper

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = self.__wrapped__
        if hasattr(type(method), "__get__"):
            method = method.__get__(instance, owner)
        if instance is not None:
            with failsafe("a call of a tool"):
                return Detour(method, self._self_wrapper, instance)
        return method


class Overrides:
    """Wraps the method `name` of the user's tool classes, unless they inherit it from one of `bases`.

    Such classes are defined before and after `instrument()`, so each is wrapped when it is used.
    The wrappers come off when `patch` is undone.
    """

    def __init__(self, patch: Patcher, name: str, wrapper: Wrapper, *bases: type) -> None:
        self._patch, self._name, self._wrapper, self._bases = patch, name, wrapper, bases
        self._covered: WeakSet[type] = WeakSet()
        self._lock = threading.RLock()
        patch.on_undo(self._uncover)

    def cover(self, cls: type) -> None:
        """Wrap the method that `cls` has now, if it is not wrapped. Unpickling a class resets its methods."""
        owner = next((each for each in cls.__mro__ if self._name in vars(each)), None)
        if owner is None or owner in self._bases:
            return
        with self._lock:
            method = vars(owner)[self._name]
            if self._patch.on and not _is_override(inspect.unwrap(method, stop=_is_override)):
                setattr(owner, self._name, _Override(method, self._wrapper))
                self._covered.add(owner)

    def _uncover(self) -> None:
        with self._lock:
            for owner in self._covered:
                if _is_override(method := vars(owner).get(self._name, _ABSENT)):
                    setattr(owner, self._name, method.__wrapped__)


def _is_override(method: Any) -> bool:
    return type(method) is _Override


def interpose(patch: Patcher, cls: type, name: str, reader: Any, make: Callable[[Any, Any], Any]) -> None:
    """Within a run, give the function `reader` `make(instance, value)` for the attribute `name`.

    All other code sees the attribute as it is, so copies, pickles and comparisons are unchanged.
    """
    codes = {code for code in _nested(inspect.unwrap(reader).__code__) if name in code.co_names}
    if not codes:
        raise Moved(f"{reader.__qualname__} no longer reads {cls.__name__}.{name}")
    patch.set(cls, name, _Interposed(name, getattr(cls, name, _ABSENT), codes, make))


class _Interposed:
    """The descriptor behind `interpose`. The value stays in the instance's own dictionary."""

    def __init__(
        self, name: str, default: Any, readers: set[CodeType], make: Callable[[Any, Any], Any]
    ) -> None:
        self._name, self._default, self._readers, self._make = name, default, readers, make

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = self._default if instance is None else vars(instance).get(self._name, self._default)
        if value is _ABSENT:
            raise AttributeError(self._name)
        if value is not None and current() is not None and sys._getframe(1).f_code in self._readers:
            with failsafe("a call of a tool"):
                return self._make(instance, value)
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value

    def __delete__(self, instance: Any) -> None:
        if vars(instance).pop(self._name, _ABSENT) is _ABSENT:
            raise AttributeError(self._name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def record_ids(patch: Patcher, generator: Any, version: int) -> None:
    """Record the results of a generator of time-ordered UUIDs, since it keeps state or is native."""

    def stand_in(random: Any, last: str | None) -> str:
        # Checkpoints are sorted by id, so it has to come after the last one.
        start = int(last, 16) >> 80 if last else 0
        return f"{(start + 1) << 80 | version << 76 | 2 << 62 | random.getrandbits(62):032x}"

    def generate(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return original(*args, **kwargs)
        made = []

        def text() -> str:
            made.append(original(*args, **kwargs))
            return str(made[0].hex)

        seen = read_whole(f"uuid{version}", text, stand_in)
        cls: type[uuid.UUID] = type(made[0])
        return made[0] if seen == made[0].hex else cls(seen)

    patch.intercept(generator, generate)
