"""What a replay would refuse is found while recording, warned of, and kept on the tape."""

import json
import re
import socket

import pytest

from support.programs import Program, Project

# Records one run for each action, and prints each tape's gaps. The server is its own.
ACTIONS = """
    import asyncio, concurrent.futures, json, logging.handlers, multiprocessing.pool, os, platform, pty
    import signal, socket, subprocess, threading, urllib.request
    import grpc, uvloop, zmq
    import otel_replay

    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()

    def answer(connection):
        connection.recv(1000)
        connection.sendall(b"HTTP/1.0 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
        held.append(connection)

    def serve():
        while True:
            threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()

    def wait(pid):
        return os.waitpid(pid, 0) if pid else os._exit(0)

    async def write(writer):
        writer.write(b"sent")

    async def in_a_task():
        await asyncio.gather(asyncio.open_connection(*address))

    def be_a_server():
        connection = door.accept()[0]
        connection.recv(1), connection.sendall(b"answer")

    def within_the_process():
        context = zmq.Context()
        with context.socket(zmq.PAIR) as one, context.socket(zmq.PAIR) as other:
            one.bind("inproc://a"), other.connect("inproc://a"), other.send(b"x")
        ours, theirs = socket.socketpair()
        ours.sendall(b"x"), theirs.recv(1)
        asyncio.run(asyncio.to_thread(int))

    def over_zmq():
        with zmq.Context().socket(zmq.PUSH) as sock:
            sock.linger = 0
            sock.connect("tcp://%s:%d" % address)

    held, workers = [], concurrent.futures.ProcessPoolExecutor(1)
    workers.submit(int).result()
    pool = multiprocessing.Pool(1)
    threading.Thread(target=serve, daemon=True).start()
    warm, door = socket.create_connection(address), socket.create_server(("127.0.0.1", 0))
    visitor = socket.create_connection(door.getsockname())
    visitor.sendall(b"?")
    loops = asyncio.new_event_loop(), uvloop.new_event_loop()
    writers = [loop.run_until_complete(asyncio.open_connection(*address))[1] for loop in loops]
    log = logging.Logger("agent")
    log.addHandler(logging.handlers.SocketHandler(*address))

    GAPS = {
        "connect": lambda: socket.create_connection(address).sendall(b"sent"),
        "in a loop": lambda: [socket.create_connection(address) for _ in range(3)],
        "warm send": lambda: warm.sendall(b"sent"),
        "warm read": lambda: warm.recv(1),
        "datagram": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"sent", address),
        "asyncio": lambda: asyncio.run(asyncio.open_connection(*address)),
        "asyncio, in a task": lambda: asyncio.run(in_a_task()),
        "asyncio, warm": lambda: loops[0].run_until_complete(write(writers[0])),
        "uvloop": lambda: uvloop.run(asyncio.open_connection(*address)),
        "uvloop, warm": lambda: loops[1].run_until_complete(write(writers[1])),
        "gRPC": lambda: grpc.insecure_channel("%s:%d" % address).unary_unary("/shop/Delete").future(b""),
        "ZeroMQ": over_zmq,
        "spawn": lambda: wait(os.posix_spawnp("true", ["true"], os.environ)),
        "fork": lambda: wait(os.fork()),
        "pty": lambda: pty.openpty(),
        "signal": lambda: os.kill(pool._pool[0].pid, signal.SIGCONT),
        "multiprocessing": lambda: multiprocessing.get_context("spawn").Process(target=int).start(),
        "older process pool": lambda: workers.submit(int).result(),
        "older multiprocessing pool": lambda: pool.map(abs, [1]),
    }
    NONE = {
        "a step": lambda: urllib.request.urlopen("http://%s:%d" % address).read(),
        "commands": lambda: (subprocess.run("true"), os.system("true"), subprocess.Popen("true").wait()),
        "in a tool": otel_replay.tool(lambda: socket.create_connection(address).close()),
        "as a server": be_a_server,
        "a log handler": lambda: log.error("sent"),
        "look-ups": lambda: (platform.processor(), socket.getaddrinfo("127.0.0.1", 80)),
        "within the process": within_the_process,
        "a pool of threads": lambda: multiprocessing.pool.ThreadPool(1).map(abs, [1]),
    }

    def gaps(action):
        with otel_replay.record() as run:
            action()
        return otel_replay.load(run.trace_id).gaps

    print(json.dumps([{name: gaps(act) for name, act in each.items()} for each in (GAPS, NONE)]))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gaps"), PYTHONWARNINGS="ignore")  # it leaves its sockets open
    done = project.python("-c", project.write("agent.py", ACTIONS).read_text())
    return *json.loads(done.stdout), done.stderr


def test_each_way_around_the_steps_is_one_gap_with_its_site_and_cure(recorded):
    gap = re.compile(r"no step covers the .+ \(<string>:\d+ in \S+\)\. .*@otel_replay\.tool\.")
    wrong = {name: gaps for name, gaps in recorded[0].items() if len(gaps) != 1 or not gap.fullmatch(gaps[0])}
    assert wrong == {}
    assert "Mark over_zmq() with @otel_replay.tool." in recorded[0]["ZeroMQ"][0]


def test_each_gap_is_warned_of_while_recording(recorded):
    warned = re.findall("This run will not replay: (.*)", recorded[2])
    assert warned == list(dict.fromkeys(gap for gaps in recorded[0].values() for gap in gaps))


def test_what_a_replay_would_not_refuse_is_no_gap(recorded):
    assert {name: gaps for name, gaps in recorded[1].items() if gaps} == {}


REQUESTS = """
    import os, socket, sys, otel_replay
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    otel_replay.instrument(store=os.environ["OTEL_REPLAY_STORE"])

    for wakes in (False, True, True):
        with trace.get_tracer("shop").start_as_current_span("request", kind=trace.SpanKind.SERVER):
            socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
            print("connected", file=sys.stderr)
            if wakes:
                otel_replay.tool(int)()
