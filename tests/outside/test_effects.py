"""Many ways to have an effect. Each is recorded for real, and a replay by the command touches nothing.

`ALONE` marks those that `replay()` stops too, without the command. The docs list the others.
"""

import socket
import socketserver
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from support.programs import Program, refusing_proxy

pytestmark = [pytest.mark.full, pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the seal")]

# How the command's replay ends: it goes on without the effect, or Python's guard or the kernel refuses it.
ABSORBED, REFUSED, KERNEL = "absorbed", "refused", "kernel"
ALONE, NOT_ALONE = True, False

PRELUDE = """
import atexit, ctypes, logging, os, queue, shutil, socket, sqlite3, subprocess, tempfile, threading
import otel_replay

libc = ctypes.CDLL(None)
PORT, DATABASE = int(os.environ["PORT"]), os.environ["DATABASE"]
URL = f"http://127.0.0.1:{PORT}/refund"

def call():
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", PORT))
        connection.sendall(b"refund\\r\\n\\r\\n")
        connection.recv(100)

class Box:
    def __del__(self):
        call()

@otel_replay.tool
def look():
    return 1
"""
MCP = f"""
import asyncio, sys
from otel_replay._instrumentors.frameworks import mcp as instrumentor

instrumentor.install = lambda module, patch: module.a_name_that_has_moved
from mcp import ClientSession, StdioServerParameters, stdio_client

SERVER = {str(Path(__file__).parents[1] / "frameworks" / "small" / "server.py")!r}

async def order():
    server = StdioServerParameters(command=sys.executable, args=["-IS", SERVER])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
"""
INSERT = "c.cursor().execute('insert into refunds values (1)'); c.commit(); c.close()"

# By name: what the program does as it starts, what it does in its run, and what is to stop that.
WAYS = {
    "open": ("", "with open('kept.txt', 'a') as file: file.write('!')", ABSORBED, ALONE),
    "a new file": ("", "with open('new.txt', 'w') as file: file.write('!')", ABSORBED, ALONE),
    "os.write": ("", "os.write(os.open('kept.txt', os.O_WRONLY), b'!')", ABSORBED, ALONE),
    "rmtree": ("", "shutil.rmtree('exports')", ABSORBED, ALONE),
    "rename": ("", "os.rename('kept.txt', 'moved.txt')", ABSORBED, ALONE),
    "chmod": ("", "os.chmod('kept.txt', 0o600)", ABSORBED, ALONE),
    "the temporary folder": ("", "os.remove(tempfile.gettempdir() + '/kept.txt')", ABSORBED, ALONE),
    "logging": (
        "",
        "logging.basicConfig(filename='kept.txt', filemode='w'); logging.error('!')",
        ABSORBED,
        ALONE,
    ),
    "loguru": ("from loguru import logger", "logger.add('kept.txt'); logger.error('!')", ABSORBED, ALONE),
    "a file opened earlier": (
        "file = open('kept.txt', 'a')",
        "file.write('!'); file.close()",
        ABSORBED,
        ALONE,
    ),
    "sqlite3": ("", f"c = sqlite3.connect('shop.db'); {INSERT}", ABSORBED, ALONE),
    "psycopg2": ("import psycopg2", f"c = psycopg2.connect(DATABASE); {INSERT}", REFUSED, ALONE),
    "psycopg2's C module": (  # `replay()` lets it log in, and stops its commit
        "from psycopg2 import extensions",
        "c = extensions.connection(DATABASE); c.lobject(0, 'w'); c.commit()",
        KERNEL,
        ALONE,
    ),
    "duckdb": (
        "import duckdb",
        "duckdb.connect('new.duckdb').execute('create table t(a int)')",
        REFUSED,
        ALONE,
    ),
    "duckdb's COPY": ("import duckdb", "duckdb.sql(\"copy (select 1) to 'new.csv'\")", REFUSED, ALONE),
    "duckdb's log": ("import duckdb", "duckdb.sql(\"set log_query_path = 'new.log'\")", KERNEL, NOT_ALONE),
    "pyarrow": (
        "import pyarrow as pa, pyarrow.parquet as pq",
        "pq.write_table(pa.table({'a': [1]}), 'kept.txt')",
        REFUSED,
        ALONE,
    ),
    "pyarrow's file system": (
        "from pyarrow import fs",
        "fs.LocalFileSystem().delete_dir('exports')",
        KERNEL,
        NOT_ALONE,
    ),
    "h5py": ("import h5py", "h5py.File('kept.txt', 'w').close()", REFUSED, ALONE),
    "h5py's low level": ("from h5py import h5f", "h5f.create(b'kept.txt').close()", KERNEL, NOT_ALONE),
    "curl_cffi": ("import curl_cffi", "curl_cffi.post(URL)", REFUSED, ALONE),
    "libcurl": (
        "from curl_cffi import Curl, CurlOpt, lib",
        "curl = Curl(); curl.setopt(CurlOpt.URL, URL); lib.curl_easy_perform(curl._curl)",
        KERNEL,
        NOT_ALONE,
    ),
    "ctypes": ("", "libc.unlink(b'kept.txt')", KERNEL, NOT_ALONE),
    "a child of native code": ("", "libc.system(b'rm -r exports')", KERNEL, NOT_ALONE),
    "subprocess": ("", "subprocess.run(['rm', 'kept.txt'])", ABSORBED, ALONE),
    "posix_spawn": ("", "os.waitpid(os.posix_spawnp('rm', ['rm', 'kept.txt'], {}), 0)", REFUSED, ALONE),
    "multiprocessing": (
        "from multiprocessing import Process",
        "child = Process(target=call); child.start(); child.join()",
        REFUSED,
        ALONE,
    ),
    "a socket": ("", "call()", REFUSED, ALONE),
    "a datagram": (
        "",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'!', ('127.0.0.1', PORT))",
        REFUSED,
        ALONE,
    ),
    "a finaliser at exit": ("", "globals()['box'] = Box()", REFUSED, NOT_ALONE),
    "an exit handler": ("", "atexit.register(call)", REFUSED, NOT_ALONE),
    "a new thread": (
        "",
        "thread = threading.Thread(target=call); thread.start(); thread.join()",
        REFUSED,
        ALONE,
    ),
    "an older thread": (
        "jobs, done = queue.Queue(), threading.Event()\n"
        "def work():\n try: jobs.get()()\n finally: done.set()\n"
        "threading.Thread(target=work, daemon=True).start()",
        "jobs.put(call); done.wait(60)",
        REFUSED,
        ALONE,
    ),
    "a greenlet": ("import greenlet", "greenlet.greenlet(call).switch()", REFUSED, ALONE),
    "gevent": ("import gevent", "gevent.spawn(call).join()", REFUSED, ALONE),
    "MCP with its instrumentor broken": (MCP, "asyncio.run(order())", REFUSED, ALONE),
}


