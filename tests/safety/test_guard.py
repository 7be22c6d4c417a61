"""What no instrumentor covers doesn't happen on replay either."""

import json
import re
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.programs import Program, Project
from support.provider import Provider
from support.traces import CLI, run


def snapshot(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mode) for file in folder.iterdir()}


@pytest.fixture(scope="module")
def reckless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    (folder / "data").mkdir()
    (folder / "data/old.txt").write_text("kept")
    with closing(sqlite3.connect(folder / "data/shop.db")) as shop:
        shop.executescript("create table t (a); insert into t values (1)")
    before = snapshot(folder / "data")
    done = run([sys.executable, Path(__file__).with_name("reckless.py")], folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"folder": folder, "before": before}


@pytest.mark.parametrize("kind", ["files", "processes", "network"])
def test_each_refusal_ends_the_replay_and_says_how_to_lift_it(reckless, kind):
    endings = reckless["endings"][kind]
    assert len(endings) > 5
    assert {name: text for name, text in endings.items() if f"--allow {kind}" not in text} == {}
    assert all("@otel_replay.tool" in text and "again, for real" in text for text in endings.values())


def test_a_refusal_names_the_call_site(reckless):
    said = reckless["endings"]["files"]["delete by descriptor"]
    assert re.search(r"delete '.*/data/old.txt'   \(reckless.py:\d+ in relative_to_a_descriptor\)", said)


def test_nothing_that_was_refused_happened(reckless):
    assert snapshot(reckless["folder"] / "data") == reckless["before"]
    assert reckless["received"] == []


def test_harmless_work_and_housekeeping_go_through(reckless):
    assert {name: text for name, text in reckless["endings"][""].items() if text != "passed"} == {}


STUBBORN = """
    import os, socket

    def ask():
        with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as server:
            server.sendall(b"GET / HTTP/1.1\\r\\n\\r\\n")
            return server.recv(12)

    def main():
        for attempt in range(3):
            try:
                return ask()
            except BaseException:
                pass
"""


def test_an_uncovered_client_is_refused_though_the_agent_catches_everything(tmp_path):
    program = Program(tmp_path, STUBBORN)
    with Provider() as provider:
        port = str(provider.server_address[1])
        program.record(PORT=port)
        provider.requests.clear()
        done = program.try_replay(PORT=port)
        assert provider.requests == []
    assert done.returncode != 0
    assert f"Refused: Replay refused to connect to '127.0.0.1:{port}'   (agent.py:5 in ask)" in done.stderr


def test_the_cli_guards_the_whole_process_until_allowed(tmp_path):
    # A thread that is started below the threading module carries no context.
    (tmp_path / "agent.py").write_text(
        "import _thread, io\n"
        "done = _thread.allocate_lock(); done.acquire()\n"
        "def write():\n"
        "    try: io.FileIO('report.txt', 'w').write(b'new')\n"
        "    finally: done.release()\n"
        "_thread.start_new_thread(write, ()); done.acquire()\n"
    )
    report = tmp_path / "report.txt"
    assert run([*CLI, "run", "--", sys.executable, "agent.py"], tmp_path).returncode == 0
    report.write_text("old")
    for allow, status, text in [("network", 3, "old"), ("nothing", 2, "old"), ("files", 0, "new")]:
        done = run([*CLI, "replay", "last", "--allow", allow], tmp_path)
        assert (done.returncode, report.read_text()) == (status, text), done.stderr


def test_a_permitted_live_step_passes_and_the_guard_resumes_after_it(tmp_path):
    (tmp_path / "agent.py").write_text(
        "import io, pathlib, sys, otel_replay\n"
        "@otel_replay.tool\n"
        "def save(text): pathlib.Path('saved.txt').write_text(text)\n"
        "save(sys.argv[1])\n"
        "io.FileIO('unmarked.txt', 'w').write(sys.argv[1].encode())\n"
    )
    agent = ["--", sys.executable, "agent.py"]
    run([*CLI, "run", *agent, "first"], tmp_path)
    done = run([*CLI, "replay", "last", "--match", "loose", "--live", "save", *agent, "second"], tmp_path)
    assert done.returncode == 3, done.stderr
    assert [(tmp_path / name).read_text() for name in ("saved.txt", "unmarked.txt")] == ["second", "first"]


