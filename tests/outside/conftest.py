import re
from pathlib import Path

import pytest

from support.scenarios import Scenarios
from support.servers import postgres_cluster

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
    with postgres_cluster() as started:
        yield started