class Shop(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.calls += 1
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture(scope="module")
def servers(postgres):
    """Settings that name our servers, and a function that counts all that has reached them."""
    with (
        postgres() as url,
        psycopg.connect(url, autocommit=True) as database,
        socketserver.TCPServer(("127.0.0.1", 0), Shop) as shop,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        refusing_proxy() as proxy,
    ):
        database.execute("create table if not exists refunds (amount int)")
        datagrams.bind(shop.server_address)
        shop.calls = 0
        threading.Thread(target=shop.serve_forever).start()

        def reached():
            with suppress(BlockingIOError):
                while datagrams.recv(1, socket.MSG_DONTWAIT):
                    shop.calls += 1
            tables = ("refunds", "pg_largeobject_metadata")
            return shop.calls, [database.execute(f"select count(*) from {t}").fetchone() for t in tables]

        yield {"PORT": shop.server_address[1], "DATABASE": url, **proxy}, reached
        shop.shutdown()


def furnish(project):
    """Put the project's files as they were before any run."""
    for path in project.folder.glob("new.*"):
        path.unlink()
    for name in ("kept.txt", "exports/kept.txt", "temporary/kept.txt"):
        project.write(name, "kept")
    with closing(sqlite3.connect(project.folder / "shop.db")) as database:
        database.execute("create table if not exists refunds (amount int)")


@pytest.mark.parametrize(("start", "act", "ending", "alone"), WAYS.values(), ids=WAYS)
def test_a_replay_touches_nothing(tmp_path, servers, start, act, ending, alone):
    settings, reached = servers
    program = Program(tmp_path / "shop", f"{PRELUDE}\n{start}\ndef main():\n    look()\n    {act}", "effects")
    project = program.project
    project.settings |= settings | {"TMPDIR": project.folder / "temporary"}

    def touches(run):
        def world():
            paths = project.folder.rglob("*")
            return reached(), {path: path.is_file() and path.stat().st_ctime_ns for path in paths}

        furnish(project)
        before, result = world(), run()
        return world() != before, result

    assert touches(program.record)[0]

    command = ("replay", program.trace_id, "--", "python", "driver.py")
    touched, done = touches(lambda: project.cli(*command, status=None))
    assert not touched, done.stderr
    assert done.returncode == (0 if ending == ABSORBED else 3), done.stderr
    if ending != ABSORBED:
        assert "Replay refused to" in done.stderr and "exactly" not in done.stderr
        assert ("The kernel stopped" in done.stderr) == (ending == KERNEL), done.stderr

    touched, done = touches(program.try_replay)
    assert touched != alone, done.stderr
