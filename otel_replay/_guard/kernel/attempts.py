"""Works out which side effects a held system call would have."""

from __future__ import annotations

import fcntl
import ipaddress
import mmap
import os
import socket
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from otel_replay._data.modes import Effect
from otel_replay._guard.kernel import channel, procfs
from otel_replay._guard.kernel.seccomp import Held
from otel_replay._guard.kernel.syscalls import WRITING_OR_CREATING, Act

_VERBS = {Act.DELETE: "delete", Act.CHANGE: "change", Act.MOVE: "move", Act.LINK: "link to"}
_MESSAGE_SIZE, _MOST_MESSAGES = 64, 1024  # of `struct mmsghdr`, and of those that one call sends
_LONGEST_ADDRESS = 128


class Attempt(NamedTuple):
    """One side effect of a system call."""

    effect: Effect
    action: str  # as in "delete '/srv/shop.db'"
    given: str = ""  # the name by which a notice would have announced it
    path: str = ""  # the real path of the file or socket, if it has one
    new: bool = False  # there is nothing at that path yet
    exclusive: bool = False  # the call fails if there is, as for a temporary file


def of(call: Held, process: int, inherited: Collection[object]) -> Iterator[Attempt]:
    """Yield the call's side effects, but for those that reach nothing or stay within the sealed `process`.

    `inherited` has the identities of the files and sockets that the process was given open.
    """
    act = call.syscall.act
    if act in (Act.WRITE, Act.SHARE, Act.SEND):
        yield from _on_descriptor(call, inherited)
    if act in (Act.BIND, Act.CONNECT, Act.SEND):
        for address in _addresses(call):
            yield from _on_address(call, address)
    elif act is Act.SIGNAL:
        yield from _signal(call, process)
    elif act is Act.OPEN:
        yield from _open(call)
    elif act is Act.CREATE or act in _VERBS:
        yield from _on_paths(call)


def _place(call: Held, index: int, *, follow: bool) -> tuple[str, str]:
    """Return one of the call's files, as it was given and as a real path."""
    folder, position = call.syscall.places[index]
    descriptor = None if folder is None else call.integer(folder)
    name = "" if position is None else procfs.text(call.thread, call.arguments[position])
    given = name or channel.descriptor_name(descriptor or 0)
    return given, procfs.locate(call.thread, name, descriptor, follow=follow)


def _open(call: Held) -> Iterator[Attempt]:
    flags = WRITING_OR_CREATING if call.syscall.detail is None else call.integer(call.syscall.detail)
    if call.syscall.name == "openat2":
        (flags,) = struct.unpack("Q", procfs.memory(call.thread, call.arguments[2], 8))
    if not flags & WRITING_OR_CREATING or flags & os.O_TMPFILE == os.O_TMPFILE:
        return
    given, path = _place(call, 0, follow=True)
    exclusive = bool(flags & os.O_CREAT and flags & os.O_EXCL)
    try:
        mode = os.stat(path).st_mode
    except OSError:
        if flags & os.O_CREAT and not _is_nameless(path):
            yield Attempt(Effect.FILES, f"create {path!r}", given, path, True, exclusive)
        return
    keeps = not (stat.S_ISCHR(mode) or stat.S_ISDIR(mode))  # unlike a terminal, /dev/null or a GPU
    if (
        keeps
        and flags & WRITING_OR_CREATING != os.O_CREAT
        and not exclusive
        and not _is_stream(call.thread, path)
    ):
        yield Attempt(Effect.FILES, f"write to {path!r}", given, path)


def _is_nameless(path: str) -> bool:
    """Tell whether a descriptor's link has led to a pipe, a socket or a file that is in no folder."""
    return path.endswith(" (deleted)") or (path.startswith("/proc/") and path.endswith("]"))


def _is_stream(thread: int, path: str) -> bool:
    """Tell whether `path` is where the command's output goes, or the thread's own part of /proc."""
    status = os.stat(path)
    if (status.st_dev, status.st_ino) in (procfs.identity(os.getpid(), stream) for stream in (1, 2)):
        return True
    return path.startswith((f"/proc/{thread}/", f"/proc/{procfs.field(thread, 'Tgid')}/"))


def _on_paths(call: Held) -> Iterator[Attempt]:
    act = call.syscall.act
    given, path = _place(call, 0, follow=act is Act.CHANGE)
    exists = os.path.lexists(path)
    if act is Act.CREATE:
        if not exists:
            yield Attempt(Effect.FILES, f"create {path!r}", given, path, True, True)
        return
    if exists:
        yield Attempt(Effect.FILES, f"{_VERBS[act]} {path!r}", given, path)
    if act is Act.LINK or (act is Act.MOVE and exists):
        given, path = _place(call, 1, follow=False)
        new = not os.path.lexists(path)
        if new or act is Act.MOVE:
            action = f"{'create' if new else 'replace'} {path!r}"
            yield Attempt(Effect.FILES, action, given, path, new, act is Act.LINK)


