"""Has a recorded process id or host name mean this one, where a replayed program hands it to the system."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, codebase, untracked

_TAKE_AN_ID = "kill killpg getpgid getsid setpgid pidfd_open sched_getaffinity sched_setaffinity".split()  # noqa: SIM905

_real: dict[int | str, Any] = {}  # by the recorded one. A program may keep that longer than its replay lasts.


def stands_for(recorded: int | str, real: int | str) -> None:
    """Say that the program has been told the id or name `recorded` in place of `real`."""
    _real[recorded] = real


def holds_real_id() -> bool:
    """Tell whether a module of the user's, or an object in it, has the real id from before the replay.

    It may compare the two to notice a fork, so it has to go on being told the real one.
    """
    with untracked():
        pid, own = os.getpid(), set(codebase.own_modules().values())
        modules = [vars(it) for it in list(sys.modules.values()) if type(it) is ModuleType]
        modules = [names for names in modules if names.get("__file__") in own]
        values = [value for names in modules for value in list(names.values())]
        homes = {names["__name__"] for names in modules}
        for value in values.copy():
            if type(value).__module__ in homes:
                with suppress(AttributeError):
                    values += object.__getattribute__(value, "__dict__").values()
        return any(type(value) is int and value == pid for value in values)


def install(patch: Patcher) -> None:
    """Patch the functions that take a process id or look up a host."""
    functions = [getattr(os, name) for name in _TAKE_AN_ID if hasattr(os, name)]
    patch.rebind(*(_Translated(it, "os") for it in functions if not isinstance(it, Replacement)))
    # Another instrumentor has replaced some. One replacement on top of another could not be taken off.
    for kind in {type(it) for it in functions if isinstance(it, Replacement)}:
        patch.wrap(kind, "__call__", _translate_first)
    patch.later("socket", _install_socket)
    patch.later("psutil", _install_psutil)


def _install_socket(socket: ModuleType, patch: Patcher) -> None:
    for name in ("gethostbyname", "gethostbyname_ex"):
        patch.wrap(socket, name, _translate)


def _install_psutil(psutil: ModuleType, patch: Patcher) -> None:
    patch.wrap(psutil.Process, "__init__", _translate)
    patch.wrap(psutil, "pid_exists", _translate)


def _translate(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*map(_meant, args), **{name: _meant(value) for name, value in kwargs.items()})


def _translate_first(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*map(_meant, args[:1]), *args[1:], **kwargs)


def _meant(given: Any) -> Any:
    """Return the id or name that the system is to be given. A negative id is that of a group."""
    if type(given) is int and given < 0:
        return -_real.get(-given, -given)
    return _real.get(given, given) if type(given) in (int, str) else given


class _Translated(Replacement):
    """Takes the place of a function whose first argument is a process id."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # by then, Python may have emptied this module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_finalizing():
            return self.__wrapped__(*args, **kwargs)
        return _translate_first(self.__wrapped__, None, args, kwargs)
