"""Which of a sealed process's side effects go through: its housekeeping, and what it has announced."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath

from otel_replay._data.modes import Effect
from otel_replay._guard.kernel import channel, procfs
from otel_replay._guard.kernel.attempts import Attempt
from otel_replay._guard.kernel.channel import Notice
from otel_replay._guard.kernel.seccomp import Held

# What the C library asks about users and hosts, and where it sends the system's log.
_SERVICES = (
    *("/var/run/nscd", "/run/systemd/userdb", "/run/systemd/resolve", "/run/systemd/machine"),
    *("/var/lib/sss/pipes", "/run/nslcd", "/dev/log"),
)
# libuuid keeps a count through this daemon or in these files, and does without if it can't.
_DISPENSABLE = ("/uuidd/request", "/libuuid/clock.txt", "/libuuid/clock-cont.txt")
# Folders of that name hold bytecode, fonts' indexes and compiled GPU programs.
_CACHES = frozenset(
    {
        "__pycache__",
        "fontconfig",
        ".fontconfig",
        ".nv",
        ".triton",
        "mesa_shader_cache",
        "mesa_shader_cache_db",
    }
)
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")

# Children inherit a limit even when they leave their parent, and Linux has ignored this one since 2.4.25.
_RLIMIT_LOCKS, _UNGUARDED = 10, 0x0715EA1


class Permits:
    """What the sealed process and its children may do. They may do anything in the folder `scratch`."""

    def __init__(self, scratch: str) -> None:
        self._own = {os.path.realpath(scratch)}  # with all that they have made, and all below those
        self._services = set(map(os.path.realpath, _SERVICES))
        self._temporary = set(map(os.path.realpath, _TEMPORARY)) - {os.getcwd()}
        self._next: dict[int, set[str]] = {}  # by thread
        self._databases: set[str] = set()
        self._lifted: dict[str, Sequence[str]] = {}
        self._reading: set[str] = set()  # the keys of the lifts that are for read-only steps
        self._starting: set[int] = set()  # the threads that have announced a child

    def note(self, message: bytes) -> None:
        """Take in one of the process's notices."""
        notice, thread, *words = channel.decode(message)
        match notice:
            case Notice.NEXT:
                self._next[int(thread)] = set(words)
            case Notice.DATABASE:
                self._databases.update(words[0] + end for end in ("", "-journal", "-wal", "-shm"))
            case Notice.CHILD:
                self._starting.add(int(thread))
            case Notice.LIFT:
                self._lifted[words[0]] = words[1:]
            case Notice.READING:
                self._lifted[words[0]] = words[1:]
                self._reading.add(words[0])
            case Notice.LOWER:
                self._reading.discard(words[0])
                self._lifted.pop(words[0], None)

    def cover(self, call: Held, attempt: Attempt) -> bool:
        """Tell whether one of the call's side effects may happen."""
        announced = self._next.get(call.thread, set())
        if attempt.given and announced & {attempt.given, channel.descriptor_name(call.integer(0))}:
            return True
        return self._is_housekeeping(attempt) or _is_unguarded(call.thread)

    def is_lifted(self, effect: Effect, by_users_code: bool = False) -> bool:
        """Tell whether a live step may have `effect` now, so that any thread's call could be its own.

        A write `by_users_code` outside the step is not taken for that of a read-only one.
        """
        keys = {key for key, effects in self._lifted.items() if effect in effects}
        return bool(keys - self._reading if by_users_code and effect is Effect.FILES else keys)

    def _is_housekeeping(self, attempt: Attempt) -> bool:
        if not attempt.path:
            return False
        path = PurePath(attempt.path)
        places = {attempt.path, *map(str, path.parents)}
        if places & self._own:
            return True
        if attempt.effect is Effect.NETWORK:
            return bool(places & self._services)
        is_temporary = attempt.exclusive and str(path.parent) in self._temporary
        return is_temporary or attempt.path in self._databases or not _CACHES.isdisjoint(path.parts)

    def spend(self, call: Held, attempts: Iterable[Attempt]) -> None:
        """Note that a call has been let through."""
        self._own.update(attempt.path for attempt in attempts if attempt.new)
        if channel.port_name(channel.LOOK_UP_PORT) not in self._next.get(call.thread, ()):
            self._next.pop(call.thread, None)

    def on_execute(self, child: int) -> None:
        """Mark a child that is about to run its program, if it was announced as one that nothing guards."""
        with suppress(OSError, ValueError):  # it has ended, or its limit can't be set
            parent = procfs.field(child, "PPid")
            starters = [each for each in self._starting if os.path.exists(f"/proc/{parent}/task/{each}")]
            if starters and not _is_unguarded(child):
                self._starting.remove(starters[0])
                hard = resource.prlimit(child, _RLIMIT_LOCKS)[1]
                resource.prlimit(child, _RLIMIT_LOCKS, (_UNGUARDED, hard))


def is_dispensable(attempt: Attempt) -> bool:
    """Tell whether an attempt is none of the program's, and may simply fail."""
    return attempt.path.endswith(_DISPENSABLE)


def _is_unguarded(thread: int) -> bool:
    return resource.prlimit(thread, _RLIMIT_LOCKS)[0] == _UNGUARDED
