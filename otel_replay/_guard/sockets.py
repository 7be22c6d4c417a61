"""The seams of Python's own ways to the network: sockets, and the event loops that go around them."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import WeakSet

from otel_replay._boundary import Original, Patcher, current, guarding, replaying, untracked
from otel_replay._data.modes import Effect
from otel_replay._guard.attempts import Attempt, Seam, Table, always, argument

# Functions of the standard library that use a socket with no effect on anyone else: Windows has no
# socketpair but over loopback, an event loop wakes itself, and TLS says goodbye as a pool is closed.
_INTERNAL = {
    "socket": ("socketpair", "_fallback_socketpair"),
    "asyncio.selector_events": ("_write_to_self",),
    "asyncio.proactor_events": ("_write_to_self",),
    "asyncio.sslproto": ("_do_shutdown", "_start_shutdown"),
}
_FIRST_CLIENT_PORT = 32768  # Linux gives a client a port from here up, and macOS and Windows a higher one

# By descriptor, the connections that others made to this process: who did, and whether to a replay.
_accepted: dict[int, tuple[Any, bool]] = {}
_served: WeakSet[socket.socket] = WeakSet()  # the same connections


def serves_a_client(sock: socket.socket) -> bool:
    """Tell quickly whether a recording can pass over a socket, as it can each one of a server's requests."""
    return sock in _served and not replaying()


def _is_internal() -> bool:
    """Tell whether one of the functions in `_INTERNAL` is making the call."""
    frame: FrameType | None = sys._getframe(2)
    for _ in range(20):
        if frame is None:
            break
        if frame.f_code.co_name in _INTERNAL.get(frame.f_globals.get("__name__", ""), ()):
            return True
        frame = frame.f_back
    return False


def _attempt(verb: str, address: Any) -> Attempt | None:
    shown = f"{address[0]}:{address[1]}" if isinstance(address, tuple) and address[1:] else address
    return None if _is_internal() else Attempt(Effect.NETWORK, f"{verb} {shown!r}")


def _connect(sock: Any, address: Any = None, /, *_: Any, **__: Any) -> Attempt | None:
    # Connecting a datagram socket sends nothing. Programs do it to learn their own address.
    return None if sock.type == socket.SOCK_DGRAM else _attempt("connect to", address)


def _resolve(*args: Any, **kwargs: Any) -> Attempt | None:
    """Describe a name's look-up: offline it fails before any connection, and the program may hide that."""
    host = argument(args, kwargs, 0, "host")
    name = os.fsdecode(host) if isinstance(host, str | bytes) else ""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        if name not in ("", "localhost", socket.gethostname()):
            return Attempt(Effect.NETWORK, f"connect to {name!r}")
    return None


def _use(verb: str, sock: Any) -> Attempt | None:
    """Describe the use of a connection, unless someone else opened it to the program."""
    try:
        peer, own = sock.getpeername(), sock.getsockname()
    except OSError:
        return None  # It has no peer, so a send will fail by itself.
    # The ends of a socketpair have no name.
    return None if not peer or _is_inbound(sock.fileno(), own, peer) else _attempt(verb, peer)


def _is_inbound(descriptor: int, own: Any, peer: Any) -> bool:
    """Tell whether the run is a server to `peer`. A replay may answer only those whom it has accepted."""
    accepted, by_replay = _accepted.get(descriptor, (None, False))
    scope = current()
    # A stray's session counts as ended. It may be a server of the process's own, such as a test's mock.
    if scope is not None and not scope.session.ended and guarding() is not None:
        return accepted == peer and by_replay
    # The ports tell of a connection that was accepted before instrument(), or by another process.
    return accepted == peer or (isinstance(peer, tuple) and own[1] < _FIRST_CLIENT_PORT <= peer[1])


def _send(sock: Any, /, *_: Any, **__: Any) -> Attempt | None:
    return _use("send to", sock)


def _send_to(sock: Any, address: Any = None) -> Attempt | None:
    return _send(sock) if address is None else _attempt("send to", address)


