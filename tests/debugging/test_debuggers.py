"""pdb and an IDE's debugger, in a replay."""

import json
import socket
import subprocess

import pytest

AGENT = """
from lib import ask, delete

def work(days):
    plan = ask(f"Delete the rows older than {days} days")
    receipt = delete(plan)
    raise ValueError(receipt)

work(30)
"""
# A model call, a draw and a process: the tape would refuse the first and last, and count the second.
MEDDLING = "(ask('aside'), __import__('uuid').uuid4(), __import__('os').system('true'))"


@pytest.fixture(autouse=True)
def recorded(project):
    project.write("agent.py", AGENT)
    project.sh("otel-replay run -- python agent.py", status=1)


def test_pdb_stops_at_the_failure(project):
    done = project.sh("otel-replay replay last --pdb", input="p days + 1\nc\n", status=1)

    assert "agent.py(6)work()" in done.stdout and "(Pdb) 31" in done.stdout
    assert "exactly" in done.stderr


def test_pdb_stops_at_a_failure_that_the_program_catches_outside_the_run(project):
    project.edit(
        "agent.py",
        "work(30)",
        "import otel_replay\ntry:\n with otel_replay.record('job'): work(30)\nexcept ValueError: pass",
    )
    project.sh("python agent.py")

    assert "(Pdb) 31" in project.sh("otel-replay replay last --pdb", input="p days + 1\nc\n").stdout


@pytest.mark.parametrize("leave", ["c", "q"])
def test_pdb_stops_at_the_divergence_in_the_users_frame(project, leave):
    project.edit("agent.py", "delete(plan)", "delete('everything')")

    done = project.sh("otel-replay replay last --pdb", input=f"p days + 1\n{leave}\n", status=3)

    assert "agent.py(5)work()" in done.stdout and "(Pdb) 31" in done.stdout
    assert done.stderr.count("Replay diverged") == 1
    assert project.effects() == (1, 1)


def test_break_at_stops_before_the_step_and_can_step_over_it(project):
    typed = f"p 'receipt' in locals()\np {MEDDLING}\nn\np 'receipt' in locals()\nc\n"

    done = project.sh("otel-replay replay last --break-at 2", input=typed, status=1)

    assert "agent.py(5)work()" in done.stdout and "agent.py(6)work()" in done.stdout
    assert done.stdout.index("(Pdb) False") < done.stdout.index("(Pdb) True")
    assert "exactly" in done.stderr
    assert project.effects() == (2, 1)


def test_break_at_steps_over_an_await(project):
    project.write(
        "agent.py",
        """
        import asyncio, otel_replay

        @otel_replay.tool
        async def count():
            await asyncio.sleep(0)
            return 41

        async def main():
            number = await count()
            print(number)

        asyncio.run(main())
        """,
    )
    project.sh("otel-replay run -- python agent.py")

    shown = project.sh("otel-replay replay last --break-at 1", input="n\np number + 1\nc\n").stdout

    assert shown.startswith("> ") and "agent.py(9)main()" in shown and "(Pdb) 42" in shown


def test_quitting_the_debugger_is_no_divergence(project):
    done = project.sh("otel-replay replay last --break-at 1", input="q\n", status=1)

    assert "interrupted" in done.stderr and "Traceback" not in done.stderr


def test_what_is_typed_at_a_breakpoint_stays_off_the_tape(project):
    project.edit("agent.py", "    receipt =", "    breakpoint()\n    receipt =")
    typed = f"p {MEDDLING}\nb 7, {MEDDLING} and False\nc\n"

    assert "exactly: 2 of 2" in project.sh("otel-replay replay last", input=typed, status=1).stderr
    project.sh("otel-replay run -- python agent.py", input=typed, status=1)
    assert "exactly: 2 of 2" in project.sh("otel-replay replay last", status=1, PYTHONBREAKPOINT="0").stderr


class Ide:
    """The editor's end of the Debug Adapter Protocol."""

    def __init__(self, connection):
        connection.settimeout(120)
        self.stream = connection.makefile("rwb")
        self.sent = 0

    def send(self, command, **arguments):
        self.sent += 1
        body = json.dumps({"seq": self.sent, "type": "request", "command": command, "arguments": arguments})
        self.stream.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self.stream.flush()

    def wait(self, name):
        while True:
            size = int(self.stream.readline().split(b":")[1])
            self.stream.readline()
            message = json.loads(self.stream.read(size))
            if name in (message.get("event"), message.get("command")):
                assert message.get("success", True), message
                return message.get("body")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        return self.wait(command)


def test_an_ide_stops_in_the_users_frame_and_its_expressions_stay_off_the_tape(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        editor = f"127.0.0.1:{server.getsockname()[1]}"
        command = f"otel-replay replay last --break-at 2 -- python -m debugpy --connect {editor}"
        with project.start(
            [*command.split(), "--wait-for-client", "agent.py"],
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                with server.accept()[0] as connection:
                    ide = Ide(connection)
                    ide.ask("initialize", adapterID="test")
                    ide.ask("attach")
                    ide.ask("configurationDone")
                    thread = ide.wait("stopped")["threadId"]
                    frame = ide.ask("stackTrace", threadId=thread)["stackFrames"][0]
                    shown = ide.ask("evaluate", expression=MEDDLING, frameId=frame["id"], context="repl")
                    ide.ask("continue", threadId=thread)
                    said = process.communicate(timeout=120)[1]
            finally:
                process.terminate()

    assert frame["name"] == "work" and "The answer is" in shown["result"]
    assert "exactly" in said, said
    assert project.effects() == (2, 1)


def test_what_ipdb_does_as_it_starts_is_no_part_of_the_replay(project):
    # It stands in for the package, which starts IPython in a function of this name.
    source = """
import os, pdb, sys

def _init_pdb():
    os.mkdir("profile")
    sys.ps1 = "In : "

def set_trace():
    _init_pdb()
"""
    project.write("ipdb/__main__.py", source)
    project.write("ipdb/__init__.py", "from ipdb.__main__ import set_trace")

    done = project.sh("PYTHONBREAKPOINT=ipdb.set_trace otel-replay replay last --break-at 1", status=1)

    assert "exactly" in done.stderr and (project.folder / "profile").is_dir()


def test_a_program_that_never_starts_shows_no_traceback_of_ours(project):
    project.write("broken.py", "def broken(:")

    assert "Exception ignored" not in project.sh("otel-replay run -- python broken.py", status=1).stderr
