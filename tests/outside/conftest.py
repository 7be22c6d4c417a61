import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import otel_replay
from support.envs import QUIET

PROGRAMS = Path(__file__).parent / "programs"


class Workshop:
    """A folder in which programs are recorded and replayed, each time in a fresh process."""

    interpreter = sys.executable

    def __init__(self, folder):
        self.folder = folder
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "PG"))
        }
        self.env = inherited | QUIET | {"OTEL_REPLAY_STORE": str(folder / "store")}

    def python(self, *args, typed="", status=0):
        # With no terminal of its own, getpass reads what is typed on stdin.
        options = {"capture_output": True, "text": True, "timeout": 120, "start_new_session": True}
        done = subprocess.run([sys.executable, *args], cwd=self.folder, env=self.env, input=typed, **options)
        assert done.returncode == status, done.stderr
        return done

    def cases(self, program, mode, typed=""):
        self.python(PROGRAMS / "run_cases.py", program, mode, typed=typed)
        return json.loads((self.folder / f"{mode}.json").read_text())

    def tapes(self):
        """All that the recorded cases left on their tapes, decompressed."""
        ids = json.loads((self.folder / "traces.json").read_text()).values()
        tapes = [otel_replay.load(trace_id, source=str(self.folder / "store")) for trace_id in ids]
        steps = [(step.body, step.parts, step.error, step.attributes) for tape in tapes for step in tape]
        return repr([steps, [tape.notes for tape in tapes]])


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return lambda: Workshop(tmp_path_factory.mktemp("outside"))


def pytest_generate_tests(metafunc):
    """A test that takes `case` runs for each case of its module's PROGRAM."""
    if "case" in metafunc.fixturenames:
        source = (PROGRAMS / f"{metafunc.module.PROGRAM}.py").read_text()
        names = [line.split("def ")[1].split("(")[0] for line in source.splitlines() if "def case_" in line]
        metafunc.parametrize("case", names)


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    """A test that needs PostgreSQL is not one of the quick ones."""
    if "postgres" in item.fixturenames:
        item.add_marker(pytest.mark.full)


@pytest.fixture(scope="session")
def postgres():
    """A context manager that runs a real PostgreSQL on loopback, and gives its URL."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("PostgreSQL is not installed")
    tools = Path(found[-1]).parent
    # PostgreSQL won't run as root, and another user can't enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(tool, *args):
            command = [tools / tool, "-D", f"{folder}/data", *args]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=120)

        @contextlib.contextmanager
        def running():
            options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
            run("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", options)
            try:
                yield f"postgresql://agent@127.0.0.1:{port}/postgres"
            finally:
                run("pg_ctl", "stop", "-m", "fast")

        run("initdb", "-U", "agent", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        yield running
