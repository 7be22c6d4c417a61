"""Recording overhead, replay time and size beside the peers, as a Markdown table for each workload."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

from contenders import CONTENDERS

from support.envs import QUIET, ROOT, cached, run_build

HERE = Path(__file__).parent
PATHS = os.pathsep.join(map(str, [HERE, ROOT, ROOT / "tests"]))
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


def start_provider(stack, clients=1):
    return start(stack, sys.executable, HERE / "provider.py", str(clients)).stdout.readline().strip()


def ask(tasks, *what):
    """Have each worker do its task, all at once, and return their figures."""
    for worker, task in tasks:
        print(task, *what, file=worker.stdin)
    return {
        name: value for worker, _ in tasks for name, value in json.loads(worker.stdout.readline()).items()
    }


def compare(workload, sizes, names):
    """`sizes` maps a number of turns to a number of rounds."""
    with contextlib.ExitStack() as stack:
        url, paired, twins = start_provider(stack), start_provider(stack, 2), {}
        for name in names:
            folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
            twins[name] = [start(stack, python_for(name), HERE / "worker.py", name, f, url) for f in folders]
        rounds = {(name, turns): [{} for _ in range(sizes[turns])] for name in names for turns in sizes}
        every_round = [(turns, number) for turns in sizes for number in range(sizes[turns])]
        # Recording comes first, since a process that records in production has never replayed.
        # A machine's speed drifts within a run, so a twin makes the bare calls in step with it.
        for turns, number in every_round:
            for name in names:
                tasks = list(zip(twins[name], ("record", "bare")[:: 1 if number % 2 else -1], strict=True))
                rounds[name, turns][number] |= ask(tasks, workload, turns, paired)
        for turns, number in every_round:
            for task in ("prepare", "replay"):
                for name in filter(lambda name: CONTENDERS[name][0].replay, names):
                    rounds[name, turns][number] |= ask([(twins[name][0], task)], workload, turns, url)
    report(workload, list(sizes), names, rounds)


def report(workload, sizes, names, rounds):
    bare = {n: median(one["bare"] for name in names for one in rounds[name, n]) / n for n in sizes}
    for (_, turns), found in rounds.items():
        for one in found:
            one["overhead"] = (one["record"] / one["bare"] - 1) * bare[turns]

    def middle(name, turns, figure):
        return (
            median(one[figure] for one in rounds[name, turns]) if figure in rounds[name, turns][0] else None
        )

    def cells(name, figure, form):
        values = [middle(name, turns, figure) for turns in sizes]
        return " / ".join("-" if value is None else format(value, form) for value in values)

    def ratio(turns, figure):
        """The median of the rounds' ratios, and their middle half."""
        peers = [name for name in names if not name.startswith("otel-replay") and middle(name, turns, figure)]
        best = min(peers, key=lambda name: middle(name, turns, figure))
        pairs = zip(rounds["otel-replay", turns], rounds[best, turns], strict=True)
        low, mid, high = quantiles((ours[figure] / peer[figure] for ours, peer in pairs), method="inclusive")
        return f"{mid:.2f} ({low:.2f} to {high:.2f})"

    title = f"{workload}, {' / '.join(map(str, sizes))} turns"
    print(f"\n| {title} | recording, ms a turn | replay, ms | stored, KB |\n|---|---|---|---|")
    for name in names:
        times = f"{cells(name, 'overhead', '.2f')} | {cells(name, 'replay', ',.1f')}"
        print(f"| {name} | {times} | {middle(name, sizes[-1], 'stored') / 1000:,.0f} |")
    ratios = [" / ".join(ratio(turns, figure) for turns in sizes) for figure in ("overhead", "replay")]
    print(f"| **ours over the best peer** | {' | '.join(ratios)} | |")
    print(f"\nThe bare client: {' / '.join(f'{bare[turns]:.2f}' for turns in sizes)} ms a turn.")
