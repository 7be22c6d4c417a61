"""Records `time.time`, `datetime.now` and their kin through time-machine's native hooks.

The hooks catch these even where they were bound long ago, and leave `datetime` as it is. They ask the
last traveller in `time_machine.traveller_stack` for the time. From time-machine 3.3 they read the real
clock if they find none, so that nothing done to that module can break the program's clock.
"""

from __future__ import annotations

import datetime
import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from random import Random
from types import BuiltinFunctionType, ModuleType
from typing import Any, SupportsIndex

from otel_replay._boundary import Patcher, current, failsafe, fault, read, require
from otel_replay._boundary.imports import when_imported
from otel_replay._boundary.rebinding import builtin
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.runtime.datetime_subclasses import DATE, DATETIME, Subclasses

_HOOKED = ("time", "time_ns", "gmtime", "localtime", "strftime", "clock_gettime", "clock_gettime_ns")
_ADVICE = "install a time-machine from 3.3.1 to 3.6, or a newer otel-replay"


def later_ns(chance: Random, last: int | None) -> int:
    """The stand-in for a read of a clock in nanoseconds."""
    return (last or 0) + 1_000_000


class _RealTime:
    """A traveller that goes nowhere: it tells the real time, and records it."""

    def __init__(self, hooks: Any, subclasses: Subclasses) -> None:
        self._subclasses = subclasses
        self._behind_hooks: Callable[[], int] = hooks.original_time_ns
        self._time_ns: Callable[[], int] = builtin(time, "time_ns")

    def time_ns(self) -> int:
        try:
            actual = self._behind_hooks()
        except ValueError:  # another thread has just taken the hooks off
            return self._time_ns()
        try:
            if self._subclasses.direct() != self._subclasses.harmless:
                self._subclasses.prepare()
            return actual if current() is None else read("clock", actual, later_ns)
        except Exception as error:
            fault(error, "a read of the clock")
            return actual


class _Stack(list[Any]):
    """time-machine's stack with `_RealTime` at the bottom, which only the native hooks notice.

    So a test's own `travel()` starts and ends as if it were the only one.
    """

    def __bool__(self) -> bool:
        return len(self) > 1

    def pop(self, index: SupportsIndex = -1) -> Any:
        if len(self) < 2:
            raise IndexError("pop from empty list")
        return super().pop(index)


def install(patch: Patcher) -> None:
    """Put the hooks on and try them. Raises `Moved` if this release of time-machine can't be used."""
    try:
        _install(patch)
    except Exception as error:
        cause = str(error) if isinstance(error, Moved) else f"{type(error).__name__}: {error}"
        raise Moved(f"time-machine's hooks can't be used: {cause}; {_ADVICE}") from error


def _install(patch: Patcher) -> None:
    hooks, time_machine = _import_hooks(), _import_time_machine()
    if hasattr(time_machine, "time_ns"):
        raise Moved("before 3.3 they can make the clock raise, and ignore subclasses of datetime")
    require(hooks, "patch", "unpatch", "original_time_ns")
    require(time_machine, "traveller_stack", "Traveller.time_ns")
    unpatch = hooks.unpatch

    def remove() -> None:
        time_machine.traveller_stack = [each for each in time_machine.traveller_stack if each is not real]
        if not time_machine.traveller_stack:
            unpatch()

    real = _RealTime(hooks, Subclasses(patch))
    patch.on_undo(remove)
    time_machine.traveller_stack = _Stack([real, *time_machine.traveller_stack])
    patch.set(hooks, "unpatch", _stay_on)
    hooks.patch()
    _try_hooks(time_machine.traveller_stack, hooks.original_time_ns)
    patch.wrap(time_machine.Traveller, "time_ns", _travelled)


def _stay_on() -> None:
    """Stands for `unpatch`, which time-machine calls when a test's last `travel()` ends."""


def _travelled(wrapped: Any, _traveller: Any, args: Any, kwargs: Any) -> int:
    """Record the time that the program sees during a test's own `travel()`."""
    actual: int = wrapped(*args, **kwargs)
    return read("clock", actual, later_ns)


def _try_hooks(stack: list[Any], real_ns: Callable[[], int]) -> None:
    """Raise unless each way to read the clock asks the last traveller, and gives what that says."""
    told: list[float] = []

    class Witness:
        def time_ns(self) -> int:
            now = real_ns()
            told.append(now / 1e9)
            return now

    class Subclass(DATETIME):  # type: ignore[misc]
        def replace(self, **changes: Any) -> Any:  # its own, so that `Subclasses` need not watch it
            return super().replace(**changes)

    now = {name: builtin(time, name) for name in ("time", "time_ns", "gmtime", "localtime", "strftime")}
    stack.append(witness := Witness())
    try:
        for seconds in (now["time"], lambda: now["time_ns"]() / 1e9, lambda: DATETIME.now().timestamp()):
            told.clear()
            seen = seconds()
            if not any(abs(seen - each) < 0.001 for each in told):
                raise Moved("they gave another time than they were told")
        for reading in (now["gmtime"], now["localtime"], lambda: now["strftime"]("%Y"), DATE.today):
            told.clear()
            if not reading() or not told:
                raise Moved("they miss a way to read the clock")
        if type(Subclass.now()) is not Subclass:
            raise Moved("they ignore subclasses of datetime")
    finally:
        stack.remove(witness)


def _import_hooks() -> Any:
    """Import the native module, which takes what it finds under the clocks' names for built-in functions.

    It would write into the memory of anything else, such as freezegun's fakes or a mock.
    """
    if "_time_machine" not in sys.modules:
        with ExitStack() as stack:
            for cls in (DATE, DATETIME):
                stack.enter_context(_set_for_now(datetime, cls.__name__, cls))
            for name in filter(vars(time).__contains__, _HOOKED):
                stack.enter_context(_set_for_now(time, name, builtin(time, name)))
            importlib.import_module("_time_machine")
    hooks = sys.modules["_time_machine"]
    if not all(
        type(each) in (BuiltinFunctionType, type) for each in gc.get_referents(hooks) if callable(each)
    ):
        raise Moved("they were first imported while the clock was faked")
    return hooks


@contextmanager
def _set_for_now(module: ModuleType, name: str, value: Any) -> Iterator[None]:
    previous = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, previous)


def _import_time_machine() -> Any:
    """Import time-machine as it is where pytest is not installed, unless the program has imported pytest.

    Importing pytest is slow, and makes programs think that they are under test.
    """
    if "time_machine" in sys.modules or "pytest" in sys.modules:
        return importlib.import_module("time_machine")
    modules: dict[str, Any] = sys.modules
    modules["pytest"] = None  # Python's way to make an import fail
    try:
        time_machine = importlib.import_module("time_machine")
    finally:
        del modules["pytest"]
    # Otherwise pytest warns that its plugin was imported too early for its asserts to be rewritten.
    time_machine.__doc__ = f"{time_machine.__doc__ or ''}\nPYTEST_DONT_REWRITE"
    when_imported("pytest", lambda _: _add_pytest_plugin(time_machine))
    return time_machine


def _add_pytest_plugin(time_machine: ModuleType) -> None:
    """Run the module again now that pytest is there, and keep only the names that this adds."""
    before = {name: value for name, value in vars(time_machine).items() if name != "HAVE_PYTEST"}
    with failsafe("the clock beside time-machine's pytest plugin"):
        try:
            if sys.modules.get("time_machine") is time_machine:
                importlib.reload(time_machine)
        finally:
            vars(time_machine).update(before)
