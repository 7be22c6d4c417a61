"""Has a recorded process id mean this process, where the program hands it to the system on replay."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, Session, codebase, untracked

_TAKE_AN_ID = "kill killpg getpgid getsid setpgid pidfd_open sched_getaffinity sched_setaffinity".split()  # noqa: SIM905

_real: dict[int, int] = {}  # by recorded id. The program may keep one for longer than its replay lasts.


def stands_for(recorded: int, real: int) -> None:
    """Say that the program has been told the id `recorded` in place of `real`."""
    _real[recorded] = real


def is_held(session: Session) -> bool:
    """Tell whether a module of the user's, or an object in it, has the real id from before the replay.

    It may compare the two to notice a fork, so it has to go on being told the real one.
    """
    import sys

    with untracked():
        pid, own = os.getpid(), set(codebase.own_modules().values())
        modules = [vars(it) for it in list(sys.modules.values()) if type(it) is ModuleType]
        values = [
            value for names in modules if names.get("__file__") in own for value in list(names.values())
        ]
        names = {names["__name__"] for names in modules if names.get("__file__") in own}
        for value in values.copy():
            if type(value).__module__ in names:
                values += getattr(value, "__dict__", {}).values()
        return any(type(value) is int and value == pid for value in values)


def install(patch: Patcher) -> None:
    """Patch the functions that take a process id."""
    patch.rebind(*(_ById(getattr(os, name), "os") for name in _TAKE_AN_ID if hasattr(os, name)))
    patch.later("psutil", _install_psutil)


def _install_psutil(psutil: ModuleType, patch: Patcher) -> None:
    def translate(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        return wrapped(*map(_meant, args), **{name: _meant(value) for name, value in kwargs.items()})

    patch.wrap(psutil.Process, "__init__", translate)
    patch.wrap(psutil, "pid_exists", translate)


def _meant(pid: Any) -> Any:
    """Return the id that the system is to be given. A negative one is that of a group."""
    if type(pid) is not int or abs(pid) not in _real:
        return pid
    return _real[pid] if pid > 0 else -_real[-pid]


class _ById(Replacement):
    """Takes the place of a function whose first argument is a process id."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*map(_meant, args[:1]), *args[1:], **kwargs)
