"""What a replayed process does as it ends: in exit handlers, threads and finalisers."""

import pytest

from support.programs import Project
from support.provider import Provider

PRELUDE = """
import atexit, os, subprocess, sys, threading, time
import otel_replay

@otel_replay.tool
def look():
    return 1

@otel_replay.tool
def destroy(system=os.system):
    system("echo destroyed >> effects")

class Sandbox:
    def __init__(self, end):
        self.end = end

    def __del__(self):
        self.end()

look()
"""
COMMAND = "lambda: subprocess.run('echo destroyed >> effects', shell=True)"
LATE = {
    "a global's finaliser calls a tool": ("box = Sandbox(destroy)", "run destroy   (agent.py:17 in __del__)"),
    "a global's finaliser runs a command": (f"box = Sandbox({COMMAND})", "(agent.py:20 in <lambda>)"),
    "a finaliser calls a tool once modules are emptied": ("sys.box = Sandbox(destroy)", "agent.py:17"),
    "a finaliser runs a command once modules are emptied": (
        "sys.box = Sandbox(lambda system=os.system: system('echo destroyed >> effects'))",
        "agent.py:17",
    ),
    "the program has called uninstrument()": (
        f"box = Sandbox({COMMAND}); otel_replay.uninstrument()",
        "(agent.py:20 in <lambda>)",
    ),
    "a finaliser swallows the refusal": (
        "def end():\n try: destroy()\n except BaseException: pass\nbox = Sandbox(end)",
        "run destroy",
    ),
}


@pytest.mark.parametrize(("code", "named"), LATE.values(), ids=LATE)
def test_a_call_after_the_verdict_is_stopped_and_named(tmp_path, code, named):
    project = Project(tmp_path)
    project.write("agent.py", PRELUDE + code)
    project.cli("run", "--", "python", "agent.py")
    (tmp_path / "effects").write_text("")

    said = project.cli("replay", "last", status=3).stderr

    assert (tmp_path / "effects").read_text() == ""
    assert said.startswith("otel-replay: Replay refused to") and named in said
    assert "exactly" not in said and "Traceback" not in said


def test_a_late_effect_that_is_allowed_makes_the_replay_inexact(tmp_path):
    project = Project(tmp_path)
    project.write("agent.py", f"{PRELUDE}box = Sandbox(lambda: os.posix_spawnp('true', ['true'], {{}}))")
    project.cli("run", "--", "python", "agent.py")

    said = project.cli("replay", "last", "--allow", "processes").stderr

    assert "not exact" in said and "run 'true'" in said and "exactly" not in said


@pytest.mark.parametrize("ending", ["", "sys.exit(0)", "try: 1 / 0\nexcept Exception: sys.exit(0)"])
def test_recording_leaves_a_finaliser_the_modules_that_it_needs(tmp_path, ending):
    project = Project(tmp_path)
    project.write("agent.py", f"{PRELUDE}box = Sandbox({COMMAND})\n{ending}")

    project.cli("run", "--", "python", "agent.py")

    assert (tmp_path / "effects").read_text() == "destroyed\n"


def test_a_daemon_thread_that_outlives_the_verdict_is_stopped(tmp_path):
    project = Project(tmp_path)
    # Start-up files register their exit handlers before ours, so that they run after it.
    project.write(
        "hooks/sitecustomize.py",
        """
        import atexit, threading

        ending, done = threading.Event(), threading.Event()
        waits = []
        atexit.register(lambda: waits and (ending.set(), done.wait(60)))
        """,
    )
    project.write(
        "agent.py",
        PRELUDE
        + "from sitecustomize import done, ending, waits\n"
        + "def work():\n try: ending.wait(); destroy()\n finally: done.set()\n"
        + "waits.append(threading.Thread(target=work, daemon=True).start())",
    )
    path = f"hooks:{project.environ()['PYTHONPATH']}"
    project.cli("run", "--", "python", "agent.py", PYTHONPATH=path)

    said = project.cli("replay", "last", status=3, PYTHONPATH=path).stderr

    assert (tmp_path / "effects").read_text() == "destroyed\n"
    assert "refused to run destroy" in said and "exactly" not in said


def test_exit_handlers_and_threads_that_python_waits_for_replay_from_the_tape(tmp_path):
    project = Project(tmp_path)
    project.write(
        "agent.py",
        PRELUDE
        + "atexit.register(destroy)\n"
        + "threading.Thread(target=lambda: (threading.main_thread().join(), destroy())).start()",
    )
    project.cli("run", "--", "python", "agent.py")

    assert "exactly: 3 of 3" in project.cli("replay", "last").stderr
    assert (tmp_path / "effects").read_text() == "destroyed\n" * 2


@pytest.mark.parametrize("holder", ["service", "sys.service"])
def test_closing_clients_at_exit_is_quiet_and_exact(tmp_path, holder):
    with Provider() as provider:
        project = Project(tmp_path, **provider.env)
        project.write(
            "agent.py",
            f"""
            import logging, os, sqlite3, sys, time, httpx

            class Service:
                def __init__(self):
                    self.client, self.database = httpx.Client(), sqlite3.connect("shop.db")

                def __del__(self):
                    self.client.close()
                    self.database.close()
                    logging.getLogger("shop").debug("closed at %s", time.time())

            {holder} = Service()
            question = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": "hi"}}]}}
            {holder}.client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=question)
            {holder}.database.execute("select 1").fetchall()
            """,
        )
        project.cli("run", "--", "python", "agent.py")

        said = project.cli("replay", "last").stderr

    assert said.startswith("otel-replay: Replayed") and "exactly" in said and "Exception" not in said
