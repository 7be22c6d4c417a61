"""A program that was run at a terminal replays where there is none, and the other way round."""

import pytest

from otel_replay._storage.sources import load
from support.programs import Project
from support.terminal import at_terminal

CHAT = r"""
import asyncio, io, os, shutil, signal, sys
import pexpect
from prompt_toolkit import PromptSession
from rich.console import Console

console, session = Console(), PromptSession()
task = session.prompt("task> ")
again = asyncio.run(session.prompt_async("how> "))
name = input("name? ")
try:
    PromptSession().prompt("more> ")
except EOFError:
    console.rule(f"{task} {again} {name}")
print(sys.stdin.isatty(), os.isatty(1), shutil.get_terminal_size())

shown = io.BytesIO()
child = pexpect.spawn("sh", ["-c", "printf . >> ran; printf 'sure? '; read word; echo $word $$; exit 3"])
child.interact(output_filter=lambda chunk: shown.write(chunk) and chunk)
child.close()
print(child.exitstatus, shown.getvalue())

script = "printf . >> ran; stty -echo; printf 'Password: '; read word; stty echo; echo é $$; exec cat"
child = pexpect.spawn("sh", ["-c", script], encoding="utf-8")
child.logfile_read = log = io.StringIO()
child.expect("Password: ")
child.sendline("-".join(["open", "sesame"]))
child.expect(r"é (\d+)\s+")
print(int(child.match[1]) == child.pid, child.isalive())
print(child.expect(["never", pexpect.TIMEOUT], timeout=0.05))
child.sendline("hello")
print(child.readline(), child.getwinsize())
child.kill(signal.SIGTERM)
child.expect(pexpect.EOF)
print(child.wait(), child.signalstatus, child.eof(), repr(log.getvalue()))
print(pexpect.run("sh -c 'printf . >> ran; echo $$'", withexitstatus=True, logfile=sys.stdout.buffer))
pexpect.spawn("cat")
try:
    pexpect.spawn("no-such-program")
except pexpect.ExceptionPexpect as error:
    print(error)
"""
TYPED = [("task>", "tidy\r"), ("how>", "up\r"), ("name?", "Ada\r")]
TYPED += [("more>", "\x04"), ("sure?", "yes\r")]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminal")
    project = Project(folder, OTEL_REPLAY_STORE=folder / "store", COLUMNS=None, LINES=None)
    project.write("chat.py", CHAT)
    at_terminal(project, ["run", "--", "python", "chat.py"], TYPED, columns=123)
    return project


def test_prompts_and_commands_replay_without_the_terminal(chat):
    replayed = chat.cli("replay", "last")
    assert "exactly" in replayed.stderr, replayed.stderr
    assert "True True os.terminal_size(columns=123" in replayed.stdout and "tidy up Ada" in replayed.stdout
    assert (chat.folder / "ran").read_text() == "..."


def test_they_replay_at_a_terminal_of_another_size(chat):
    assert "exactly" in at_terminal(chat, ["replay", "last"], columns=70)


def test_no_password_that_was_typed_or_sent_is_kept(chat, tmp_path):
    project = Project(tmp_path)
    project.write("unlock.py", "import prompt_toolkit; prompt_toolkit.prompt('unlock> ', is_password=True)")
    at_terminal(project, ["run", "--", "python", "unlock.py"], [("unlock>", "swordfish\r")])
    steps = [*load("last").steps, *load("last", store=chat.folder / "store").steps]
    kept = b"".join(data for step in steps for data in (step.body, *step.parts))
    assert b"unlock" in kept and b"tidy" in kept and b"hello" in kept
    assert b"swordfish" not in kept and b"sesame" not in kept


def test_a_command_that_had_no_terminal_is_told_so_at_one(tmp_path):
    project = Project(tmp_path, COLUMNS=None, LINES=None)
    project.write("plain.py", "import shutil, sys; print(sys.stdout.isatty(), *shutil.get_terminal_size())")
    project.cli("run", "--", "python", "plain.py")
    screen = at_terminal(project, ["replay", "last"], columns=70)
    assert "False 80 24" in screen and "exactly" in screen


def test_what_is_printed_above_a_live_display_is_compared_and_the_display_is_not(tmp_path):
    source = """
        from rich.live import Live

        with Live("one\\ntwo") as live:
            live.console.print("the answer")
            print("and more")
        """
    project = Project(tmp_path)
    project.write("agent.py", source)
    at_terminal(project, ["run", "--", "python", "agent.py"])
    project.edit("agent.py", "two", "2\\n3")
    assert "exactly" in project.cli("replay", "last").stderr
    project.edit("agent.py", "the answer", "another")
    assert 'was "the answer", now "another"' in project.cli("replay", "last").stderr
