"""Recording overhead, replay time and size beside the peers, as a Markdown table for each workload."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from contenders import CONTENDERS

from support.envs import QUIET, ROOT, cached, run_build

HERE = Path(__file__).parent
PATHS = os.pathsep.join(map(str, [HERE, ROOT, ROOT / "instrumentors", ROOT / "tests"]))
ENV = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_EXPORTER")}
ENV |= QUIET | {"PYTHONPATH": PATHS}

EVERYONE = list(CONTENDERS)
RIVALS = ["otel-replay", "multi-agent-observability", "agent-rewind"]  # the two that are ever the best
WORKLOADS = {
    "openai": EVERYONE,
    "openai_async": RIVALS,
    "openai_streaming": RIVALS,
    "anthropic": RIVALS,
    "google_genai": RIVALS,
    "langgraph": RIVALS,
    "airline": RIVALS,
}


def python_for(contender):
    pins, own = HERE / "requirements.txt", CONTENDERS[contender][1]

    def build(folder):
        uv = (sys.executable, "-m", "uv")
        run_build(*uv, "venv", "--python", sys.executable, folder)
        run_build(*uv, "pip", "install", "--compile-bytecode", "--python", folder, "-r", pins, *own)

    return cached("benchmark", f"{sys.version}{own}{pins.read_text()}", build) / "bin" / "python"


def start(stack, *command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return stack.enter_context(subprocess.Popen(command, env=ENV, text=True, bufsize=1, **pipes))


def start_provider(stack):
    return start(stack, sys.executable, HERE / "provider.py").stdout.readline().strip()


def compare(workload, sizes, names):
    """`sizes` maps a number of turns to a number of rounds."""
    with contextlib.ExitStack() as stack:
        url, workers = start_provider(stack), {}
        for name in names:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            workers[name] = start(stack, python_for(name), HERE / "worker.py", name, folder, url)
        figures = {(name, turns): [] for name in names for turns in sizes}
        # Recording comes first, since a process that records in production has never replayed.
        for task, (turns, rounds) in itertools.product(("record", "replay"), sizes.items()):
            for _ in range(rounds if task == "record" else rounds // 2 | 1):
                for name, worker in workers.items():
                    print(task, workload, turns, file=worker.stdin)
                    figures[name, turns].append(json.loads(worker.stdout.readline()))
    report(workload, list(sizes), names, figures)


def report(workload, sizes, names, figures):
    def middle(name, turns, figure):
        rounds = [one for one in figures[name, turns] if figure in one]
        if figure == "record":
            return median((one["record"] - one["bare"]) / turns for one in rounds) if rounds else None
        return median(one[figure] for one in rounds) if rounds else None

    def cells(values, form):
        return " / ".join("-" if value is None else format(value, form) for value in values)

    turns = " / ".join(map(str, sizes))
    print(
        f"\n| {workload}, {turns} turns | recording, ms a turn | replay, ms | stored, KB |\n|---|---|---|---|"
    )
    for name in names:
        record, replay = ([middle(name, n, figure) for n in sizes] for figure in ("record", "replay"))
        stored = (middle(name, sizes[-1], "stored") or 0) / 1000
        print(f"| {name} | {cells(record, '.2f')} | {cells(replay, ',.1f')} | {stored:,.0f} |")
    peers = [name for name in names if not name.startswith("otel-replay")]
    ratios = {figure: [] for figure in ("record", "replay")}
    for figure, found in ratios.items():
        for n in sizes:
            best = min(filter(None, (middle(name, n, figure) for name in peers)), default=None)
            ours = middle("otel-replay", n, figure)
            found.append(ours / best if ours and best else None)
    print(f"| **ours over the best peer** | {' | '.join(cells(r, '.2f') for r in ratios.values())} | |")
    for name in names:
        errors = {one["error"] for n in sizes for one in figures[name, n] if "error" in one}
        if errors:
            print(f"{name} failed: {min(errors)}")
    bare = [
        median(one["bare"] for name in names for one in figures[name, n] if "bare" in one) / n for n in sizes
    ]
    print(f"\nThe bare client: {cells(bare, '.2f')} ms a turn.")
