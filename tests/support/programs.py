"""A user's folder, and the fresh processes that run in it.

`Project` starts them. `Program` records and replays one `main()` in a project, and
`support.scenarios` does so for a whole module of functions.
"""

import itertools
import os
import re
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from support.envs import IMPORT_PATH, inherited, python_for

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


class Project:
    """A folder whose processes import this checkout, under our Python or that of tests/envs/ENVIRONMENT.txt.

    `settings` are environment variables for all of them, and each call may add more. None unsets one.
    """

    def __init__(self, folder, environment=None, **settings):
        self.folder, self.settings = Path(folder), settings
        self.interpreter = str(python_for(environment) if environment else sys.executable)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._clock = itertools.count(10**9)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755)
        os.utime(path, (next(self._clock),) * 2)  # or bytecode from the same second would pass for it
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def environ(self, **settings):
        ours = {
            "PATH": os.pathsep.join([os.path.dirname(self.interpreter), os.environ["PATH"]]),
            "PYTHONPATH": IMPORT_PATH,
            "PYTHONDONTWRITEBYTECODE": None,
        }
        merged = inherited() | ours | self.settings | settings
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, command, env=None, **options):
        """A process that runs beside the test. `options` are those of `Popen`."""
        return subprocess.Popen(command, cwd=self.folder, env=self.environ(**env or {}), **options)

    def run(self, command, input="", status=0, **env):
        """The finished process, whose `trace` is the last trace id on stderr. A `status` of None is any."""
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environ(**env),
            input=input,
            capture_output=True,
            text=True,
            timeout=600,
            start_new_session=True,  # with no terminal, even getpass reads `input`
        )
        assert status in (None, done.returncode), f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
        done.trace = next(reversed(re.findall(r"\b[0-9a-f]{32}\b", done.stderr)), None)
        return done

    def python(self, *args, **options):
        return self.run([self.interpreter, *args], **options)

    def cli(self, *args, **options):
        return self.python("-m", "otel_replay", *args, **options)

    def sh(self, line, **options):
        return self.run(["bash", "-c", line], **options)


class Program:
    """A project with one file, agent.py, whose `main()` one process records and another replays."""

    def __init__(self, folder, source, environment=None):
        self.project = Project(folder, environment, PYTHONDONTWRITEBYTECODE=1)
        self.folder, self.trace_id = self.project.folder, None
        self.write(source)
        self.project.write("driver.py", DRIVER)

    def write(self, source):
        (self.folder / "agent.py").write_text(textwrap.dedent(source))

    def python(self, *args, **env):
        """The finished process, however it ended."""
        return self.project.python(*args, status=None, **env)

    def record(self, **env):
        """What the program printed and returned."""
        done = self.project.python("driver.py", **env)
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


@contextmanager
def refusing_proxy():
    """Settings under which a request for anything but loopback goes to a port of ours that refuses it."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        settings = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
        yield settings | {name.lower(): value for name, value in settings.items()}
