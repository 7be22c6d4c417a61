"""A fault anywhere in the recording of a command changes no result, and each command runs once."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

PROGRAM = """
import asyncio, os, pathlib, signal, subprocess
from subprocess import PIPE, Popen
import otel_replay
from support.injection import check

def sh(script):
    return ["sh", "-c", f"printf . >> ran; {script}"]

def plain():
    seen = [subprocess.run(sh("cat"), input=b"a", stdout=PIPE).stdout, os.system("printf . >> ran")]
    for command in (["no-such-program"], sh("exit 1")):
        try:
            subprocess.check_output(command)
        except (OSError, subprocess.CalledProcessError) as error:
            seen.append(error)
    with Popen(sh("cat"), stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
        process.stdin.write("one\\n")
        seen += [process.stdout.readline(), process.poll(), os.getpgid(process.pid) > 0]
        seen.append(process.communicate("two"))
    with Popen(sh("echo up; exec sleep 60"), stdout=PIPE) as process:
        seen.append(process.stdout.readline())
        try:
            process.wait(0)
        except subprocess.TimeoutExpired:
            process.terminate()
        seen += [process.stdout.read(), process.wait()]
    return seen

async def awaited():
    process = await asyncio.create_subprocess_exec(*sh("cat"), stdin=PIPE, stdout=PIPE)
    process.stdin.writelines([b"one\\n", b"two"])
    await process.stdin.drain()
    seen = [await process.stdout.readline(), process.returncode, process.stdin.is_closing()]
    seen.append(await process.communicate(b"three"))
    for end in ("kill", "terminate"):
        process = await asyncio.create_subprocess_shell("echo up; exec cat", stdin=PIPE, stdout=PIPE)
        seen += [await process.stdout.readline(), process.stdout.at_eof()]
        getattr(process, end)()
        seen += [await process.stdout.read(), await process.wait()]
        process.stdin.close()
        await process.stdin.wait_closed()
    return seen

def scenario():
    ran = pathlib.Path("ran")
    ran.write_text("")
    with otel_replay.record():
        return plain(), asyncio.run(awaited()), ran.read_text()

check(scenario, "otel_replay._instrumentors.processes")
"""


@pytest.mark.full
def test_no_fault_reaches_a_program_that_runs_commands(tmp_path):
    found = assert_unchanged(Program(tmp_path, PROGRAM).python("agent.py"))
    assert found["expected"].endswith("'......')")
