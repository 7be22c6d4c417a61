"""While a replay is open, code that it can't place makes no step for real, and others go on."""

import pytest

from support.programs import Program

# `act` is called only in the replay, whose tape has one call of `step`.
FRAME = """
import asyncio, collections, contextvars, http.server, logging.handlers, os, queue, socket, sqlite3
import subprocess, sys, threading, time, urllib.request
import otel_replay

if os.environ.get("INSTRUMENT"):
    otel_replay.instrument()
happened = []

@otel_replay.tool
def step():
    pass

@otel_replay.tool
def send():
    happened.append("tool")

class Mock(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        happened.append("request")
        if self.path == "/busy":
            send()
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mock)
threading.Thread(target=server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{{server.server_port}}"

def older(function):
    go, done = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (go.wait(), function(), done.set()), daemon=True, name="older").start()
    return lambda: (go.set(), done.wait())

with otel_replay.record() as run:
    step()
{}
try:
    with otel_replay.replay(run.trace_id) as player:
        step()
        act()
except otel_replay.errors.ReplayError as error:
    print(happened, type(error).__name__, error)
else:
    print(happened, player.report.exact)
"""

REFUSED = {
    "a tool": ("act = older(send)", "run the tool send in the thread 'older'"),
    "a request": ("act = older(lambda: urllib.request.urlopen(URL))", "a step of the kind 'http'"),
    "a command": ("act = older(lambda: subprocess.run([sys.executable, '-V']))", "in the thread 'older'"),
    "a socket": ("act = older(lambda: socket.create_connection(server.server_address))", "connect to"),
    "an empty context": ("act = lambda: contextvars.Context().run(send)", "the thread 'MainThread'"),
    "a thread that a stray starts": (
        "act = older(lambda: (threading.Thread(target=send).start(), time.sleep(60)))",
        "run the tool send",
    ),
}


def outcome(tmp_path, source, **env):
    done = Program(tmp_path, FRAME.format(source)).python("agent.py", **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", REFUSED)
def test_a_stray_is_refused_and_the_replay_stops_waiting_for_it(tmp_path, name):
    source, said = REFUSED[name]
    printed = outcome(tmp_path, source, INSTRUMENT="1" if name in ("a tool", "a socket") else None)
    assert printed.startswith("[] Refused") and said in printed


def test_a_replay_does_not_hang_on_a_queue_whose_worker_it_stopped(tmp_path):
    source = """
jobs = queue.Queue()
threading.Thread(target=lambda: (jobs.get(), send(), jobs.task_done()), daemon=True).start()
act = lambda: (jobs.put("job"), jobs.join())
"""
    assert outcome(tmp_path, source).startswith("[] Diverged")


def test_an_async_replay_does_not_hang_on_a_task_that_it_stopped(tmp_path):
    source = """
async def main():
    go, done = asyncio.Event(), asyncio.Event()
    async def worker():
        await go.wait()
        send()
        done.set()
    task = asyncio.create_task(worker())
    try:
        async with otel_replay.replay(run.trace_id):
            go.set()
            await done.wait()
    except otel_replay.errors.Refused:
        print("refused", asyncio.current_task().cancelling(), bool(task.exception()))
asyncio.run(main())
act = int
"""
    assert outcome(tmp_path, source) == "refused 0 True\n[] True\n"


@pytest.mark.parametrize("instrument", [None, "1"])
def test_other_runs_servers_and_log_handlers_go_on(tmp_path, instrument):
    source = """
class Handler(logging.Handler):
    def emit(self, record):
        urllib.request.urlopen(URL).close()

@otel_replay.record
def live():
    send()
    urllib.request.urlopen(URL + "/busy").close()

logger = logging.Logger("mine")
logger.addHandler(Handler())
act = older(lambda: (live(), logger.warning("shipped"), time.time()))
"""
    printed = outcome(tmp_path, source, INSTRUMENT=instrument)
    assert printed == "['tool', 'request', 'tool', 'request'] True\n"


def test_strays_are_free_again_after_the_replay(tmp_path):
    source = """
later = older(send)
with otel_replay.replay(run.trace_id):
    step()
later()
act = int
"""
    assert outcome(tmp_path, source) == "['tool'] True\n"


def test_an_older_loops_server_answers_another_run(tmp_path):
    source = """
async def answer(reader, writer):
    writer.write(await reader.read(1))
    writer.close()

loop = asyncio.new_event_loop()
echo = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1"))
threading.Thread(target=loop.run_forever, daemon=True).start()

@otel_replay.tool
def ask():
    with socket.create_connection(echo.sockets[0].getsockname()) as connection:
        connection.sendall(b"!")
        happened.append(connection.recv(1))

act = older(otel_replay.record(ask))
"""
    assert outcome(tmp_path, source) == "[b'!'] True\n"
