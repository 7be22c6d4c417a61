"""The host's name and system, the user's name, the process id and the number of processors.

The user's code is told the recorded ones on replay, and so are libraries that describe the machine to a
model. Machinery such as locks, logging and `multiprocessing` gets the real ones.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, ModuleType
from typing import Any

from otel_replay._boundary import Original, Patcher, Replacement, Role, callsite, current, fault, untracked
from otel_replay._boundary.callsite import origin
from otel_replay._boundary.scope import entered
from otel_replay._boundary.supplied import supplied
from otel_replay._instrumentors.machine import earlier, folders, identity
from otel_replay._instrumentors.machine.folders import facts

# By module, the functions that take no argument. A name harms no library, so all are told the recorded one.
_NAMES = {"os": "getlogin", "socket": "gethostname getfqdn", "platform": "node", "getpass": "getuser"}
_SYSTEM = {
    "os": "uname cpu_count process_cpu_count",
    "platform": "uname system release version machine processor platform python_version",
}
_NUMBERS = {"os": "getpid getppid"}  # only the user's own code is told these
_CALL = re.compile(r"(os|socket|platform|getpass)(?:\.| import )(\w+)")
_MOST_PROCESSORS = 4096
_SLOW = ("getfqdn", "processor", "platform")  # they may ask a name server or start a process


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch each function once its module is imported."""
    folders.install(patch)
    facts.install(patch)
    patch.for_replay(identity.install)
    patch.for_replay(_install_two_names)
    mentioned = {f"{home}.{name}" for text in earlier.sources() for home, name in _CALL.findall(text)}
    for name in ("os", "socket", "platform", "getpass"):
        patch.later(name, partial(_install, mentioned))


def _install_two_names(patch: Patcher) -> None:
    from otel_replay._instrumentors.machine import two_names

    two_names.install(patch)


def _install(mentioned: set[str], module: ModuleType, patch: Patcher) -> None:
    """Patch one module's functions. The user's modules may have called the `mentioned` ones already."""
    home = module.__name__
    for table, is_told in ((_NAMES, bool), (_SYSTEM, folders.describes_machine), (_NUMBERS, _is_the_user)):
        for name in table.get(home, "").split():
            if (function := getattr(module, name, None)) is None:
                continue
            key = f"{home}.{name}"
            if name not in _SLOW and key in mentioned:
                with suppress(OSError, KeyError):
                    facts.note(None, key, _text(function()))
            if isinstance(function, BuiltinFunctionType):
                patch.rebind(_BuiltIn(function, home, is_told))
            elif getattr(function, "__closure__", True) is None:
                patch.intercept(function, partial(_call, key, is_told))
    if hasattr(module, "_Processor"):  # which gives the last field of `platform.uname()` when that is read
        patch.wrap(module._Processor, "get", _processor)


def _processor(wrapped: Original, _cls: Any, _args: Any, _kwargs: Any) -> Any:
    return _call("platform.processor", folders.describes_machine, wrapped)


def _is_the_user(found: callsite.Origin | None) -> bool:
    return found is not None and found.role is Role.USER


class _BuiltIn(Replacement):
    """Takes the place of one of the built-in functions."""

    __slots__ = ("_is_told", "_key")
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, original: Any, module: str, is_told: Callable[[Any], bool]) -> None:
        super().__init__(original, module)
        self._key, self._is_told = f"{module}.{original.__name__}", is_told

    def __call__(self) -> Any:
        actual = self.__wrapped__()
        try:
            # Logging and locks ask for the process id all the time.
            if self._is_finalizing() or (self._is_told is _is_the_user and origin(sys._getframe(1)).package):
                return actual
            return _answer(self._key, self._is_told, actual)
        except ValueError:  # native code is the caller
            return actual
        except Exception as error:
            fault(error, "a fact about the machine")
            return actual


def _call(key: str, is_told: Callable[[Any], bool], original: Original, /, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not is_told(folders.asker()):
        return original(*args, **kwargs)
    scope = current()
    if scope and scope.session.replaying and key.endswith(_SLOW):
        if scope.live or not scope.session.has_inputs("host") or key not in facts.recorded(scope.session):
            return original()
        return _answer(key, is_told, "")
    with untracked():
        actual = original()
    return _answer(key, is_told, actual)


def _answer(key: str, is_told: Callable[[Any], bool], actual: Any) -> Any:
    """Return what the caller is to be told in place of `actual`."""
    if entered() is None or not is_told(asker := folders.asker()) or asker is None:
        return actual
    scope, told = current(), actual
    if scope and (session := scope.session).replaying:
        if scope.live or not session.has_inputs("host"):
            return actual
        if key in facts.recorded(session) and not (key == "os.getpid" and identity.holds_real_id()):
            told = _rebuilt(key, facts.recall(session, key, asker.name), actual)
        if told != actual and key.endswith("pid"):
            identity.stands_for(told, actual)
        elif told != actual and isinstance(told, str) and key == "socket.gethostname":
            supplied(session).values.add(("HOSTNAME", told))
            told = session.surroundings.env.get("HOSTNAME", told)
            identity.stands_for(told, actual)
    facts.note(scope, key, _text(told), asker.name)
    return told


def _text(value: Any) -> str:
    if isinstance(value, tuple):  # to go through `platform.uname()` would start a process for its last field
        value = [tuple.__getitem__(value, index) for index in range(5)]
    return json.dumps(value)


def _rebuilt(key: str, text: str | None, actual: Any) -> Any:
    """Return the recorded value as an object like `actual`, or that itself if the tape's is not like it."""
    with suppress(ValueError, TypeError, RecursionError):
        value = json.loads(text or "")
        if isinstance(actual, tuple) and [type(field) for field in value] == [str] * 5:
            return type(actual)(value) if key.startswith("os.") else type(actual)(*value)
        if type(value) is type(actual) is str:
            return value
        if type(value) is type(actual) is int and 0 < value <= (
            _MOST_PROCESSORS if "cpu" in key else 2**31 - 1
        ):
            return value
    return actual
