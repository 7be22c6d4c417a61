"""Whole processes, start-up included: the CLI and the pytest plugin beside plain Python and a peer."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import peers

AGENT = """
import contextlib, os, sys
import contenders, workloads

def main():
    peer = os.environ.get("PEER")
    who = contenders.CONTENDERS["agent-rewind" if peer else "otel-replay"][0](".", "")
    who = contenders.Bare(".", "") if os.environ.get("BARE") else who
    agent = workloads.openai(os.environ["URL"], who)
    results = open("pages.txt").read().split("\\n")[: int(os.environ["TURNS"])]
    if not peer:
        return agent(results)
    who.switch(True)
    getattr(who, peer)(lambda: agent(results))

if __name__ == "__main__":
    main()
"""
TEST = """
import os, pytest
import agent

@(lambda test: test if os.environ.get("BARE") or os.environ.get("PEER") else pytest.mark.replay(test))
def test_agent():
    agent.main()
"""
MANY = """
import otel_replay
for number in range(10_000):
    with otel_replay.record("job"):
        otel_replay.tool(name="work")(lambda: number)()
"""


def seconds(command, folder, **env):
    """The CPU time and the wall time of a command."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    env = peers.ENV | {"OTEL_REPLAY_STORE": f"{folder}/store"} | env
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - start


with contextlib.ExitStack() as stack:
    import workloads

    url, folder = peers.start_provider(stack), stack.enter_context(tempfile.TemporaryDirectory())
    for name, text in {
        "agent.py": AGENT,
        "test_agent.py": TEST,
        "pages.txt": "\n".join(workloads.pages(200)),
    }.items():
        Path(folder, name).write_text(text)
    ours, theirs = peers.python_for("otel-replay"), peers.python_for("agent-rewind")
    cli, pytest = (
        [ours, "-m", "otel_replay"],
        ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:otel_replay"],
    )
    plugin = [ours, *pytest, "-p", "otel_replay.pytest_plugin"]
    commands = {
        "`python agent.py`": ([ours, "agent.py"], {"BARE": "1"}),
        "`otel-replay run`": ([*cli, "run", "--", ours, "agent.py"], {}),
        "agent-rewind, recording": ([theirs, "agent.py"], {"PEER": "record"}),
        "`otel-replay replay`": ([*cli, "replay", "last"], {}),
        "agent-rewind, replaying": ([theirs, "agent.py"], {"PEER": "replay"}),
        "`pytest`, live": ([ours, *pytest], {"BARE": "1"}),
        "`pytest --replay-record=all`": ([*plugin, "--replay-record=all"], {}),
        "`pytest`, replaying": (plugin, {}),
        "`pytest`, agent-rewind replaying": ([theirs, *pytest], {"PEER": "replay"}),
    }
    rounds = ["20"] if "--quick" in sys.argv else ["20"] * 7 + ["200"] * 3
    sizes = list(dict.fromkeys(rounds))
    times = {(label, turns): [] for label in commands for turns in sizes}
    for turns in rounds:
        for label, (command, env) in commands.items():
            times[label, turns].append(seconds(command, folder, URL=url, TURNS=turns, **env)[0])
    print(f"| A whole process | CPU seconds, {' / '.join(sizes)} turns |\n|---|---|")
    for label in commands:
        print(f"| {label} |", " / ".join(f"{median(times[label, turns]):.2f}" for turns in sizes), "|")

    seconds([sys.executable, "-c", MANY], folder)
    print("\n| With 10,000 stored runs | wall ms |\n|---|---|")
    for label, command in {
        "`python -c pass`": [ours, "-c", "pass"],
        "`otel-replay --help`": [*cli, "--help"],
        "`otel-replay list`": [*cli, "list"],
        "`otel-replay show last`": [*cli, "show", "last"],
    }.items():
        print(f"| {label} | {1000 * median(seconds(command, folder)[1] for _ in range(9)):.0f} |")
