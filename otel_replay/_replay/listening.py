"""Recognises a server that this process has started, as a test does on a port that the system assigns."""

from __future__ import annotations

import os
import socket
import stat
from contextlib import suppress
from pathlib import Path

_LISTENS = "0A"  # the state of a socket in /proc/net/tcp


def is_ours(port: int) -> bool:
    """Tell whether this process listens on that port or, on Linux, one that descends from it."""
    return _is_bound_here(port) or _is_bound_below(port)


def _is_bound_here(port: int) -> bool:
    for name in _listed("/dev/fd"):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                # With this flag, where there is one, Python leaves the descriptor's blocking mode alone.
                kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
                with socket.socket(socket.AF_INET, kind, 0, os.dup(int(name))) as copy:
                    address = copy.getsockname()
                if isinstance(address, tuple) and address[1] == port:
                    return True
    return False


def _is_bound_below(port: int) -> bool:
    sockets = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(table).read_text("ascii").splitlines())
            sockets |= {
                f"socket:[{r[9]}]" for r in rows if r[1].endswith(f":{port:04X}") and r[3] == _LISTENS
            }
    for process in filter(_is_descendant, filter(str.isdecimal, _listed("/proc"))) if sockets else ():
        for name in _listed(f"/proc/{process}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{process}/fd/{name}") in sockets:
                    return True
    return False


def _is_descendant(process: str) -> bool:
    with suppress(OSError):
        own = os.readlink("/proc/self")
        while process not in ("0", own):
            process = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
        return process == own
    return False


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
