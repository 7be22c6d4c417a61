"""Patches that fail open, look like what they replace, and come off together."""

from __future__ import annotations

import functools
import gc
import inspect
import logging
import sys
import threading
import types
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, ClassVar, TypeVar

import wrapt

from otel_replay._boundary import rebinding
from otel_replay._boundary.faults import Wrapper, afail_open, fail_open, fault
from otel_replay._boundary.imports import when_imported
from otel_replay._boundary.rebinding import Replacement
from otel_replay._boundary.requirements import Moved
from otel_replay._boundary.scope import current, untracked

T = TypeVar("T")

# By instrumentor, why it is off, or what it can't reach. Every tape repeats these.
switched_off: dict[str, str] = {}
excluded: set[str] = set()  # the instrumentors that the user has switched off

_ABSENT = object()
_log = logging.getLogger("otel_replay")
_for_replay: dict[Callable[[], object], None] = {}
_replayed = False
_kept_alive: list[object] = []


class Patcher:
    """The patches of one instrumentor, which are all on or all off.

    `name` is the instrumentor's, for the warning when it is switched off.
    """

    # Patches stand aside once Python is finalising, since it may have emptied our modules. If this
    # names the first of those to be emptied, they go on until it is.
    lasts_as_long_as: ClassVar[types.ModuleType | None] = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.on = True
        self.patched: list[str] = []  # the full name of each thing that it has replaced
        self._undo = ExitStack()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A patched function that is pickled by value takes along a patcher that is off."""
        return Patcher, (self.name,), {"on": False}

    def wrap(
        self,
        target: Any,
        name: str,
        wrapper: Wrapper,
        *,
        outside_runs: bool | Callable[[Any], object] = True,
        unless: Callable[[Any], object] | None = None,
    ) -> None:
        """Send each call of `target.name` (dots allowed) to `wrapper(wrapped, instance, args, kwargs)`.

        `wrapped` is an `Original`, already bound. If the wrapper fails while recording, the program
        gets what the original gives.

        With `outside_runs=False`, a call for which `current()` is None goes straight to the original,
        which is much quicker. For a method it may be a function that decides this from the instance.
        So does any call of a method for whose instance `unless` is true.
        """
        *path, name = name.split(".")
        owner = functools.reduce(getattr, path, target)
        found = inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)
        # OpenTelemetry's instrumentors take off only a proxy that is outermost, so ours goes beneath theirs.
        proxies = _proxies(vars(owner).get(name))
        if proxies:
            found = proxies[-1].__wrapped__
        kind = next((kind for kind in (classmethod, staticmethod) if isinstance(found, kind)), None)
        function = found.__func__ if kind else found
        is_method = isinstance(owner, type) and kind is not staticmethod and hasattr(function, "__get__")
        patched = self._patched(function, wrapper, is_method, outside_runs, unless)
        if isinstance(owner, type | types.ModuleType):  # where pickle is to look for it
            is_class = isinstance(owner, type)
            patched.__module__ = owner.__module__ if is_class else owner.__name__
            patched.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
        value = kind(patched) if kind else patched
        if proxies:
            proxies[-1].__wrapped__ = value
            self.on_undo(lambda: _take_off(owner, name, value, found, found))
            self.patched.append(f"{_full_name(owner)}.{name}")
        else:
            self.set(owner, name, value)

    def _patched(
        self, function: Any, wrapper: Wrapper, is_method: bool, outside_runs: Any, unless: Any
    ) -> Any:
        """A plain function that looks like `function`, and sends its calls to `wrapper`."""
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(wrapper)
        run = afail_open if is_async else fail_open

        is_finalizing = sys.is_finalizing

        def patched(*args: Any, **kwargs: Any) -> Any:
            # Another library may have patched over it, and then it can't be taken off.
            if not self.on or (is_method and not args) or (is_finalizing() and not self._lasts()):
                return function(*args, **kwargs)
            try:
                passes = unless and unless(args[0])
            except Exception as error:
                fault(error, f"a call of {function.__qualname__}")
                passes = True
            if passes:
                return function(*args, **kwargs)
            if outside_runs is not True and not (current() or (outside_runs and outside_runs(args[0]))):
                return function(*args, **kwargs)
            if is_method:
                return run(wrapper, function.__get__(args[0], type(args[0])), args[0], args[1:], kwargs)
            return run(wrapper, function, None, args, kwargs)

        async def async_patched(*args: Any, **kwargs: Any) -> Any:
            return await patched(*args, **kwargs)

        chosen = async_patched if inspect.iscoroutinefunction(function) else patched
        return functools.update_wrapper(chosen, function)

    def _lasts(self) -> bool:
        return self.lasts_as_long_as is not None and self.lasts_as_long_as.__name__ is not None

    def intercept(self, function: Any, wrapper: Callable[..., Any]) -> None:
        """Send each call of a Python function to `wrapper(original, *args, **kwargs)`, failing open.

        The function stays the same object, so names that were bound earlier are caught too.
        """
        run = afail_open if inspect.iscoroutinefunction(function) else fail_open

        def call(original: Any, _instance: None, args: Any, kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.redirect(function, lambda original, /, *args, **kwargs: run(call, original, None, args, kwargs))

    def redirect(self, function: Any, wrapper: Callable[..., Any]) -> None:
        """Like `intercept`, for a wrapper that handles its own faults, and gets the plain original."""
        while type(function) is not types.FunctionType:  # another library's proxy
            function = function.__wrapped__
        code = function.__code__
        if code.co_freevars:
            raise Moved(f"{function.__qualname__} has become a closure")
        original = types.FunctionType(code, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__, original.__annotations__ = function.__kwdefaults__, function.__annotations__
        relay = _RELAYS[code.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR)].__code__
        target = functools.partial(wrapper, original)
        function.__code__ = relay.replace(
            co_consts=tuple(target if const == "target" else const for const in relay.co_consts),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
        )
        self.on_undo(lambda: setattr(function, "__code__", code))
        self.patched.append(f"{function.__module__}.{function.__qualname__}")
        if not hasattr(function, "__wrapped__"):
            self._set(function, "__wrapped__", original)  # for inspect.signature

    def set(self, target: Any, name: str, value: Any) -> None:
        """Set an attribute. A function that is put in place this way handles its own faults."""
        self._set(target, name, value)
        self.patched.append(f"{_full_name(target)}.{name}")

    def set_native(self, cls: type, name: str, method: Any) -> None:
        """Replace a method of a native class that refuses `setattr`, in the way that an extension would.

        It has to be called by name: the special methods in a class's slots stay as they are.
        """
        import ctypes

        (members,) = gc.get_referents(vars(cls))
        original = members[name]
        # The interpreter's caches don't own what they point to, and another thread may be using one.
        _kept_alive.extend((original, method))

        def exchange(old: Any, new: Any) -> None:
            if members[name] is old:
                members[name] = new
                ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(cls)

        exchange(original, method)
        self.on_undo(lambda: exchange(method, original))
        self.patched.append(f"{_full_name(cls)}.{name}")

    def _set(self, target: Any, name: str, value: Any) -> None:
        previous = vars(target).get(name, _ABSENT)
        covered = inspect.getattr_static(target, name, _ABSENT) if isinstance(target, type) else previous
        setattr(target, name, value)
        self.on_undo(lambda: _take_off(target, name, value, previous, covered))

    def rebind(self, *replacements: Replacement) -> None:
        """Put each replacement wherever its built-in is held, but for the standard library's own names.

        Inside `rebinding.one_pass`, that happens at the end of the block.
        """
        self.on_undo(lambda: rebinding.restore(replacements))
        rebinding.bind(replacements, self._note_out_of_reach)
        self.patched += dict.fromkeys(f"{new.__module__}.{new.__name__}" for new in replacements)

    def _note_out_of_reach(self, replacement: Replacement, holder: str) -> None:
        """Keep runs from being called exact, since nothing shows whether they call what `holder` holds."""
        name = f"{replacement.__module__}.{replacement.__name__}"
        gap = f"{name} is not recorded where {holder} has held it since before instrument()"
        if switched_off.setdefault(self.name, gap) is gap:
            _log.warning("%s, so no replay will be called exact. Call instrument() earlier.", gap)

    def later(self, module: str, install: Callable[[Any, Patcher], None]) -> None:
        """Call `install(module, patcher)` once the program has imported `module`, which may be now.

        If that raises, the program's import still succeeds, and all of this patcher's patches come off.
        """

        def hook(imported: types.ModuleType) -> None:
            with untracked():
                try:
                    if self.on:
                        install(imported, self)
                except Exception as error:
                    self._switch_off(module, error)
                if not self.on:  # a nested `later` failed, or another thread undid the rest
                    self.undo()

        when_imported(module, hook)

    def _switch_off(self, module: str, error: Exception) -> None:
        self.on = False
        cause = str(error) if isinstance(error, Moved) else f"{type(error).__name__}: {error}"
        switched_off[self.name] = f"{self.name} was not recorded: this release of {module} is not supported"
        _log.warning("%s (%s).", switched_off[self.name], cause)

    def for_replay(self, install: Callable[[Patcher], object]) -> None:
        """Put off patches that only help a replay until there is one. If `install` fails, it does without."""
        helper = Patcher(self.name)

        def apply() -> None:
            try:
                install(helper)
            except Exception:
                helper.undo()
                _log.debug("A replay of %s goes without its optional patches.", self.name, exc_info=True)

        _for_replay[apply] = None
        self.on_undo(helper.undo)
        self.on_undo(lambda: _for_replay.pop(apply, None))
        if _replayed:
            prepare_for_replay()

    def listen(self, listeners: list[T], listener: T) -> None:
        """Add `listener` to the end of a list of hooks, until `undo`."""
        listeners.append(listener)
        self.on_undo(lambda: listeners.remove(listener))

    def on_undo(self, action: Callable[[], object]) -> None:
        """Have `undo` call `action`, before the actions that were given earlier."""
        self._undo.callback(action)

    def undo(self) -> None:
        """Take off every patch, for good."""
        self.on = False
        with self._lock:
            self.patched.clear()
            self._undo.close()


def prepare_for_replay() -> None:
    """Put on the patches that `Patcher.for_replay` put off."""
    global _replayed
    _replayed = True
    with suppress(KeyError):
        while True:
            _for_replay.popitem()[0]()


def _proxies(value: Any) -> list[Any]:
    """The wrapt function wrappers that `value` consists of, outermost first."""
    found = []
    while issubclass(type(value), wrapt.FunctionWrapper):
        found.append(value)
        value = value.__wrapped__
    return found


def _take_off(target: Any, name: str, value: Any, previous: Any, covered: Any) -> None:
    """Undo the patch `value`. `previous` is what `target` itself held, and `covered` may be inherited.

    It stays if other code has patched over it since, unless with wrapt, whose proxies can be pointed past it.
    """
    found = vars(target).get(name, _ABSENT)
    if found is not value:
        for proxy in _proxies(found):
            if proxy.__wrapped__ is value and covered is not _ABSENT:
                proxy.__wrapped__ = covered
    elif previous is _ABSENT:
        delattr(target, name)
    else:
        setattr(target, name, previous)


def _full_name(target: Any) -> str:
    if isinstance(target, types.ModuleType):
        return target.__name__
    cls = target if isinstance(target, type) else type(target)
    return f"{cls.__module__}.{cls.__qualname__}"


# `redirect` gives a function the code of one of these, with its wrapper in place of the constant "target".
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
