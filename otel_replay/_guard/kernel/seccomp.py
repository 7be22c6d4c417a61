"""The kernel's interface for holding system calls, as seccomp(2) and seccomp_unotify(2) describe it."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
from collections.abc import Collection
from typing import NamedTuple

from otel_replay._guard.kernel import syscalls
from otel_replay._guard.kernel.syscalls import Act, Syscall

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16

_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_FLAGS = 0x1 | 0x4 | 0x8 | 0x10  # TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH, which needs Linux 5.7

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102  # the last as every kernel accepts it
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1


class Held(NamedTuple):
    """A system call that waits for its answer."""

    id: int
    thread: int
    syscall: Syscall
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        """Return an argument that C declares as `int`."""
        return (self.arguments[position] + 2**31) % 2**32 - 2**31


def install(channel: int, inherited: Collection[int]) -> int:
    """Have the kernel hold the calls of this process and its children, for good. Return the listener.

    The listener is to be sent over `channel`. Writes are held only for the descriptors in `inherited`.
    """
    import ctypes

    machine = os.uname().machine
    code = b"".join(_program(machine, channel, inherited))
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    libc.prctl(_NO_NEW_PRIVILEGES, *map(word, (1, 0, 0, 0)))
    listener: int = libc.syscall(*map(word, (syscalls.MACHINES[machine][1], _SET_FILTER, _FLAGS)), program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return listener


def _program(machine: str, channel: int, inherited: Collection[int]) -> list[bytes]:
    """Return the filter, in classic BPF."""
    program = [_step(_LOAD, _MACHINE_AT), _step(_IF_EQUAL, syscalls.MACHINES[machine][0], 1, 0)]
    program += [_step(_RETURN, _ALLOW), _step(_LOAD, _NUMBER_AT)]
    # What goes through io_uring makes no system call. Its users do without it, as on an older kernel.
    program += [_step(_IF_EQUAL, syscalls.IO_URING_SETUP, 0, 1), _step(_RETURN, _FAIL | errno.ENOSYS)]
    for number, call in syscalls.by_number(machine).items():
        rule = _rule(call, channel, inherited)
        program += [_step(_IF_EQUAL, number, 0, len(rule)), *rule]
    return [*program, _step(_RETURN, _ALLOW)]


def _rule(call: Syscall, channel: int, inherited: Collection[int]) -> list[bytes]:
    """Return the instructions that decide whether a call is held."""
    allow, hold = _step(_RETURN, _ALLOW), _step(_RETURN, _HOLD)
    if call.act is Act.OPEN and call.detail is not None:
        return [*_when(call.detail, _IF_ANY_BIT, [syscalls.WRITING_OR_CREATING], hold), allow]
    if call.act in (Act.WRITE, Act.SHARE):
        return [*_when(call.places[0][0] or 0, _IF_EQUAL, inherited, hold), allow]
    if call.name == "sendto":  # without an address, it uses a connection that has been judged
        return [*_when(5, _IF_ANY_BIT, [2**32 - 1], hold), *_when(0, _IF_EQUAL, inherited, hold), allow]
    if call.name == "sendmsg":
        return [*_when(0, _IF_EQUAL, [channel], allow), hold]
    if call.act is Act.SIGNAL:
        return [*_when(0, _IF_EQUAL, [os.getpid()], allow), hold]
    return [hold]


def _when(position: int, test: int, values: Collection[int], outcome: bytes) -> list[bytes]:
    """Return instructions that end in `outcome` if an argument's lower half passes `test` for any value."""
    tests = [step for value in values for step in (_step(test, value, 0, 1), outcome)]
    return [_step(_LOAD, _ARGUMENTS_AT + 8 * position), *tests] if tests else []


def _step(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


class Listener:
    """The other end of a filter. Once it is closed, each call that would be held fails with ENOSYS."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._syscalls = syscalls.by_number(os.uname().machine)

    def receive(self) -> Held | None:
        """Return the call that `poll` has announced, or None if a signal has interrupted it since."""
        buffer = bytearray(_NOTIFICATION.size)
        if not self._control(_RECEIVE, buffer):
            return None
        id_, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return Held(id_, thread, self._syscalls[number], tuple(arguments))

    def still_holds(self, call: Held) -> bool:
        """Tell whether the call is still waiting, so that what was read of its memory is right."""
        return self._control(_IS_VALID, bytearray(struct.pack("Q", call.id)))

    def release(self, call: Held) -> bool:
        """Let the call happen. Return False if it was no longer waiting."""
        return self._control(_SEND, bytearray(_RESPONSE.pack(call.id, 0, 0, _CONTINUE)))

    def deny(self, call: Held) -> None:
        """Have the call fail with EACCES."""
        self._control(_SEND, bytearray(_RESPONSE.pack(call.id, 0, -errno.EACCES, 0)))

    def _control(self, request: int, buffer: bytearray) -> bool:
        while True:
            try:
                fcntl.ioctl(self.descriptor, request, buffer)
            except FileNotFoundError:
                return False
            except InterruptedError:
                continue
            return True


def signal_thread(process: int, thread: int, number: int) -> None:
    """Send a signal to one thread of another process, if that is still there."""
    import ctypes

    tgkill = syscalls.MACHINES[os.uname().machine][2]
    ctypes.CDLL(None).syscall(*map(ctypes.c_long, (tgkill, process, thread, number)))
