"""A fault in the recording of a prompt, or of a command on a terminal, changes no result."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

PROGRAM = """
import asyncio, io, pathlib, signal
import pexpect
from prompt_toolkit import PromptSession
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
import otel_replay
from support.injection import check

def prompts():
    with create_pipe_input() as keys:
        keys.send_text("one\\rtwo\\r")
        session = PromptSession(input=keys, output=DummyOutput())
        return session.prompt("> "), asyncio.run(session.prompt_async())

def command():
    log = io.BytesIO()
    child = pexpect.spawn("sh", ["-c", "printf . >> ran; echo up; exec cat"], echo=False, logfile=log)
    child.delaybeforesend = None
    child.ptyproc.delayafterclose = 0
    seen = [child.readline(), child.sendline("hello"), child.readline(), child.isalive()]
    child.kill(signal.SIGKILL)
    seen += [child.expect(pexpect.EOF), child.wait(), child.signalstatus, log.getvalue()]
    child.close()
    return seen

def scenario():
    ran = pathlib.Path("ran")
    ran.write_text("")
    with otel_replay.record():
        return prompts(), command(), ran.read_text()

check(scenario, ("otel_replay._instrumentors.processes", "otel_replay._instrumentors.runtime.prompt_toolkit"))
"""


@pytest.mark.full
def test_no_fault_reaches_a_program_that_prompts_and_uses_pexpect(tmp_path):
    found = assert_unchanged(Program(tmp_path, PROGRAM).python("agent.py"))
    assert found["expected"].startswith("(('one', 'two')") and found["expected"].endswith("'.')")
