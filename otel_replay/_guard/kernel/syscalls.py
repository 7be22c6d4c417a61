"""Linux's system calls that can have a side effect, and which of their arguments say on what."""

from __future__ import annotations

import os
from enum import Enum, auto
from typing import NamedTuple

WRITING_OR_CREATING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# By `os.uname().machine`: the kernel's AUDIT_ARCH value, and the numbers of `seccomp` and `tgkill`.
MACHINES = {"x86_64": (0xC000003E, 317, 234), "aarch64": (0xC00000B7, 277, 131)}
IO_URING_SETUP = 425


class Act(Enum):
    """What a system call does."""

    OPEN = auto()
    CREATE = auto()
    DELETE = auto()
    MOVE = auto()
    LINK = auto()
    CHANGE = auto()
    WRITE = auto()  # to a descriptor; this and the next matter only for one that was inherited
    SHARE = auto()  # copies or maps a descriptor, so that writes to it can no longer be seen
    BIND = auto()
    CONNECT = auto()
    SEND = auto()
    SIGNAL = auto()
    EXECUTE = auto()


class Syscall(NamedTuple):
    """One system call. Its arguments are given by their positions."""

    name: str
    numbers: tuple[int | None, int | None]  # on each of `MACHINES`
    act: Act
    # For each thing that it acts on: a descriptor, a path, or a path within the descriptor's folder.
    places: tuple[tuple[int | None, int | None], ...] = ()
    detail: int | None = None  # the flags of an `open`, or the number of a signal


_PATH, _AT, _DESCRIPTOR = ((None, 0),), ((0, 1),), ((0, None),)
_TWO_PATHS, _TWO_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))

_SYSCALLS = (
    Syscall("open", (2, None), Act.OPEN, _PATH, 1),
    Syscall("creat", (85, None), Act.OPEN, _PATH),
    Syscall("openat", (257, 56), Act.OPEN, _AT, 2),
    Syscall("openat2", (437, 437), Act.OPEN, _AT),
    Syscall("mkdir", (83, None), Act.CREATE, _PATH),
    Syscall("mkdirat", (258, 34), Act.CREATE, _AT),
    Syscall("mknod", (133, None), Act.CREATE, _PATH),
    Syscall("mknodat", (259, 33), Act.CREATE, _AT),
    Syscall("symlink", (88, None), Act.CREATE, ((None, 1),)),
    Syscall("symlinkat", (266, 36), Act.CREATE, ((1, 2),)),
    Syscall("unlink", (87, None), Act.DELETE, _PATH),
    Syscall("unlinkat", (263, 35), Act.DELETE, _AT),
    Syscall("rmdir", (84, None), Act.DELETE, _PATH),
    Syscall("rename", (82, None), Act.MOVE, _TWO_PATHS),
    Syscall("renameat", (264, 38), Act.MOVE, _TWO_AT),
    Syscall("renameat2", (316, 276), Act.MOVE, _TWO_AT),
    Syscall("link", (86, None), Act.LINK, _TWO_PATHS),
    Syscall("linkat", (265, 37), Act.LINK, _TWO_AT),
    Syscall("truncate", (76, 45), Act.CHANGE, _PATH),
    Syscall("chmod", (90, None), Act.CHANGE, _PATH),
    Syscall("fchmod", (91, 52), Act.CHANGE, _DESCRIPTOR),
    Syscall("fchmodat", (268, 53), Act.CHANGE, _AT),
    Syscall("fchmodat2", (452, 452), Act.CHANGE, _AT),
    Syscall("chown", (92, None), Act.CHANGE, _PATH),
    Syscall("lchown", (94, None), Act.CHANGE, _PATH),
    Syscall("fchown", (93, 55), Act.CHANGE, _DESCRIPTOR),
    Syscall("fchownat", (260, 54), Act.CHANGE, _AT),
    Syscall("utime", (132, None), Act.CHANGE, _PATH),
    Syscall("utimes", (235, None), Act.CHANGE, _PATH),
    Syscall("futimesat", (261, None), Act.CHANGE, _AT),
    Syscall("utimensat", (280, 88), Act.CHANGE, _AT),
    Syscall("setxattr", (188, 5), Act.CHANGE, _PATH),
    Syscall("lsetxattr", (189, 6), Act.CHANGE, _PATH),
    Syscall("fsetxattr", (190, 7), Act.CHANGE, _DESCRIPTOR),
    Syscall("setxattrat", (463, 463), Act.CHANGE, _AT),
    Syscall("removexattr", (197, 14), Act.CHANGE, _PATH),
    Syscall("lremovexattr", (198, 15), Act.CHANGE, _PATH),
    Syscall("fremovexattr", (199, 16), Act.CHANGE, _DESCRIPTOR),
    Syscall("removexattrat", (466, 466), Act.CHANGE, _AT),
    Syscall("write", (1, 64), Act.WRITE, _DESCRIPTOR),
    Syscall("writev", (20, 66), Act.WRITE, _DESCRIPTOR),
    Syscall("pwrite64", (18, 68), Act.WRITE, _DESCRIPTOR),
    Syscall("pwritev", (296, 70), Act.WRITE, _DESCRIPTOR),
    Syscall("pwritev2", (328, 287), Act.WRITE, _DESCRIPTOR),
    Syscall("ftruncate", (77, 46), Act.WRITE, _DESCRIPTOR),
    Syscall("fallocate", (285, 47), Act.WRITE, _DESCRIPTOR),
    Syscall("sendfile", (40, 71), Act.WRITE, _DESCRIPTOR),
    Syscall("splice", (275, 76), Act.WRITE, ((2, None),)),
    Syscall("copy_file_range", (326, 285), Act.WRITE, ((2, None),)),
    Syscall("dup", (32, 23), Act.SHARE, _DESCRIPTOR),
    Syscall("dup2", (33, None), Act.SHARE, _DESCRIPTOR),
    Syscall("dup3", (292, 24), Act.SHARE, _DESCRIPTOR),
    Syscall("fcntl", (72, 25), Act.SHARE, _DESCRIPTOR),
    Syscall("mmap", (9, 222), Act.SHARE, ((4, None),)),
    Syscall("bind", (49, 200), Act.BIND),
    Syscall("connect", (42, 203), Act.CONNECT),
    Syscall("sendto", (44, 206), Act.SEND, _DESCRIPTOR),
    Syscall("sendmsg", (46, 211), Act.SEND, _DESCRIPTOR),
    Syscall("sendmmsg", (307, 269), Act.SEND, _DESCRIPTOR),
    Syscall("kill", (62, 129), Act.SIGNAL, detail=1),
    Syscall("tkill", (200, 130), Act.SIGNAL, detail=1),
    Syscall("tgkill", (234, 131), Act.SIGNAL, detail=2),
    Syscall("rt_sigqueueinfo", (129, 138), Act.SIGNAL, detail=1),
    Syscall("rt_tgsigqueueinfo", (297, 240), Act.SIGNAL, detail=2),
    Syscall("pidfd_send_signal", (424, 424), Act.SIGNAL, detail=1),
    Syscall("execve", (59, 221), Act.EXECUTE),
    Syscall("execveat", (322, 281), Act.EXECUTE),
)


def by_number(machine: str) -> dict[int, Syscall]:
    """Return the system calls that one of `MACHINES` has."""
    column = list(MACHINES).index(machine)
    return {number: call for call in _SYSCALLS if (number := call.numbers[column]) is not None}
