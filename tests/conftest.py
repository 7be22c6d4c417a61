"""What holds for every test: a clean environment, a store of its own, and warnings as errors."""

import os
import signal

import pytest

from otel_replay._instrumentors.machine import folders, variables
from otel_replay._redaction import rules
from support.envs import QUIET

# Programs read these to act otherwise on replay, or to find their test's server, so no tape answers them.
SWITCHES = """ACT ANSWER BREAK CHANGE CHANGED COLLECTOR CURSORS DATA DATABASES DIE EFFECTS_LOG FREEZE
    INSTRUMENT ITEM KILL LAST_QUESTION LIVE LOG_IN LOOK_UP ORDER PORT RATE ROUNDS SEEN SERVER
    SHOPS TEXT TRACED USERS WAIT WHEN"""


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """No fixture, test or child process has the developer's exporter or store, and our own faults raise."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("OTEL_") and not name.startswith(
                ("OTEL_REPLAY_TEST_", "OTEL_REPLAY_SHORTCUT")
            ):
                patch.delenv(name)
        for name, value in QUIET.items():
            patch.setenv(name, value)
        patch.setenv("OTEL_REPLAY_FAULTS", "raise")
        patch.setenv("OTEL_REPLAY_ENV", ",".join(SWITCHES.split()))
        patch.setenv("OTEL_REPLAY_STORE", str(tmp_path_factory.mktemp("fixtures") / "store"))
        yield


@pytest.fixture(scope="session", autouse=True)
def interrupts():
    """A shell's background job ignores SIGINT, and so would the children that tests interrupt."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Each test, and each process that it starts, has a store of its own."""
    folder = tmp_path / "store"
    monkeypatch.setenv("OTEL_REPLAY_STORE", str(folder))
    monkeypatch.setattr("otel_replay._settings._current", None)
    # What one test's program has read must not be on the tapes of the next.
    for held in (
        variables.facts._known,
        folders.facts._known,
        rules._in_settings,
    ):
        held.clear()
    rules.storable.cache_clear()
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Gives our warning filters to the processes that a quick test, or a fixture that it sets up, starts."""
    with pytest.MonkeyPatch.context() as patch:
        if not (item.get_closest_marker("full") or item.get_closest_marker("slow")):
            patch.setenv("PYTHONWARNINGS", ",".join(item.config.getini("filterwarnings")))
        return (yield)


def pytest_sessionfinish(session):
    """With --no-skips, a skip fails the run. Under xdist, only the controller has every report."""
    config = session.config
    if not config.getoption("--no-skips") or hasattr(config, "workerinput"):
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter.stats.keys() & {"skipped", "xfailed"}:
        reporter.write_line("\nA test was skipped, which --no-skips forbids.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
