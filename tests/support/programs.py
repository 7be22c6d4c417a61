"""Runs a program in fresh processes: once to record it, then to replay it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

# The program defines main(). Its imports come before any patch, as they do in real programs.
DRIVER = """
import asyncio, inspect, sys
import agent
import otel_replay

trace = sys.argv[1:]
with otel_replay.replay(trace[0]) if trace else otel_replay.record("agent") as run:
    result = agent.main()
    print(repr(asyncio.run(result) if inspect.iscoroutine(result) else result))
print(run.report.exact if trace else run.trace_id)
"""


class Program:
    def __init__(self, folder, source):
        self.folder = Path(folder)
        self.trace_id = None
        self.write(source)
        (self.folder / "driver.py").write_text(DRIVER)

    def write(self, source):
        (self.folder / "agent.py").write_text(textwrap.dedent(source))

    def python(self, *args, **env):
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | env
        command = [sys.executable, *args]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=300)

    def record(self, **env):
        """What the program printed and returned."""
        done = self.python("driver.py", **env)
        assert done.returncode == 0, done.stderr
        output, _, self.trace_id = done.stdout.rstrip("\n").rpartition("\n")
        return output

    def try_replay(self, **env):
        return self.python("driver.py", self.trace_id, REPLAYING="1", **env)

    def replay(self, exact=True, **env):
        done = self.try_replay(**env)
        assert done.returncode == 0, done.stderr
        output, _, said = done.stdout.rstrip("\n").rpartition("\n")
        assert said == str(exact), done.stderr
        self.stderr = done.stderr
        return output
