"""Work for a process that is older than the run is a gap, and a replay does not hand it over."""

import pytest

from support.programs import Program

FRAME = """
import multiprocessing, subprocess, sys
import otel_replay

def note(take, done):
    while True:
        take()
        with open("jobs", "a") as jobs:
            jobs.write("x")
        done.set()

def start(take):
    multiprocessing.get_context("fork").Process(target=note, args=(take, done), daemon=True).start()

done = multiprocessing.Event()
{}
otel_replay.instrument()
with otel_replay.record() as run:
    send()
wait()
try:
    with otel_replay.replay(run.trace_id) as player:
        send()
except otel_replay.errors.Refused as error:
    print(open("jobs").read(), error)
else:
    print(player.report.exact)
"""

QUEUE = "jobs = multiprocessing.{}(); start(jobs.get); send, wait = lambda: jobs.put(1), done.wait"
WAYS = {
    **{name: QUEUE.format(name) for name in ("Queue", "JoinableQueue", "SimpleQueue")},
    "Pipe": "a, b = multiprocessing.Pipe(); start(a.recv); send, wait = lambda: b.send(1), done.wait",
    "shell": """
shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
send, wait = lambda: print("printf x >> jobs; echo", file=shell.stdin, flush=True), shell.stdout.readline
""",
}


@pytest.mark.parametrize("name", WAYS)
def test_work_for_an_older_process_is_a_gap_and_is_refused(tmp_path, name):
    done = Program(tmp_path, FRAME.format(WAYS[name])).python("agent.py")

    assert done.stdout.startswith("x Replay refused to"), done.stderr
    assert "This run will not replay" in done.stderr


def test_a_lone_process_may_use_such_a_queue(tmp_path):
    source = "jobs = multiprocessing.Queue(); send, wait = lambda: (jobs.put(1), jobs.get()), int"
    done = Program(tmp_path, FRAME.format(source)).python("agent.py")

    assert done.stdout == "True\n", done.stderr
