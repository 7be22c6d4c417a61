"""`@pytest.mark.replay`. pytest loads this everywhere, so the rest is imported only for a marked test."""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from otel_replay import Player, Recorder
    from otel_replay._testing.marked_test import TapedTest

_TEST: pytest.StashKey[TapedTest] = pytest.StashKey()
_NOT_EXACT = re.compile(r"^Replayed \w{32}, (not exact.*(?:\n  - .*)*)", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("otel-replay").addoption(
        "--replay-record",
        choices=("missing", "all"),
        help="run tests marked `replay` for real and save their tapes: those that lack one, or all anew",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "replay(trace=None, *, source, match, step_into, allow, exact): take the test's model and tool "
        "calls from a tape: its own, or that of the given file or trace id",
    )
    config.pluginmanager.register(_Summary())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if (marker := item.get_closest_marker("replay")) and isinstance(item, pytest.Function):
        from otel_replay._testing.marked_test import TapedTest

        item.stash[_TEST] = TapedTest(item, marker)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
    if test := request._pyfuncitem.stash.get(_TEST, None):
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
    """A replay says on stderr that it was not exact, which pytest hides if the test passes."""

    def __init__(self) -> None:
        self._reports: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" and report.sections:
            self._reports += [f"{report.nodeid}: {text}" for text in _NOT_EXACT.findall(report.capstderr)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._reports:
            terminalreporter.section("replays that were not exact", yellow=True)
            terminalreporter.line("\n".join(self._reports))
