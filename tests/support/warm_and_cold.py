"""Runs a program's cases in a process that warms up, and replays them there and in a cold one."""

import json

from support.programs import Project
from support.provider import Provider

# Each function in `agent.CASES` is called in three runs, and is told which one it is in.
DRIVER = """
import asyncio, inspect, json, sys
from pathlib import Path
import agent
import otel_replay

def call(case, turn):
    result = case(turn)
    return repr(asyncio.run(result) if inspect.iscoroutine(result) else result)

def record(case, turn):
    with otel_replay.record(case.__name__) as run:
        result = call(case, turn)
    return run.trace_id, result

def replay(case, turn, trace):
    try:
        with otel_replay.replay(trace) as run:
            result = call(case, turn)
    except otel_replay.ReplayError as error:
        return str(error)
    return result if run.report.exact else str(run.report)

if sys.argv[1] == "record":
    runs = {case.__name__: [record(case, turn) for turn in range(3)] for case in agent.CASES}
    Path("runs.json").write_text(json.dumps(runs))
    print(json.dumps({"before": agent.state()}), flush=True)
    input()
runs = json.loads(Path("runs.json").read_text())
replayed = {
    case.__name__: [replay(case, turn, runs[case.__name__][turn][0]) for turn in (2, 1, 0)][::-1]
    for case in agent.CASES
}
print(json.dumps({"replayed": replayed, "after": agent.state()}))
"""

FETCH = """
import json, os, urllib.request

def fetch(topic):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": str(topic)}]}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    request.add_header("Authorization", "Bearer " + os.environ["OPENAI_API_KEY"])
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""


class WarmAndCold:
    """`recorded`, `warm` and `cold` hold each case's three results. `agent.state()` shows its memory."""

    def __init__(self, folder, source, environment=None, files=()):
        self.project = project = Project(
            folder, environment, PYTHONDONTWRITEBYTECODE=1, OTEL_REPLAY_STORE=folder / "store"
        )
        for name, text in {"agent.py": source, "driver.py": DRIVER, "net.py": FETCH, **dict(files)}.items():
            project.write(name, text)
        with Provider() as provider:
            project.settings |= provider.env
            command = [project.interpreter, "driver.py", "record"]
            with project.start(command, stdin=-1, stdout=-1, text=True) as process:
                self.before = json.loads(process.stdout.readline())["before"]
                requests = len(provider.requests)
                warm = json.loads(process.communicate("\n", timeout=300)[0])
            self.warm, self.after = warm["replayed"], warm["after"]
            self.cold = self.replay()
            self.repeated = len(provider.requests) - requests
        runs = json.loads((project.folder / "runs.json").read_text())
        self.traces = {name: [trace for trace, _ in turns] for name, turns in runs.items()}
        self.recorded = {name: [result for _, result in turns] for name, turns in runs.items()}

    def replay(self):
        """Each case's results in a fresh process, or what its replay said instead."""
        return json.loads(self.project.python("driver.py", "replay", REPLAYING=1).stdout)["replayed"]

    def inputs(self, case, turn):
        """The caches' and conversations' inputs on a tape, as one text."""
        code = (
            "import otel_replay, sys\n"
            "for each in otel_replay.load(sys.argv[1]).inputs:\n"
            "    if each.kind in ('cache', 'memory'): print(each.name, each.caption, each.content.decode())"
        )
        return self.project.python("-c", code, self.traces[case][turn]).stdout
