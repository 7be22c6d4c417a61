import os

import pytest

from support.envs import QUIET


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Each test, and each process that it starts, has a store of its own and no exporter."""
    for name in list(os.environ):
        if (
            name.startswith("OTEL_")
            and not name.startswith("OTEL_REPLAY_TEST_")
            and name != "OTEL_REPLAY_SHORTCUT"
        ):
            monkeypatch.delenv(name)
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OTEL_REPLAY_FAULTS", "raise")
    folder = tmp_path / "store"
    monkeypatch.setenv("OTEL_REPLAY_STORE", str(folder))
    monkeypatch.setattr("otel_replay._settings._current", None)
    return folder


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.keys() & {"skipped", "xfailed"}:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
