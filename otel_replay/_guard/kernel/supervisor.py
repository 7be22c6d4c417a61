"""Waits, in the `replay` command, for the processes that seal themselves, and gives each a judge."""

from __future__ import annotations

import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from otel_replay._guard.kernel import channel
from otel_replay._guard.kernel.judge import Judge, Terms

_LINGER = 1.0  # seconds for children that clean up after the program, as multiprocessing's tracker does


@contextmanager
def supervising(folder: str, terms: Terms) -> Iterator[None]:
    """Judge each process that seals itself with that folder while the block runs."""
    judges: list[threading.Thread] = []
    with ExitStack() as stack:
        with (
            suppress(OSError),
            channel.address(folder) as address,
        ):  # a process then finds nobody, and says so
            server = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            server.bind(address)
            server.listen()
            stack.callback(server.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_accept, args=(server, terms, judges), daemon=True).start()
        yield
    for judge in judges:
        judge.join(_LINGER)


def _accept(server: socket.socket, terms: Terms, judges: list[threading.Thread]) -> None:
    with suppress(OSError):  # it has been shut down
        while True:
            judges.append(threading.Thread(target=_serve, args=(server.accept()[0], terms), daemon=True))
            judges[-1].start()


def _serve(connection: socket.socket, terms: Terms) -> None:
    """Judge the process at the other end. Hanging up before it is sealed tells it to do without."""
    with connection, ExitStack() as stack:
        try:
            hello = connection.recv(channel.LONGEST)
            process, _, _ = struct.unpack(
                "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            if channel.decode(hello)[1:2] != [str(process)]:  # it has process ids of its own
                return
            judge = Judge(connection, hello, terms)
            connection.send(b"ready")
            _, descriptors, _, _ = socket.recv_fds(connection, channel.LONGEST, 2)
        except OSError:
            return
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        try:
            if descriptors:
                judge.serve(*descriptors)
        except Exception as error:
            terms.on_refusal(process, f"Replay refused every further call, since its seal failed: {error!r}")