def _receive(sock: Any, /, *_: Any, **__: Any) -> Attempt | None:
    # An event loop reads whenever there is something to read, in whichever context it last was asked to.
    return None if sock.gettimeout() == 0 else _use("read from", sock)


def _write_to_stream(writer: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a client's write to an asyncio stream, which under uvloop passes no method of a socket."""
    if not type(writer.transport).__module__.startswith("uvloop"):
        return None
    peer = writer.get_extra_info("peername")
    is_served = getattr(writer._protocol, "_client_connected_cb", None) is not None
    return _attempt("send to", peer) if peer and not is_served else None


def _proactor_connect(_proactor: Any, sock: Any, address: Any) -> Attempt | None:
    return _connect(sock, address)


def _proactor_send(_proactor: Any, channel: Any, /, *_: Any, **__: Any) -> Attempt | None:
    """Describe a write to a socket. Anything else is a pipe, which was judged as it was opened."""
    return _send(channel) if isinstance(channel, socket.socket) else None


def _proactor_send_to(
    _proactor: Any, sock: Any, _data: Any, flags: int = 0, addr: Any = None
) -> Attempt | None:
    return _send_to(sock, addr)


def note_accepted(patch: Patcher) -> None:
    """Keep track of the connections that others make to this process, inside runs and outside."""
    patch.wrap(socket.socket, "accept", _accept)
    patch.later("asyncio.windows_events", _note_accepted_on_windows)


def _note_accepted_on_windows(module: Any, patch: Patcher) -> None:
    with suppress(AttributeError):  # or all of the other patches would come off
        patch.wrap(module, "IocpProactor.accept", _accept_later)


def _accept(wrapped: Original, _listener: Any, args: Any, kwargs: Any) -> Any:
    connection, peer = accepted = wrapped(*args, **kwargs)
    _accepted[connection.fileno()] = peer, guarding() is not None
    _served.add(connection)
    return accepted


def _accept_later(wrapped: Original, _proactor: Any, args: Any, kwargs: Any) -> Any:
    """Do as `_accept` does, for the future that Windows' event loop gives."""
    future, by_replay = wrapped(*args, **kwargs), guarding() is not None

    def note(_: object) -> None:
        if not future.cancelled() and future.exception() is None:
            connection, peer = future.result()
            _accepted[connection.fileno()] = peer, by_replay

    with untracked():  # the callback is no part of the run's order
        future.add_done_callback(note)
    return future


_CONNECT = always(Effect.NETWORK, "open a connection")

# Calls that raise no audit event.
SEAMS: Table = {
    "socket": {"socket: send sendall sendfile": _send, "socket: recv recv_into": _receive},
    "ssl": {"SSLSocket: send write": _send, "SSLSocket: read": _receive},
    "asyncio.streams": {"StreamWriter: write writelines": _write_to_stream},
    "asyncio.windows_events": {
        "IocpProactor: connect": _proactor_connect,
        "IocpProactor: send sendfile": _proactor_send,
        "IocpProactor: sendto": _proactor_send_to,
        "IocpProactor: connect_pipe": always(Effect.NETWORK, "connect to a named pipe"),
    },
    "uvloop": {
        "Loop: create_connection create_unix_connection create_datagram_endpoint sock_connect": _CONNECT
    },
}

EVENTS: dict[str, Seam] = {
    "socket.connect": _connect,
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), _resolve),
    **dict.fromkeys(("socket.sendto", "socket.sendmsg"), _send_to),
}

# The calls behind `EVENTS`, for a recording.
AUDITED: Table = {
    "socket": {
        "socket: connect connect_ex": _connect,
        "getaddrinfo": _resolve,
        "socket: sendto": lambda sock, /, *args, **_: _send_to(sock, args[-1] if args[1:] else None),
    },
}
if hasattr(socket.socket, "sendmsg"):  # Windows has none
    AUDITED["socket"]["socket: sendmsg"] = lambda sock, /, *args, **_: _send_to(sock, *args[3:4])