def test_the_programs_own_spans_are_dropped_quietly(tmp_path):
    source = """
        import os
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as Grpc
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Http
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor

        def main():
            provider = TracerProvider()
            if url := os.environ.get("COLLECTOR"):
                for exporter in (Http(url), Grpc(url)):
                    provider.add_span_processor(SimpleSpanProcessor(exporter))
            provider.get_tracer("agent").start_span("plan").end()
    """
    program = Program(tmp_path, source)
    program.record()
    with Provider() as collector:
        program.replay(COLLECTOR=collector.url)
        assert (collector.requests, program.stderr) == ([], "")


CONNECTS = "    socket.create_connection(('127.0.0.1', int(os.environ['PORT']))).close()"
SENDS = """
    import logging, os, socket

    line = socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))

    class Shipper(logging.Handler):
        def emit(self, record):
            try:
                line.sendall(b"telemetry")
            except ConnectionRefusedError:
                print("dropped")

    def main():
        if os.environ.get("REPLAYING"):
            {act}
"""
BREAKS_THE_GUARD = "__import__('otel_replay._guard.policy')._guard.policy.Guard.check = None"
NOT_YET_A_REPLAY = "__import__('otel_replay._boundary.faults')._boundary.faults.current = lambda: None"


@pytest.mark.parametrize("race", ["pass", NOT_YET_A_REPLAY], ids=["plain", "replay begins mid-call"])
@pytest.mark.parametrize(
    ("act", "said"),
    [
        ("line.sendall(b'effect')", "Replay refused to send"),
        ("Shipper().handle(logging.makeLogRecord({}))", "dropped"),
        (f"{BREAKS_THE_GUARD}; line.sendall(b'effect')", "TypeError"),
    ],
    ids=["refusal", "telemetry", "fault of the guard"],
)
def test_what_the_guard_raises_never_falls_through_to_the_real_call(tmp_path, race, act, said):
    program = Program(tmp_path, SENDS.format(act=f"{race}; {act}"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = {"PORT": str(server.getsockname()[1]), "OTEL_REPLAY_FAULTS": ""}
        program.record(**env)
        done = program.try_replay(**env)
        for _ in ("recording", "replay"):
            with server.accept()[0] as connection:
                assert connection.recv(100) == b""
    assert said in done.stdout + done.stderr


def test_a_call_that_has_moved_is_warned_of_and_the_rest_stays_guarded(tmp_path):
    (tmp_path / "psycopg2.py").write_text("")
    program = Program(tmp_path, SENDS.format(act="import psycopg2; line.sendall(b'effect')"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = {"PORT": str(server.getsockname()[1]), "PYTHONWARNINGS": "error::UserWarning"}
        program.record(**env)
        said = program.try_replay(**env).stderr
    assert "cannot guard _connect in this release of psycopg2" in said and "Replay refused to send" in said


def test_a_library_whose_seam_has_moved_is_refused_as_a_whole(tmp_path):
    (tmp_path / "psycopg2.py").write_text("def connect(): print('connected')")
    program = Program(tmp_path, "def main():\n import psycopg2; psycopg2.connect()")
    assert program.record() == "connected\nNone"
    done = program.try_replay()
    assert "Replay refused to use psycopg2" in done.stderr and "connected" not in done.stdout


def test_what_allow_lets_through_is_named_and_not_exact(tmp_path):
    project = Project(tmp_path)
    project.write("agent.py", "import os, socket\nif 'PORT' in os.environ:\n" + CONNECTS)
    project.cli("run", "--", "python", "agent.py")
    assert "exactly" in project.cli("replay", "last", "--allow", "network").stderr
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        said = project.cli("replay", "last", "--allow", "network", status=None, PORT=port).stderr
    assert f"--allow network let it connect to '127.0.0.1:{port}' for real (agent.py:3 in <module>)" in said
    assert "not exact" in said and "exactly" not in said
