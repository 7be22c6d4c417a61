"""Finding one run in a large Collector file: peak memory, and time against parsing every line.

python benchmarks/large_file.py [MEGABYTES]

Exits with 1 if a search takes 200 MB or more, or draws no progress bar.
"""

import os
import pty
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

RECORD = """
import os, otel_replay

@otel_replay.tool
def search(page):
    return os.urandom(1000).hex()

with otel_replay.record("research") as run:
    for page in range(15):
        search(page)
print(run.trace_id)
"""
BASELINE = "parse every line"
TASKS = {
    BASELINE: "import orjson\nfor line in open(file, 'rb'): orjson.loads(line)",
    "load one run": "from otel_replay._storage.sources import load\nassert len(load(trace_id, file)) == 15",
    "list the runs": "from otel_replay._storage.sources import list_runs\nassert len(list_runs(file)) == 20",
}


def write_file(folder, size):
    """Copies of one real run under other ids, 16 spans to a line, with the run itself last."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    env["OTEL_REPLAY_STORE"] = str(folder / "store")
    trace_id = subprocess.check_output([sys.executable, "-c", RECORD], env=env, text=True).strip()
    [stored] = (folder / "store").glob("*.jsonl")
    line = stored.read_bytes().replace(b']}\n{"resourceSpans":[', b",")
    file = folder / "traces.jsonl"
    with file.open("wb") as output:
        while output.tell() < size:
            output.write(line.replace(trace_id.encode(), os.urandom(16).hex().encode()))
        output.write(line)
    stored.unlink()
    return file, trace_id


def measure(code, file, trace_id):
    """CPU seconds, peak megabytes, and whether a bar was drawn on the terminal."""
    terminal, stderr = pty.openpty()
    program = f"import sys\nfile, trace_id = sys.argv[1:]\n{code}"
    env = os.environ | {"TERM": "xterm", "OTEL_REPLAY_STORE": str(file.parent / "store")}
    process = subprocess.Popen([sys.executable, "-c", program, file, trace_id], stderr=stderr, env=env)
    os.close(stderr)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while data := os.read(terminal, 65536):
            shown += data
    os.close(terminal)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(shown.decode(errors="replace"))
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak / 1e6, b"Reading" in shown


def main(megabytes=1000):
    with tempfile.TemporaryDirectory() as folder:
        file, trace_id = write_file(Path(folder), int(megabytes) * 10**6)
        results = {name: measure(code, file, trace_id) for name, code in TASKS.items()}
    print(f"{megabytes} MB file     CPU time   ratio   peak memory   progress bar")
    for name, (seconds, peak, bar) in results.items():
        ratio = seconds / results[BASELINE][0]
        print(f"{name:16} {seconds:6.1f} s {ratio:7.2f} {peak:10.0f} MB   {'yes' if bar else 'no'}")
    return any(peak >= 200 or not bar for name, (_, peak, bar) in results.items() if name != BASELINE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
