"""Tells the `replay` command which of the calls that the kernel holds are meant to happen.

In a process that is not sealed, all of this does nothing.
"""

from __future__ import annotations

import itertools
import os
import sys
from _thread import get_native_id
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from otel_replay._boundary import callsite, guarding, untracked
from otel_replay._data.modes import Effect
from otel_replay._guard.kernel import channel
from otel_replay._guard.kernel.channel import Notice
from otel_replay._guard.kernel.syscalls import WRITING_OR_CREATING

_channel: int | None = None
_keys = itertools.count()


def start(descriptor: int) -> None:
    """Announce from now on, over that socket, each call that Python's guard lets through.

    Call this after the guard is installed: Python calls no later audit hook once one has raised.
    """
    global _channel
    _channel, watched = descriptor, _EVENTS

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in watched:
            watched[event](*arguments)

    sys.addaudithook(audit)


@contextmanager
def lifted(*effects: Effect, read_only: bool = False) -> Iterator[None]:
    """Let native code have those effects while the block runs.

    The kernel can't tell whom another thread or a child works for, so their calls pass too, and the report
    names them. With `read_only`, the user's code outside the block can't write.
    """
    key = f"{get_native_id()}.{next(_keys)}"
    _send(Notice.READING if read_only else Notice.LIFT, key, *effects)
    try:
        yield
    finally:
        _send(Notice.LOWER, key)


def _send(notice: Notice, *words: str) -> None:
    if _channel is not None:
        with suppress(OSError, ValueError), untracked():  # the call is then judged like a native one
            os.write(_channel, channel.encode(notice, str(get_native_id()), *words))


def _name(place: Any) -> str:
    return channel.descriptor_name(place) if isinstance(place, int) else os.fsdecode(place)


def _open(path: Any, _mode: Any, flags: int) -> None:
    if flags & WRITING_OR_CREATING and not isinstance(path, int):
        _send(Notice.NEXT, _name(path))


def _paths(count: int, *arguments: Any) -> None:
    _send(Notice.NEXT, *map(_name, arguments[:count]))


def _socket(sock: Any, _address: Any) -> None:
    _send(Notice.NEXT, _name(sock.fileno()))


def _look_up(_host: Any, port: Any = None, *_: Any) -> None:
    # To sort a name's addresses, the C library connects a datagram socket to each, and sends nothing.
    _send(Notice.NEXT, channel.port_name(channel.LOOK_UP_PORT), channel.port_name(port))


def _database(database: Any) -> None:
    name = os.fsdecode(database)
    with suppress(OSError, ValueError), untracked():
        path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        _send(Notice.DATABASE, os.path.realpath(path))


def _child(*_: Any) -> None:
    """Leave a child alone, unless it is the program's own, which only `--allow processes` lets start."""
    guard = guarding()
    if guard is None or Effect.PROCESSES not in guard.allow or callsite.housekeeping(sys._getframe()):
        _send(Notice.CHILD)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _open,
    **dict.fromkeys(
        ("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod", "os.chown", "os.utime"),
        partial(_paths, 1),
    ),
    **dict.fromkeys(("os.setxattr", "os.removexattr"), partial(_paths, 1)),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), partial(_paths, 2)),
    "sqlite3.connect": _database,
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg"), _socket),
    **dict.fromkeys(
        ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"), _look_up
    ),
    "os.kill": lambda process, _signal: _send(Notice.NEXT, channel.process_name(process)),
    "os.killpg": lambda group, _signal: _send(Notice.NEXT, channel.process_name(-group)),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), _child),
}
