"""Seals the calling process, which is Linux's and exists only to replay."""

from __future__ import annotations

import _thread
import faulthandler
import fcntl
import os
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from otel_replay._boundary import untracked
from otel_replay._guard.kernel import channel, notices, seccomp, stacks, syscalls
from otel_replay._guard.kernel.channel import Notice

_LOWEST_DESCRIPTOR = 200  # ours stay clear of the numbers that a program counts on
_MOST_INHERITED = 100  # a jump in the filter is at most 255 instructions long


class Unavailable(Exception):
    """The process can't be sealed. The message says why, in a clause."""


def seal(folder: str, on_refusal: Callable[[str], None]) -> None:
    """Hand this process's side effects to the command whose folder that is, or raise `Unavailable`.

    Call it once Python's guard is installed. Another thread calls `on_refusal` with the first refusal.
    """
    if os.uname().machine not in syscalls.MACHINES or sys.maxsize < 2**32:
        raise Unavailable("the kernel's needs a 64-bit Python on x86-64 or ARM")
    inherited = _inherited()
    with ExitStack() as on_failure:
        try:
            command = on_failure.enter_context(_greet(folder, inherited))
            listener = seccomp.install(command.fileno(), inherited)
        except (OSError, ImportError) as error:
            why = getattr(error, "strerror", error)
            raise Unavailable(f"the kernel's could not be set up: {why}") from None
        on_failure.pop_all()
    reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    try:
        socket.send_fds(command, [b"listener"], [listener, reading])
    finally:
        os.close(listener)
        os.close(reading)
    faulthandler.register(stacks.SIGNAL, _moved_up(writing), all_threads=False)
    descriptor = command.detach()
    notices.start(descriptor)
    _thread.start_new_thread(_await_refusal, (descriptor, on_refusal))


def _greet(folder: str, inherited: list[int]) -> socket.socket:
    """Connect to the command, and wait until it has found that it can see into this process."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as command, channel.address(folder) as address:
        command.setblocking(True)
        command.connect(address)
        library = os.path.dirname(os.__file__)
        command.send(channel.encode(Notice.HELLO, str(os.getpid()), library, *map(str, inherited)))
        if not command.recv(channel.LONGEST):
            raise PermissionError(0, "the command may not look into this process")
        return socket.socket(fileno=_moved_up(command.detach()))


def _moved_up(descriptor: int) -> int:
    with suppress(OSError):  # the limit on open files is lower
        low, descriptor = descriptor, fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
        os.close(low)
    return descriptor


def _inherited() -> list[int]:
    """Return the descriptors of files and sockets that are open for writing, but for the standard streams."""
    opened = {}
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                opened[descriptor] = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
    streams = [status for descriptor, (status, _) in opened.items() if descriptor <= 2]
    return [
        descriptor
        for descriptor, (status, flags) in opened.items()
        if flags & syscalls.WRITING_OR_CREATING
        and (stat.S_ISREG(status.st_mode) or stat.S_ISSOCK(status.st_mode))
        and not any(os.path.samestat(status, stream) for stream in streams)
    ][:_MOST_INHERITED]


def _await_refusal(descriptor: int, on_refusal: Callable[[str], None]) -> None:
    with untracked(), suppress(OSError):  # the program has closed every descriptor
        if text := os.read(descriptor, channel.LONGEST):
            on_refusal(os.fsdecode(text))
