import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.scenarios import Scenarios

PROGRAMS = Path(__file__).parent / "programs"


def case_names(program):
    return re.findall(r"def (case_\w+)", (PROGRAMS / f"{program}.py").read_text())


@pytest.fixture(scope="module")
def new_cases(request, tmp_path_factory):
    """A function that gives the `case_*` scenarios of the test module's PROGRAM, in a new folder."""
    program = request.module.PROGRAM
    options = {"names": case_names(program), "late": ["record", "replay"], "as_text": True}
    return lambda **more: Scenarios(
        tmp_path_factory.mktemp(program), f"outside.programs.{program}", **options, **more
    )


def pytest_generate_tests(metafunc):
    """A test that takes `case` runs for each case of its module's PROGRAM."""
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", case_names(metafunc.module.PROGRAM))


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
