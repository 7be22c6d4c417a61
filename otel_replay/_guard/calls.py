"""The guard's watch on the network and on processes."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from otel_replay._data.modes import Effect
from otel_replay._guard.policy import Guard

Proceed = Callable[[], Any]
# Checks a call, given the object that it is made on, and then makes it with `Proceed`.
Seam = Callable[[Guard, Proceed, Any], Any]

# Functions of the standard library that use a socket with no effect on anyone else: Windows has no
# socketpair but over loopback, an event loop wakes itself, and TLS says goodbye as a pool is closed.
_INTERNAL = {
    "socket": ("socketpair", "_fallback_socketpair"),
    "asyncio.selector_events": ("_write_to_self",),
    "asyncio.proactor_events": ("_write_to_self",),
    "asyncio.sslproto": ("_do_shutdown", "_start_shutdown"),
}


def _is_internal() -> bool:
    """Tell whether one of the functions in `_INTERNAL` is making the call."""
    frame: FrameType | None = sys._getframe(2)
    for _ in range(12):
        if frame is None:
            break
        if frame.f_code.co_name in _INTERNAL.get(frame.f_globals.get("__name__", ""), ()):
            return True
        frame = frame.f_back
    return False


def _shown(address: Any) -> str:
    return repr(f"{address[0]}:{address[1]}" if isinstance(address, tuple) and address[1:] else address)


def _connect(guard: Guard, sock: socket.socket, address: Any) -> None:
    # Connecting a datagram socket sends nothing. Programs do it to learn their own address.
    if sock.type != socket.SOCK_DGRAM and not _is_internal():
        guard.check(Effect.NETWORK, f"connect to {_shown(address)}")


def _resolve(guard: Guard, host: Any, *_: Any) -> None:
    """Check a name's look-up: offline it fails before any connection, and the program may hide that."""
    name = os.fsdecode(host or "")
    try:
        ipaddress.ip_address(name)
    except ValueError:
        if name not in ("", "localhost", socket.gethostname()):
            guard.check(Effect.NETWORK, f"connect to {name!r}")


def _send_to(guard: Guard, sock: socket.socket, address: Any = None) -> None:
    """Check a send, unless it answers a connection that someone else opened to the program."""
    if address is None:
        try:
            address = sock.getpeername()
        except OSError:
            return  # The send will fail by itself.
        # The ends of a socketpair have no name.
        if not address or (sock.getsockname(), address) in guard.accepted:
            return
    if not _is_internal():
        guard.check(Effect.NETWORK, f"send to {_shown(address)}")


def _send(guard: Guard, proceed: Proceed, sock: socket.socket) -> Any:
    _send_to(guard, sock)
    return proceed()


def _accept(guard: Guard, proceed: Proceed, _listener: Any) -> Any:
    connection, peer = proceed()
    guard.accepted.add((connection.getsockname(), peer))
    return connection, peer


def _grpc(guard: Guard, proceed: Proceed, call: Any) -> Any:
    guard.check(Effect.NETWORK, f"make the gRPC call {os.fsdecode(getattr(call, '_method', ''))!r}")
    return proceed()


def _native(effect: Effect, action: str, guard: Guard, proceed: Proceed, _instance: Any) -> Any:
    guard.check(effect, action)
    return proceed()


def _export(guard: Guard, proceed: Proceed, _exporter: Any) -> Any:
    """Drop a batch of spans quietly. Left to find the network down, exporters log errors and retry."""
    if Effect.NETWORK in guard.allow:
        return proceed()
    from opentelemetry.sdk.trace.export import SpanExportResult

    return SpanExportResult.SUCCESS


def _run(guard: Guard, program: Any, arguments: Any = None, *_: Any) -> None:
    """Check the start of a program. Only its name is shown, since its arguments may hold a secret."""
    if isinstance(arguments, list | tuple) and len(arguments) > 2 and arguments[1] == "-c":
        program = arguments[2] if str(program).endswith("sh") else program
    words = os.fsdecode(program or arguments).split()
    guard.check(Effect.PROCESSES, f"run {next((word for word in words if '=' not in word), '')!r}")


def _fork(guard: Guard, *_: Any) -> None:
    guard.check(Effect.PROCESSES, "start a process")


def _kill(guard: Guard, process: int, signal: int) -> None:
    if signal and process != os.getpid():
        guard.check(Effect.PROCESSES, f"send signal {int(signal)} to process {process}")


EVENTS: dict[str, Callable[..., None]] = {
    "socket.connect": _connect,
    "socket.getaddrinfo": _resolve,
    "socket.gethostbyname": _resolve,
    "socket.sendto": _send_to,
    "socket.sendmsg": _send_to,
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.startfile"), _run),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn"), _fork),
    **dict.fromkeys(("os.kill", "os.killpg"), _kill),
}

_CONNECT: Seam = partial(_native, Effect.NETWORK, "open a connection")
_POSTGRES: Seam = partial(_native, Effect.NETWORK, "talk to PostgreSQL")
_START: Seam = partial(_native, Effect.PROCESSES, "start a process")
_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")

ONLY_IN_NEWER_VERSIONS = ("connect_start",)

# Calls that raise no audit event, by module.
SEAMS: dict[str, dict[str, Seam]] = {
    "socket": {
        "socket.send": _send,
        "socket.sendall": _send,
        "socket.sendfile": _send,
        "socket.accept": _accept,
    },
    "ssl": {"SSLSocket.send": _send, "SSLSocket.write": _send},
    "multiprocessing.process": {"BaseProcess.start": _START},
    "grpc._channel": {
        **{f"_{shape}MultiCallable.__call__": _grpc for shape in (*_SHAPES, "SingleThreadedUnaryStream")},
        **{
            f"_{shape}UnaryMultiCallable.{how}": _grpc
            for shape in ("Unary", "Stream")
            for how in ("with_call", "future")
        },
    },
    "grpc.aio._channel": {f"{shape}MultiCallable.__call__": _grpc for shape in _SHAPES},
    "uvloop": {
        **{
            f"Loop.create_{what}": _CONNECT for what in ("connection", "unix_connection", "datagram_endpoint")
        },
        "Loop.sock_connect": _CONNECT,
        "Loop.subprocess_exec": _START,
        "Loop.subprocess_shell": _START,
    },
    "psycopg.waiting": {f"wait{what}{how}": _POSTGRES for what in ("", "_conn") for how in ("", "_async")},
    "psycopg.generators": {"connect_start": _POSTGRES},
    **{
        f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter": {"OTLPSpanExporter.export": _export}
        for protocol in ("http", "grpc")
    },
    "psycopg2": {"_connect": _POSTGRES},
}
