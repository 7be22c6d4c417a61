"""`otel-replay replay`."""

import subprocess
from urllib.request import urlopen

import pytest

from support.programs import Program

AGENT = """
import sys
import otel_replay
from lib import ask, delete

@otel_replay.record("tidy")
def tidy(days):
    plan = ask(f"Delete the rows older than {days} days")
    receipt = delete(plan)
    return ask(f"Sum up {receipt}")

if __name__ == "__main__":
    for days in sys.argv[1:]:
        print(tidy(int(days)))
"""


@pytest.fixture
def recorded(project):
    project.write("agent.py", AGENT)
    return project.sh("python agent.py 30").stdout


def test_a_script_that_records_itself_replays_unchanged(project, recorded):
    assert project.sh("otel-replay replay last").stdout == recorded
    assert project.effects() == (2, 1)


def test_each_run_of_a_process_that_made_several_replays_alone(project, store):
    project.write("jobs/agent.py", AGENT)
    answers = project.sh("python jobs/agent.py 30 90", PYTHONPATH=".").stdout.splitlines()
    traces = [path.name.split("-")[1] for path in sorted(store.iterdir())]

    for trace, answer in zip(traces, answers, strict=True):
        done = project.sh(f"otel-replay replay {trace}", PYTHONPATH=".")
        assert answer in done.stdout + done.stderr and "exactly" in done.stderr
    assert project.effects() == (4, 2)


def test_a_trace_from_elsewhere_never_chooses_what_is_executed(project, recorded):
    project.sh("otel-replay export last -o run.jsonl")

    refused = project.sh("otel-replay replay run.jsonl", status=2)
    assert "--entry agent:tidy" in refused.stderr

    for entry in ("agent:tidy", "./agent.py:tidy"):
        done = project.sh(f"otel-replay replay run.jsonl --entry {entry}")
        assert f"returned {recorded.strip()!r}" in done.stderr
    assert project.sh("otel-replay replay - -- python agent.py 30 < run.jsonl").stdout == recorded


def test_an_entry_that_ends_otherwise_diverges(project, recorded):
    project.edit("agent.py", 'ask(f"Sum up {receipt}")', 'ask(f"Sum up {receipt}").upper()')

    said = project.sh("otel-replay replay last --entry agent:tidy", status=3).stderr

    assert "result differs" in said and "THE ANSWER" in said


def test_bad_input_gets_one_message(project, recorded):
    project.write("unguarded.py", "import agent\nagent.tidy(30)")
    for arguments, status, said in [
        ("nonsense", 2, "not a trace id"),
        ("0123456789abcdef", 4, "not found"),
        ("last --entry agent", 2, "MODULE:NAME"),
        ("last --entry nowhere:tidy", 2, "no module 'nowhere'"),
        ("last --entry agent:nothing", 2, "has no 'nothing'"),
        ("last --entry lib:ask", 2, "argument 'prompt'"),
        ("last --entry unguarded:main", 2, "ran the agent"),
        ("last --entry agent:tidy -- python agent.py", 2, "not both"),
        ("last --fork-at 9", 2, "no step 9"),
        ("last --break-at 9", 2, "no step 9"),
        ("last --step-into nothing", 2, "no tool 'nothing'"),
        ("last --replace 2", 2, "STEP=RESULT"),
        ("last --replace '2={oops'", 2, "not valid JSON"),
        ("last --replace 2=@nowhere", 2, "Cannot read"),
    ]:
        done = project.sh(f"otel-replay replay {arguments}", status=status)
        assert said in done.stderr and done.stderr.count("otel-replay: ") == 1, done.stderr
        assert "Traceback" not in done.stderr
    assert project.effects() == (2, 1)


def test_a_replaced_result_forks_and_the_fork_replays_on_its_own(project, recorded):
    (project.folder / "result.json").write_text('{"deleted": 0}', "utf-8-sig")

    fork = project.sh("otel-replay replay last --replace 2=@result.json")

    assert project.provider.requests[-1].json["messages"][0]["content"] == "Sum up {'deleted': 0}"
    assert "step 3 ran live" in fork.stderr and fork.stdout != recorded
    assert project.sh(f"otel-replay replay {fork.trace}").stdout == fork.stdout
    assert project.effects() == (3, 1)


@pytest.mark.parametrize(
    "body",
    [
        "try: ask('new')\nexcept BaseException: pass",
        "try: ask('new')\nfinally: os._exit(0)",
        "thread = threading.Thread(target=ask, args=['new']); thread.start(); thread.join()",
        "while True:\n try: ask('new')\n except BaseException: pass",
    ],
    ids=["swallowed", "abrupt exit", "in a thread", "for ever"],
)
def test_a_divergence_exits_3_whatever_the_program_does_about_it(project, body):
    project.write("agent.py", "from lib import ask\nask('old')")
    project.sh("otel-replay run -- python agent.py")
    project.write("agent.py", f"import os, threading\nfrom lib import ask\n{body}")

    said = project.sh("otel-replay replay last", status=3).stderr

    assert said.startswith("otel-replay: Replay diverged at step 1 of 1") and "Traceback" not in said
    assert project.effects() == (1, 0)


