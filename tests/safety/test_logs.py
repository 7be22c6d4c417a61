"""A replay's log records have no effect, wherever and whenever they are handled."""

import pytest

from support.programs import Program

FRAME = """
import http.server, logging, logging.handlers as handlers, os, queue, sys, threading, urllib.request
import otel_replay

requests = []

class Mock(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        requests.append(self.path)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mock)
threading.Thread(target=server.serve_forever, daemon=True).start()
host = f"127.0.0.1:{{server.server_port}}"
os.mkdir("logs")
log = logging.getLogger("app")
targets = handlers.HTTPHandler(host, "/"), handlers.RotatingFileHandler("logs/app", "a", 5, 9)
{}
def state():
    drain()
    return len(requests), {{name: open(f"logs/{{name}}").read() for name in os.listdir("logs")}}

def agent():
    log.error("failed")
    if os.environ.get("WAIT"):
        drain()

with otel_replay.record() as run:
    agent()
before = state()
with otel_replay.replay(run.trace_id) as player:
    agent()
print(player.report.exact, state() == before, before[0])
agent()
print(state()[0], state()[1] != before[1])
"""

HANDLERS = {
    "listener": """
records = queue.Queue()
handlers.QueueListener(records, *targets, logging.StreamHandler()).start()
log.addHandler(handlers.QueueHandler(records))
drain = records.join
""",
    "loguru": """
from loguru import logger as log
log.remove()
log.add("logs/app", rotation="5 B", retention=1, enqueue=True)
log.add(lambda _: urllib.request.urlopen(f"http://{host}").close(), enqueue=True)
log.add(sys.stderr, format="{message}", enqueue=True)
drain = log.complete
""",
}


@pytest.mark.parametrize("wait", ["1", None], ids=["during the replay", "perhaps after it"])
@pytest.mark.parametrize("name", HANDLERS)
def test_an_older_thread_shows_a_replays_records_but_neither_sends_nor_files_them(tmp_path, name, wait):
    done = Program(tmp_path, FRAME.format(HANDLERS[name])).python("agent.py", WAIT=wait)

    assert done.stdout == "True True 1\n2 True\n", done.stderr
    assert done.stderr.splitlines().count("failed") == 3


def test_a_buffer_drops_a_replays_records_when_it_is_flushed_afterwards(tmp_path):
    source = """
for target in targets:
    log.addHandler(handlers.MemoryHandler(9, logging.CRITICAL, target))
drain = lambda: [handler.flush() for handler in log.handlers]
"""
    done = Program(tmp_path, FRAME.format(source)).python("agent.py")

    assert done.stdout == "True True 1\n2 True\n", done.stderr
