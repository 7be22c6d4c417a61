"""`@pytest.mark.replay`. pytest loads this everywhere, so the rest is imported only for a marked test."""

from __future__ import annotations

import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from otel_replay._report import listeners

if TYPE_CHECKING:
    from otel_replay import Player, Recorder
    from otel_replay._testing.marked_test import TapedTest

_TEST: pytest.StashKey[TapedTest] = pytest.StashKey()  # on the item of a marked test
_SETTING_UP: pytest.StashKey[TapedTest] = pytest.StashKey()  # on the config, during such a test's set-up
_STARTED_NS: pytest.StashKey[int] = pytest.StashKey()  # on the config
_COARSE_NS = 20_000_000  # by which the time on a file may lag behind the clock


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _keep_our_bytecode(pluginmanager)  # this is the earliest hook, and a conftest.py may import us
    parser.getgroup("otel-replay").addoption(
        "--replay-record",
        choices=("missing", "all"),
        help="run tests marked `replay` for real and save their tapes: those that lack one, or all anew",
    )


def _keep_our_bytecode(plugins: pytest.PytestPluginManager) -> None:
    """Keep pytest from compiling each of our modules anew to rewrite its asserts, which takes a second.

    It does that to a plugin's whole package, and offers no public way out.
    """
    marked: set[str] = getattr(getattr(plugins, "rewrite_hook", None), "_must_rewrite", set())
    marked.discard("otel_replay")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "replay(trace=None, *, source, match, step_into, allow, exact): take the test's model and tool "
        "calls from a tape: its own, or that of the given file or trace id",
    )
    config.stash[_STARTED_NS] = time.time_ns() - _COARSE_NS
    summary = _Summary()
    config.pluginmanager.register(summary)
    listeners.not_exact.append(summary.add)
    config.add_cleanup(lambda: listeners.not_exact.remove(summary.add))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    marker = item.get_closest_marker("replay")
    if marker is None or not isinstance(item, pytest.Function):
        return (yield)
    from otel_replay._testing.marked_test import TapedTest

    item.stash[_TEST] = item.config.stash[_SETTING_UP] = TapedTest(
        item, marker, item.config.stash[_STARTED_NS]
    )
    try:
        return (yield)
    finally:
        del item.config.stash[_SETTING_UP]


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
    if test := request.config.stash.get(_SETTING_UP, None):
        test.prepare()
    return (yield)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if (test := item.stash.get(_TEST, None)) is None:
        return (yield)
    with test.running():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if _TEST in item.stash:
            del item.stash[_TEST]  # pytest keeps every item to the end, and a tape can be large


@pytest.fixture
def player(request: pytest.FixtureRequest) -> Player | Recorder:
    """The Player of a test marked `replay`, or its Recorder while it is being recorded."""
    if (test := request.node.stash.get(_TEST, None)) is None:
        pytest.fail("The `player` fixture is for tests marked @pytest.mark.replay.", pytrace=False)
    harness: Player | Recorder = test.prepare()
    return harness


class _Summary:
    """Lists the replays that were not exact, and the files that differ here but were read from a tape.

    pytest hides the stderr of a test that passes. They travel on the test's report, which pytest-xdist
    carries from a worker to the main process.
    """

    def __init__(self) -> None:
        self._unreported: list[str] = []
        self._lines: list[str] = []
        self._files: list[str] = []

    def add(self, summary: str) -> None:
        self._unreported.append(summary)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if (test := item.stash.get(_TEST, None)) and test.overruled:
            report.files_from_tape = test.overruled
        if self._unreported:
            report.inexact_replays, self._unreported = self._unreported, []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._lines += [f"{report.nodeid}: {text}" for text in getattr(report, "inexact_replays", ())]
        self._files += [f"{report.nodeid}: {text}" for text in getattr(report, "files_from_tape", ())]

    def pytest_collection_finish(self) -> None:
        self._unreported.clear()  # a replay made by importing a module belongs to no test

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for title, lines in (
            ("replays that were not exact", self._lines),
            ("changed files that were read from the tape", self._files),
        ):
            if lines:
                terminalreporter.section(title, yellow=True)
                terminalreporter.line("\n".join(lines))
