"""`os.environ`: the variables that the program reads by name, and those that it writes on replay.

A tape's value is only ever the answer to a read by name. Whoever goes through all of the environment, as to
copy it for a child process, gets this machine's, and none of that is recorded.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Role, Scope, callsite, current, fault, require, untracked
from otel_replay._boundary.callsite import Origin, imports_under_way, origin, origins
from otel_replay._boundary.scope import entered
from otel_replay._boundary.supplied import lasting, supplied
from otel_replay._instrumentors.machine import earlier, folders, meanings, unused, variables
from otel_replay._instrumentors.machine.facts import Value

# These read or write one variable, which their caller has named.
_RELAYS = frozenset(
    {
        *(f"os:{name}" for name in ("getenv", "getenvb", "_Environ.setdefault", "_Environ.__ior__")),
        *(f"collections.abc:Mapping.{name}" for name in ("get", "__contains__")),
        *(f"collections.abc:MutableMapping.{name}" for name in ("pop", "update")),
        f"{__name__}:_install_for_replay.<locals>.setdefault",
        "starlette.config:Environ.__getitem__",
        *(f"collections:ChainMap.{name}" for name in ("get", "__getitem__")),
        *(
            f"{module}:expandvars{inner}"
            for module in ("posixpath", "ntpath")
            for inner in ("", ".<locals>.repl")
        ),
    }
)
_FOLDERS = {"HOME": folders.HOME, "USERPROFILE": folders.HOME, "PWD": folders.WORKING}
# What these copy from a file into the environment is the machine's, and not the program's own doing.
_LOADERS = ("dotenv", "environ", "environs")
_FOR_THE_USER = (
    "environ",
    "environs",
    "envparse",
    "click",
    "typer",
)  # they read the names that they are given
_SETTINGS = ("dotenv", "pydantic_settings", "decouple", "starlette")  # instrumented for what they resolve


class _Thread(threading.local):
    def __init__(self) -> None:
        self.listed: deque[dict[Any, Any]] = deque(maxlen=4)  # the very objects that it got as names


_thread = _Thread()


class _Writes:
    """What the program has written to the environment during one replay."""

    def __init__(self) -> None:
        self.before: dict[str, Value] = {}
        self.now: dict[str, Value] = {}


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the class of `os.environ`, and each library that reads settings once it is imported."""
    require(module, "_Environ.__getitem__", "_Environ.__iter__", "environ._data", "environ.decodekey")
    cls = module._Environ
    get, is_finalizing = cls.__getitem__, sys.is_finalizing

    def __getitem__(self: Any, key: Any) -> Any:
        try:
            value = get(self, key)
        except KeyError:
            value = None
        if patch.on and not is_finalizing():
            try:
                value = _read(key, value)
            except Exception as error:
                fault(error, "a variable")
        if value is None:
            raise KeyError(key) from None
        return value

    def __iter__(self: Any) -> Iterator[Any]:
        names = {name: name for name in map(self.decodekey, list(self._data))}
        if not is_finalizing():
            _thread.listed.append(names)
        yield from list(names)

    patch.set(cls, "__getitem__", __getitem__)
    patch.set(cls, "__iter__", __iter__)
    patch.for_replay(_install_for_replay)
    variables.facts.install(patch)
    patch.on_undo(unused.forget)
    patch.later("pydantic_settings", _install_settings)  # first, since its types tell what is a secret
    for library in ("starlette.config", "decouple", "dotenv.main"):
        patch.later(library, _install_files)
    earlier.note_variables()


def _install_files(module: ModuleType, patch: Patcher) -> None:
    from otel_replay._instrumentors.machine import env_files

    env_files.install(module, patch)


def _install_settings(module: ModuleType, patch: Patcher) -> None:
    from otel_replay._instrumentors.machine import settings

    settings.install(module, patch)


def _caller(frame: FrameType) -> tuple[Origin, FrameType]:
    """Return the function that has named the variable, and its frame."""
    found = origins.get(id(frame.f_code)) or origin(frame)
    while found.name in _RELAYS and frame.f_back:
        frame = frame.f_back
        found = origins.get(id(frame.f_code)) or origin(frame)
    return found, frame