"""


def test_a_dormant_run_warns_only_when_it_wakes_and_each_site_is_warned_of_once(tmp_path):
    project = Project(tmp_path / "shop", OTEL_REPLAY_STORE=tmp_path / "store")
    project.write("agent.py", REQUESTS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        said = project.python("agent.py", PORT=server.getsockname()[1]).stderr
    assert re.findall("connected|will not replay", said) == [
        *["connected"] * 2,
        "will not replay",
        "connected",
    ]
    assert "no step covers the call to connect to '127.0.0.1:" in project.cli("show", "last").stdout


def test_a_tape_holds_a_bounded_number_of_gaps(tmp_path):
    source = """
        import otel_replay
        from otel_replay._boundary import note_gap

        with otel_replay.record() as run:
            for line in range(500):
                exec(compile("\\n" * line + "note_gap('it is lost')", "many.py", "exec"))
        gaps = otel_replay.load(run.trace_id).gaps
        print(len(gaps), gaps[-1])
    """
    assert Program(tmp_path, source).python("agent.py").stdout.startswith("101 there are further gaps")


def test_a_replay_that_does_not_come_to_the_gap_is_not_exact_either(tmp_path):
    program = Program(tmp_path, "import os\ndef main():\n    os.getenv('REPLAYING') or os.openpty()")
    program.record()
    program.replay(exact=False)
    assert "open a pseudo-terminal (agent.py:3 in main). Mark main() with" in program.stderr


def test_a_framework_that_lacks_its_instrumentors_module_is_warned_of(tmp_path):
    source = "import sys\nsys.path.append({!r})\nimport agents.run_context\ndef main(): pass"
    for folder, exact in [("site-packages", False), ("own", True)]:
        program = Program(tmp_path / str(exact), source.format(folder))
        program.project.write(f"{folder}/agents/run_context.py", "")
        program.record()
        program.replay(exact)
        assert ("no module agents.run_internal.tool_actions" in program.stderr) is not exact


def test_a_refusal_takes_the_place_of_its_gap_in_the_report(tmp_path):
    source = """
        import os, otel_replay

        with otel_replay.record() as run:
            (act := lambda: os.openpty())()
        try:
            with otel_replay.replay(run.trace_id) as player:
                act()
        except otel_replay.ReplayError:
            print(player.report.inexact)
    """
    said = Program(tmp_path, source).python("agent.py").stdout
    assert said == "['Replay refused to open a pseudo-terminal   (agent.py:5 in <lambda>)']\n"


@pytest.mark.parametrize(
    ("act", "what"),
    [
        ("db.serialize()", "sqlite3's Connection.serialize()"),
        ("child.stdout.fileno()", "the file descriptor of 'true'"),
    ],
)
def test_a_corner_of_a_covered_library_is_a_gap(tmp_path, act, what):
    source = f"""
        import contextlib, sqlite3, subprocess

        def main():
            with contextlib.closing(sqlite3.connect("shop.db")) as db:
                db.execute("create table if not exists t (a)")
                with subprocess.Popen("true", stdout=subprocess.PIPE) as child:
                    {act}
    """
    said = Program(tmp_path, source).python("driver.py").stderr
    assert what in said and "(agent.py:8 in main). Mark main() with @otel_replay.tool." in said


TOOL = """
    import os, otel_replay
    if os.environ.get("BREAK") == "before":
        otel_replay.instrument()
        import smolagents

    def main():
        if os.environ.get("BREAK") == "during":
            import smolagents
        print("went on")
        otel_replay.tool(int)()
"""


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_replay_stops_if_an_instrumentor_that_may_have_recorded_its_tools_is_off(tmp_path, when):
    program = Program(tmp_path, TOOL)
    program.project.write("smolagents.py", "")  # a release that has none of what the instrumentor needs
    program.record()
    done = program.try_replay(BREAK=when)
    assert "without the instrumentor smolagents" in done.stderr and "went on" not in done.stdout
    program.record(BREAK=when)
    assert program.replay(exact=False, BREAK=when).startswith("went on")