ENDLESS = """
import contextlib, io, sys, time
from lib import ask

class Slow(io.StringIO):
    def flush(self):
        time.sleep(0.5)

sys.stdout = Slow()  # flushed between the verdict and the exit
while True:
    with contextlib.suppress(BaseException):
        ask("new")
    with contextlib.suppress(BaseException):
        open("report.txt", "w").close()
"""


def test_a_program_that_is_being_ended_still_reaches_nothing(project):
    project.write("agent.py", "from lib import ask\nask('old')")
    project.sh("otel-replay run -- python agent.py && mkdir temporary")
    project.write("agent.py", ENDLESS)
    (project.folder / "report.txt").write_text("kept")

    project.sh("otel-replay replay last", status=3, TMPDIR="temporary")

    assert project.effects() == (1, 0) and (project.folder / "report.txt").read_text() == "kept"


def test_the_guard_covers_the_whole_process(project):
    project.write("agent.py", "import lib\nlib.ask('hi')\nwith open('report.txt', 'w') as f: f.write('x')")
    project.sh("otel-replay run -- python agent.py")
    report = project.write("report.txt", "kept")

    project.sh("otel-replay replay last")
    assert report.read_text() == "kept"

    project.sh("otel-replay replay last --allow files")
    assert report.read_text() == "x"


def test_a_killed_run_replays_as_far_as_it_goes_and_exits_4(project):
    project.write(
        "agent.py",
        """
        import lib, os
        print(lib.ask("a"), flush=True)
        if "DIE" in os.environ:
            os.kill(os.getpid(), 9)
        lib.ask("b")
        """,
    )
    recorded = project.sh("otel-replay run -- python agent.py; exit $?", status=137, DIE="1")

    replayed = project.sh("otel-replay replay last", status=4)

    assert replayed.stdout == recorded.stdout and "never closed" in replayed.stderr


def test_an_old_tape_replays_strictly_after_a_refactoring(project):
    program = Program(
        project.folder,
        """
        import random, uuid
        from datetime import datetime
        from lib import ask, delete

        def stamp():
            return f"{datetime.now()} {uuid.uuid4()}"

        def pick():
            return random.randrange(10**9)

        def main():
            return ask(stamp()), delete(pick()), ask(stamp())
        """,
    )
    recorded = program.record()
    project.write(
        "helpers.py",
        """
        import logging, random, uuid
        from datetime import datetime

        def choose_row():
            logging.warning("choosing")
            return random.randrange(10**9)

        def label():
            return f"{datetime.now()} {uuid.uuid4()}"
        """,
    )
    program.write(
        """
        import logging
        from helpers import choose_row, label
        from lib import ask, delete

        def main():
            logging.basicConfig(format="%(asctime)s %(message)s", level="INFO")
            logging.info("starting")
            return work()

        def work():
            return ask(label()), delete(choose_row()), ask(label())
        """
    )

    assert program.replay(exact=False) == recorded
    assert project.effects() == (2, 1)


@pytest.mark.full
def test_git_bisect_finds_the_commit_that_changed_a_prompt(project, recorded):
    commit = "git add agent.py lib.py && git -c user.name=t -c user.email=t@example.com commit -qm"
    project.sh(f"git init -q && {commit} first && git tag good")
    for number in range(1, 7):
        project.edit("agent.py", "import sys", f"import sys  # {number}")
        if number == 4:
            project.edit("agent.py", "older than", "newer than")
        project.sh(f"{commit} 'change {number}'")

    project.sh("git bisect start HEAD good && git bisect run otel-replay replay last")

    assert project.sh("git log -1 --format=%s refs/bisect/bad").stdout == "change 4\n"
    assert project.effects() == (2, 1)


def test_a_web_request_is_sent_to_the_application_again(project):
    project.write(
        "service.py",
        """
        import otel_replay
        from fastapi import FastAPI
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from lib import ask

        trace.set_tracer_provider(TracerProvider())
        otel_replay.instrument()
        app = FastAPI()

        @app.middleware("http")
        async def traced(request, handle):
            with trace.get_tracer("web").start_as_current_span("GET /ask", kind=trace.SpanKind.SERVER):
                return await handle(request)

        @app.get("/ask")
        def answer(prompt: str):
            return ask(prompt)

        if __name__ == "__main__":
            import socket, uvicorn
            listener = socket.create_server(("127.0.0.1", 0))
            print(listener.getsockname()[1], flush=True)
            uvicorn.Server(uvicorn.Config(app, limit_max_requests=1, log_level="error")).run([listener])
        """,
    )
    command = ["python", "service.py"]
    with (
        project.start(command, stdout=subprocess.PIPE) as server,
        urlopen(f"http://127.0.0.1:{int(server.stdout.readline())}/ask?prompt=hi") as response,
    ):
        answer = response.read().decode()

    assert "--entry MODULE:APP" in project.sh("otel-replay replay last", status=2).stderr
    said = project.sh("otel-replay replay last --entry service:app").stderr
    assert f"answered 200 {answer}" in said and "exactly" in said
    assert project.effects() == (1, 0)
