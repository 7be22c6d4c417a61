"""All the benchmarks: python benchmarks/run.py [--quick] [NAME...]

A name is a workload of peers.py, or one of costs, size, memory, interfaces and large_file.
"""

import argparse
import compileall
import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parent / "tests"))

import peers  # noqa: E402

from support.envs import python_for  # noqa: E402

SCRIPTS = ["costs", "size", "memory", "interfaces", "large_file"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--quick", action="store_true", help="fewer rounds, and no long runs")
options = parser.parse_args()
if unknown := set(options.names) - {*peers.WORKLOADS, *SCRIPTS}:
    parser.error(f"there is no benchmark {unknown.pop()}")

compileall.compile_dir(HERE.parent / "otel_replay", quiet=1)  # as an installed package is, like the peers
print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
for name in options.names or [*peers.WORKLOADS, *SCRIPTS]:
    if name in SCRIPTS:
        print(flush=True)
        python = python_for("web") if name == "costs" else sys.executable  # it has FastAPI's instrumentation
        subprocess.run([python, HERE / f"{name}.py", *["--quick"] * options.quick], env=peers.ENV, check=True)
    elif name == "airline" and "OTEL_REPLAY_TEST_DATA" not in os.environ:
        print("\nairline needs OTEL_REPLAY_TEST_DATA: a folder with airline-runs.jsonl.gz.")
    elif options.quick:
        peers.compare(name, {20: 16}, peers.RIVALS)
    else:
        peers.compare(name, {20: 40, 200: 8} if name == "openai" else {20: 30, 200: 4}, peers.WORKLOADS[name])
