"""What /proc shows of a thread of another process. Each function raises `OSError` if it may not look."""

from __future__ import annotations

import os
import re
from pathlib import Path

_AT_WORKING_FOLDER = -100
_LONGEST_PATH = 4096
# These lead elsewhere for each process that follows them.
_OWN = {
    "/proc/self/": "",
    "/proc/thread-self/": "",
    "/dev/fd/": "fd/",
    "/dev/stdout/": "fd/1/",
    "/dev/stderr/": "fd/2/",
}


def memory(thread: int, address: int, size: int) -> bytes:
    """Return `size` bytes of the thread's memory, or as many as there are at that address."""
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)


def text(thread: int, address: int) -> str:
    """Return the path at that address, which is empty for a null pointer."""
    return os.fsdecode(memory(thread, address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""


def locate(thread: int, name: str, descriptor: int | None = None, *, follow: bool) -> str:
    """Return the real path that `name` has for the thread, within that descriptor's folder if one is given.

    An empty name stands for the descriptor itself. `follow` says whether a link stands for its target.
    """
    for prefix, inside in _OWN.items():
        if f"{name}/".startswith(prefix):
            name = f"/proc/{thread}/{inside}{name[len(prefix) :]}"
    start = "cwd" if descriptor in (None, _AT_WORKING_FOLDER) else f"fd/{descriptor}"
    path = os.path.join(f"/proc/{thread}/{start}", name).rstrip("/") or "/"
    parent, last = os.path.split(path)
    if follow or not name or last in (".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(parent), last)


def identity(thread: int, descriptor: int) -> tuple[int, int] | None:
    """Return the device and inode of what a descriptor has open, or None if it is closed."""
    try:
        status = os.stat(f"/proc/{thread}/fd/{descriptor}")
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def field(thread: int, name: str, file: str = "status") -> str:
    """Return the value of a line in one of the thread's files, such as "PPid" in its status."""
    found = re.search(rf"^{name}:\s*(.*)$", Path(f"/proc/{thread}/{file}").read_text("latin-1"), re.MULTILINE)
    return found[1] if found else ""


def descends(thread: int, ancestor: int) -> bool:
    """Tell whether a thread belongs to the process `ancestor`, or to one that that has started."""
    process = int(field(thread, "Tgid"))
    while process not in (0, ancestor):
        process = int(field(process, "PPid"))
    return process == ancestor


def has_signal(thread: int, mask: str, signal: int) -> bool:
    """Tell whether a signal is in one of the thread's sets: "SigCgt" has a handler, "SigBlk" is blocked."""
    return bool(int(field(thread, mask), 16) >> (signal - 1) & 1)


def is_datagram(thread: int, descriptor: int) -> bool:
    """Tell whether a descriptor is a UDP socket."""
    return os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname").startswith(b"UDP")


def receives_datagrams(thread: int, port: int) -> bool:
    """Tell whether any UDP socket on the thread's machine has that port."""
    tables = (table.read_text() for table in Path(f"/proc/{thread}/net").glob("udp*"))
    return any(re.search(rf"^ *\d+: \w+:{port:04X} ", table, re.MULTILINE) for table in tables)