def _on_descriptor(call: Held, inherited: Collection[object]) -> Iterator[Attempt]:
    descriptor, name = call.integer(call.syscall.places[0][0] or 0), call.syscall.name
    if not inherited or procfs.identity(call.thread, descriptor) not in inherited:
        return
    if name == "fcntl" and call.integer(1) not in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        return
    if name == "mmap" and not (call.integer(2) & mmap.PROT_WRITE and call.integer(3) & mmap.MAP_SHARED):
        return
    path = os.readlink(f"/proc/{call.thread}/fd/{descriptor}")
    if not path.startswith("socket:"):
        if not _is_nameless(path):
            yield Attempt(Effect.FILES, f"write to {path!r}, inherited as descriptor {descriptor}", path=path)
    elif call.syscall.act is not Act.SHARE:  # a server copies the socket that it is to listen on
        yield Attempt(Effect.NETWORK, f"send on the socket inherited as descriptor {descriptor}")


def _addresses(call: Held) -> Iterator[bytes]:
    """Yield each `struct sockaddr` that the call names."""
    name, arguments = call.syscall.name, call.arguments
    if name in ("sendmsg", "sendmmsg"):
        count = min(call.integer(2), _MOST_MESSAGES) if name == "sendmmsg" else 1
        heads = (procfs.memory(call.thread, arguments[1] + at * _MESSAGE_SIZE, 12) for at in range(count))
        places = [struct.unpack("QI", head) for head in heads]
    else:
        at = 4 if name == "sendto" else 1
        places = [(arguments[at], call.integer(at + 1))]
    for address, size in places:
        if address and 2 < size <= _LONGEST_ADDRESS:
            yield procfs.memory(call.thread, address, size)


def _on_address(call: Held, address: bytes) -> Iterator[Attempt]:
    act, descriptor = call.syscall.act, call.integer(0)
    given, verb = channel.descriptor_name(descriptor), "connect to" if act is Act.CONNECT else "send to"
    (family,) = struct.unpack_from("H", address)
    if family == socket.AF_UNIX and address[2]:
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        path = procfs.locate(call.thread, name, follow=True)
        if act is not Act.BIND:
            yield Attempt(Effect.NETWORK, f"{verb} {path!r}", given, path)
        elif not os.path.lexists(path):
            yield Attempt(Effect.FILES, f"create {path!r}", given, path, True, True)
    elif act is Act.BIND or family in (socket.AF_UNSPEC, socket.AF_NETLINK):
        return
    elif family in (socket.AF_INET, socket.AF_INET6):
        yield from _on_host(call, address, family, verb)
    else:
        shown = "@" + os.fsdecode(address[3:]).rstrip("\0") if family == socket.AF_UNIX else "a socket"
        yield Attempt(Effect.NETWORK, f"{verb} {shown!r}", given)


def _on_host(call: Held, address: bytes, family: int, verb: str) -> Iterator[Attempt]:
    port, descriptor = int.from_bytes(address[2:4]), call.integer(0)
    host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
    host = getattr(host, "ipv4_mapped", None) or host
    shown = repr(f"{host}:{port}")
    if port == channel.LOOK_UP_PORT:
        yield Attempt(Effect.NETWORK, f"look up a name at {shown}", channel.port_name(port))
    elif call.syscall.act is Act.SEND or not procfs.is_datagram(call.thread, descriptor):
        yield Attempt(Effect.NETWORK, f"{verb} {shown}", channel.descriptor_name(descriptor))
    # Connecting a datagram socket sends nothing, but what is written to it afterwards can't be seen.
    elif port and (
        not (host.is_loopback or host.is_unspecified) or procfs.receives_datagrams(call.thread, port)
    ):
        yield Attempt(Effect.NETWORK, f"send to {shown}", channel.port_name(port))


def _signal(call: Held, process: int) -> Iterator[Attempt]:
    target, number = call.integer(0), call.integer(call.syscall.detail or 0)
    with suppress(FileNotFoundError, ProcessLookupError):  # it has ended, and the call will fail by itself
        if call.syscall.name == "pidfd_send_signal":
            target = int(procfs.field(call.thread, "Pid", f"fdinfo/{target}") or 0)
            if target < 0:
                return
        leader = abs(target) or os.getpgid(call.thread)
        own = leader == int(procfs.field(call.thread, "Tgid"))
        if number and not own and not procfs.descends(leader, process):
            whom = f"process {target}" if target > 0 else f"the process group {leader}"
            yield Attempt(Effect.PROCESSES, f"send signal {number} to {whom}", channel.process_name(target))
