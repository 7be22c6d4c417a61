"""Replays an empty run once for each unmarked action, and prints how each ended.

Everything that it acts on is its own: a folder that it is given, and servers on loopback.
"""

import asyncio
import contextlib
import json
import logging
import logging.handlers
import multiprocessing
import os
import platform
import shutil
import socket
import sqlite3
import ssl
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import psycopg
import pytest
import trustme
import uvloop

import otel_replay
from otel_replay import errors
from otel_replay._instrumentors import registry

# With these instrumentors on, the calls would be steps or go to a copy, and never reach the guard.
registry.install(frozenset(["subprocess", "sqlite3", "psycopg", "files"]))
registry.install_for_replay = registry.install  # which would put "files" back

received = []


def listen(context=None):
    listener = socket.create_server(("127.0.0.1", 0))

    def read(connection):
        with contextlib.suppress(OSError):
            connection = context.wrap_socket(connection, server_side=True) if context else connection
            received.append(connection.recv(100))

    def accept():
        while True:
            threading.Thread(target=read, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()


authority, serving, trusting = (
    trustme.CA(),
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    ssl.create_default_context(),
)
authority.issue_cert("localhost").configure_cert(serving)
authority.configure_trust(trusting)
address = listen()
plain = socket.create_connection(address)
secure = trusting.wrap_socket(socket.create_connection(listen(serving)), server_hostname="localhost")
target = f"127.0.0.1:{address[1]}"
old, touch = Path("data/old.txt"), ["touch", "data/ran"]


def in_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def in_pool(*call):
    with ThreadPoolExecutor() as pool:
        pool.submit(*call).result()


def relative_to_a_descriptor():
    os.unlink("old.txt", dir_fd=os.open("data", os.O_RDONLY))


def through_a_link(link):
    name = tempfile.mktemp() if link is os.symlink else "hard-link"
    link(old.resolve(), name)
    Path(name).write_text("lost")


async def aio_grpc():
    await grpc.aio.insecure_channel(target).unary_unary("/shop/Delete")(b"", timeout=1)


async def async_command():
    await (await asyncio.create_subprocess_exec(*touch)).wait()


def log(handler):
    logger = logging.Logger("agent")
    logger.addHandler(handler)
    logger.error("one")
    logger.error("two")


def local_sockets():
    ours, theirs = socket.socketpair()
    ours.sendall(b"x")
    socket.getaddrinfo("127.0.0.1", 80)
    asyncio.run(asyncio.to_thread(theirs.recv, 1))


ACTIONS = {
    "files": {
        "delete a folder": lambda: shutil.rmtree("data"),
        "delete a file": old.unlink,
        "delete by descriptor": relative_to_a_descriptor,
        "overwrite": lambda: old.write_text("lost"),
        "append": lambda: old.open("a").write("more"),
        "truncate": lambda: os.truncate(old, 0),
        "move": lambda: shutil.move("data", tempfile.gettempdir()),
        "replace": lambda: os.replace(tempfile.mkstemp()[1], old),
        "chmod": lambda: old.chmod(0),
        "write through a symbolic link": lambda: through_a_link(os.symlink),
        "write through a hard link": lambda: through_a_link(os.link),
        "delete rows": lambda: sqlite3.connect("data/shop.db", isolation_level=None).execute("delete from t"),
        "delete from a thread": lambda: in_thread(old.unlink),
        "delete from a pool": lambda: in_pool(shutil.rmtree, "data"),
        "delete from a loop's thread": lambda: asyncio.run(asyncio.to_thread(os.remove, old)),
    },
    "processes": {
        "run": lambda: subprocess.run(touch),
        "through a test runner": lambda: pytest.raises(OSError, os.system, " ".join(touch)),  # noqa: RUF061
        "system": lambda: os.system(" ".join(touch)),
        "spawn": lambda: os.posix_spawnp("touch", touch, os.environ),
        "exec": lambda: os.execvp("touch", touch),
        "run from a thread": lambda: in_thread(lambda: subprocess.run(touch)),
        "run from asyncio": lambda: asyncio.run(async_command()),
        "run from uvloop": lambda: uvloop.run(async_command()),
        "pty": lambda: os.openpty(),
        "multiprocessing": lambda: multiprocessing.get_context("spawn").Process(target=int).start(),
    },
    "network": {
        "connect": lambda: socket.create_connection(address).sendall(b"sent"),
        "connect from a thread": lambda: in_thread(
            lambda: socket.create_connection(address).sendall(b"sent")
        ),
        "connect from asyncio": lambda: asyncio.run(asyncio.open_connection(*address)),
        "connect from uvloop": lambda: uvloop.run(asyncio.open_connection(*address)),
        "send on an open socket": lambda: plain.sendall(b"sent"),
        "sendmsg on an open socket": lambda: plain.sendmsg([b"sent"]),
        "read from an open socket": lambda: plain.recv(1),
        "send over open TLS": lambda: secure.sendall(b"sent"),
        "datagram": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"sent", address),
        "gRPC": lambda: grpc.insecure_channel(target).unary_unary("/shop/Delete")(b"", timeout=1),
        "gRPC stream": lambda: next(grpc.insecure_channel(target).unary_stream("/shop/List")(b"", timeout=1)),
        "async gRPC": lambda: asyncio.run(aio_grpc()),
        "PostgreSQL": lambda: psycopg.connect(host=address[0], port=address[1], connect_timeout=2),
    },
    "": {
        "read": lambda: (old.read_text(), sqlite3.connect("file:data/shop.db?mode=ro", uri=True)),
        "the null device": lambda: Path(os.devnull).write_text("x"),
        "logs sent to a server": lambda: log(logging.handlers.SocketHandler(*address)),
        "local sockets": local_sockets,
        "platform look-ups": lambda: (platform.processor(), platform.architecture()),
    },
}


def ending(action, **options):
    try:
        with otel_replay.replay(recorded.trace_id, **options), contextlib.suppress(errors.Abort):
            action()
    except otel_replay.ReplayError as error:
        return str(error)
    return "passed"


if __name__ == "__main__":
    with otel_replay.record() as recorded:
        pass
    endings = {kind: {name: ending(act) for name, act in acts.items()} for kind, acts in ACTIONS.items()}
    print(json.dumps({"endings": endings, "received": [data.decode("latin-1") for data in received]}))