def _read(key: Any, here: Any) -> Any:
    """Return what the caller of `os.environ[key]` is told. None is a variable that is not set."""
    if entered() is None and key not in _FOLDERS:
        return here
    try:
        reader, frame = _caller(sys._getframe(2))
    except ValueError:  # native code is the caller
        return here
    if key in _FOLDERS:
        return here and folders.as_recorded(here, _FOLDERS[key])
    if not reader.records_reads:
        return here
    if reader.package in _SETTINGS:
        return None if variables.hidden.get() == key else here
    if _was_listed(key):
        return here
    name, text = os.fsdecode(key), here if here is None else os.fsdecode(here)
    by_library = reader.role is not Role.USER and reader.package not in _FOR_THE_USER
    if (by_library and meanings.steers_a_library(name, text)) or (reader.package and _is_housekeeping(frame)):
        return here
    told = _own_value(name, text, reader)
    if told is _UNWRITTEN:
        told = variables.look_up(name, text, reader.name, by_library=by_library)
    return here if told == text else os.fsencode(told) if told is not None and type(key) is bytes else told


def _was_listed(key: Any) -> bool:
    """Tell whether a name comes from going through the environment, as in `dict(os.environ)`."""
    for names in _thread.listed:
        if names.get(key, names) is key:
            if len(key) == 1:  # Python has one object for such a name, so the next read may be by name
                del names[key]
            return True
    return False


def _is_housekeeping(frame: FrameType) -> bool:
    """Tell whether a library reads as it is imported, or for telemetry. Either may run for real."""
    scope = current()
    if not (imports_under_way or (scope and scope.session.replaying)):
        return False
    return callsite.caller(frame)[0] in (Role.LOOKUP, Role.TELEMETRY)


_UNWRITTEN: Any = object()


def _own_value(name: str, here: Value, reader: Origin) -> Any:
    """On replay, return what the program itself has written to the variable, if it has."""
    scope = current()
    if scope is None or not variables.replay_with_variables(scope):
        return _UNWRITTEN
    written = lasting(scope.session).state(_Writes).now.get(name, _UNWRITTEN)
    if written is _UNWRITTEN:
        return written
    told = here if scope.live else written
    variables.told(scope, name, told, reader.name)
    return told


def _install_for_replay(patch: Patcher) -> None:
    cls: Any = os._Environ
    put, remove = cls.__setitem__, cls.__delitem__

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        scope = current() if patch.on else None
        if scope is None or not variables.replay_with_variables(scope):
            return put(self, key, value)  # type: ignore[no-any-return]
        self.encodekey(key), self.encodevalue(value)  # they raise for what is no text
        if _write(scope, os.fsdecode(key), os.fsdecode(value)):
            put(self, key, value)
        return None

    def __delitem__(self: Any, key: Any) -> None:
        scope = current() if patch.on else None
        if scope is None or not (session := variables.replay_with_variables(scope)):
            return remove(self, key)  # type: ignore[no-any-return]
        is_here, name = self.encodekey(key) in self._data, os.fsdecode(key)
        written = lasting(session).state(_Writes).now
        if not is_here and written.get(name, variables.facts.recorded(session).get(name)) is None:
            raise KeyError(key)
        _write(scope, name, None)
        if is_here:
            remove(self, key)
        return None

    def setdefault(self: Any, key: Any, value: Any) -> Any:
        """Give this machine the default if that is the tape's value, or if a live call may need it."""
        session = variables.replay_with_variables(current()) if patch.on else None
        recorded = variables.facts.recorded(session).get(key) if session and type(value) is str else None
        if session and recorded is not None and (recorded == value or not session.offline):
            with untracked():
                is_missing = key not in self or variables.holds_placeholder(self[key])
            if is_missing and supplied(session).source_of(value) is None:
                put(self, key, value)
        if key not in self:
            self[key] = value
        return self[key]

    patch.set(cls, "setdefault", setdefault)
    patch.set(cls, "__setitem__", __setitem__)
    patch.set(cls, "__delitem__", __delitem__)


def _write(scope: Scope, name: str, value: Value) -> bool:
    """Take note of a write on replay, and tell whether it may reach the real environment.

    What seems to be made from a tape's value is only seen by the program's later reads.
    """
    writer, frame = _caller(sys._getframe(2))
    if writer.package == "otel_replay":
        return True
    if writer.package in _LOADERS:
        return name not in scope.session.surroundings.env
    writes = lasting(scope.session).state(_Writes)
    with untracked():
        here = os.environ.get(name)
    before = writes.before.setdefault(name, here)
    if value == before and not writer.records_reads:  # a mock puts back what it found
        writes.now.pop(name, None)
    else:
        writes.now[name] = value
    if value is None or value == here or value in frame.f_code.co_consts:
        return True
    return supplied(scope.session).source_of(value) is None
