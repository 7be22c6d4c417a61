"""What a program reads straight from standard input is replayed, and the real input is left alone."""

import os
import pty
import subprocess

import pytest

import otel_replay
from support.programs import Project

EVERY_WAY = """
import fileinput, io, json, os, select, sys, threading
import click, rich.prompt
import otel_replay

@otel_replay.tool
def skipped():
    return sys.stdin.readline()

print(input(), sys.stdin.readline(), sys.stdin.read(3), sys.stdin.readline(), skipped())
for line in sys.stdin:
    if line == "stop\\n":
        break
    print(line, input())
print(click.prompt("Name"), rich.prompt.Prompt.ask("Town"), next(fileinput.input()))
reader = threading.Thread(target=lambda: print(sys.stdin.readline()))
reader.start(), reader.join()
print(sys.stdin.readlines(2), json.load(sys.stdin), repr(sys.stdin.read()), sys.stdin.isatty())
"""
TYPED = 'one\ntwo\nthrée\ntool\na\nb\nstop\nAda\nOslo\nfile\nthread\nlines\n{"n":\n 1}\n'

BYTES = """
import io, os, select, sys
room = bytearray(4)
print(select.select([sys.stdin], [], [], 60)[0] == [sys.stdin], os.read(0, 3), sys.stdin.buffer.raw.read(2))
print(sys.stdin.buffer.readline(), sys.stdin.buffer.readinto(room), room, next(sys.stdin.buffer))
print(list(io.TextIOWrapper(sys.stdin.buffer, "utf-8")))
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, OTEL_REPLAY_STORE=tmp_path / "store")


def record(project, source, typed):
    project.write("agent.py", source)
    return project.cli("run", "--", "python", "agent.py", input=typed)


def tape_of(project, done):
    return otel_replay.load(done.trace, source=project.folder / "store")


def replay_beside_open_input(project, *options):
    """Replay with input that never ends, and check that none of it is taken."""
    ours, theirs = os.pipe()
    with open(ours, "rb", 0) as reading, open(theirs, "wb", 0) as writing:
        writing.write(b"for the debugger\n")
        command = [project.interpreter, "-m", "otel_replay", "replay", "last", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with project.start(command, stdin=reading, **pipes) as process:
            try:
                printed, said = process.communicate(timeout=60)
            finally:
                process.kill()
        writing.close()
        assert reading.read() == b"for the debugger\n"
    return printed, said


@pytest.mark.parametrize(
    ("source", "typed", "steps"),
    [
        pytest.param(EVERY_WAY, TYPED, ["input", "tool", "input", "input", "input"], id="text"),
        pytest.param(BYTES, "abcdefg\nhijklm\nn\no\n", [], id="bytes"),
        pytest.param("with open(0) as file: print(list(file))", "all\nof it", [], id="reopened"),
    ],
)
def test_every_way_to_read_replays_and_makes_no_step(project, source, typed, steps):
    recorded = record(project, source, typed)
    assert recorded.stdout == project.python("agent.py", input=typed).stdout
    assert [step.kind for step in tape_of(project, recorded)] == steps

    printed, said = replay_beside_open_input(project)

    assert printed == recorded.stdout
    assert " exactly" in said


def test_a_start_up_and_its_run_each_get_their_own_lines(project):
    source = """
        import sys, otel_replay
        otel_replay.instrument()
        header = sys.stdin.readline()
        with otel_replay.record():
            print(header, sys.stdin.read())
    """
    project.write("agent.py", source)
    recorded = project.python("agent.py", input="header\nbody")

    printed, said = replay_beside_open_input(project)

    assert printed == recorded.stdout == "header\n body\n"
    assert " exactly" in said


def test_a_test_replays_the_run_although_pytest_has_taken_the_input(project):
    project.write("agent.py", "import sys\ndef main():\n    return sys.stdin.readline(), list(sys.stdin)")
    recording = "import agent, otel_replay\nwith otel_replay.record(): agent.main()"
    project.python("-c", recording, input="one\ntwo\n")
    test = """
        import agent, otel_replay
        def test_it():
            with otel_replay.replay("last"):
                assert agent.main() == ("one\\n", ["two\\n"])
    """
    project.write("test_it.py", test)

    assert "1 passed" in project.python("-m", "pytest", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1).stdout


def test_secrets_are_redacted_also_across_reads(project):
    token, line = "sk-proj-" + "a1B2" * 12, "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2
    typed = f"use {token}\n-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----\nlast\n"
    source = "import sys\nwhile sys.stdin.read(1) != '\\n': pass\nprint(list(sys.stdin)[-1])"
    kept = b"".join(found.content for found in tape_of(project, record(project, source, typed)).inputs)
    assert token.encode() not in kept
    assert line.encode() not in kept

    printed, said = replay_beside_open_input(project)

    assert printed == "last\n\n"
    assert "standard input holds a placeholder" in said


def test_input_over_the_limit_is_a_gap_and_its_replay_is_refused(project):
    recorded = record(project, "import sys\nprint(len(sys.stdin.read()))", "x" * (5 << 20))
    assert recorded.stdout == f"{5 << 20}\n"
    assert "more than 4 MiB of standard input" in recorded.stderr

    assert "refused to read standard input" in replay_beside_open_input(project)[1]


def test_a_child_inherits_what_the_program_has_not_read(project):
    source = "import os, subprocess\nprint(os.read(0, 2), subprocess.check_output(['cat']))"
    assert record(project, source, "abcd").stdout == "b'ab' b'cd'\n"


def test_a_terminal_a_silence_and_a_reader_that_still_waits_replay(project):
    source = """
        import select, sys, threading
        print(sys.stdin.isatty(), sys.stdin.readline(), select.select([0], [], [], 0.01)[0])
        threading.Thread(target=lambda: print("got", sys.stdin.buffer.raw.read(1)), daemon=True).start()
        threading.Event().wait(0.2)
    """
    project.write("agent.py", source)
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb", 0) as stdin:
        keys.write(b"hello\n")
        command = [project.interpreter, "-m", "otel_replay", "run", "--", "python", "agent.py"]
        with project.start(command, stdin=stdin, stdout=subprocess.PIPE, text=True) as process:
            assert process.communicate(timeout=120)[0] == "True hello\n []\n"

    printed, said = replay_beside_open_input(project)

    assert printed == "True hello\n []\n"
    assert " exactly" in said
