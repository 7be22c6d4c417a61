"""`@pytest.mark.replay`, in a user's own suite."""

import pytest

TESTS = """
import asyncio, os, unittest
import pytest
from lib import ask, delete

@pytest.fixture
def key():
    return os.environ["OPENAI_API_KEY"]

@pytest.mark.replay
def test_plain(key):
    assert delete(ask("Plan"))

@pytest.mark.replay
@pytest.mark.parametrize("city", ["Oslo", "oslo", "../São Paulo"])
def test_each(city):
    assert ask(city)

@pytest.mark.replay
@pytest.mark.asyncio
async def test_async():
    assert await asyncio.to_thread(ask, "Async")

@pytest.mark.replay
class TestCase(unittest.TestCase):
    def test_plain(self):
        self.assertTrue(ask("Method"))
"""
ONE = """
import pytest
from lib import ask

@pytest.mark.replay
def test_one():
    answer = ask("Plan")
    assert answer
"""


def test_tests_are_recorded_on_request_and_then_replay_without_a_key(project):
    project.write("test_agent.py", TESTS)

    missing = project.sh("pytest -q", status=1).stdout
    assert "pytest --replay-record=missing test_agent.py::test_plain" in missing
    assert project.effects() == (0, 0)

    project.sh("pytest -q --replay-record=missing -n 2")
    assert len(list(project.folder.glob("tapes/test_agent/*.tape.jsonl"))) == 6
    assert "6 passed" in project.sh("env -u OPENAI_API_KEY pytest -q -W error -n 2").stdout
    assert "not exact" not in project.sh("pytest -q --replay-record=missing").stdout
    assert project.effects() == (6, 1)

    project.sh("pytest -q --replay-record=all -k Oslo")
    assert project.effects() == (8, 1)


def test_a_changed_prompt_fails_with_the_report_and_a_failed_recording_keeps_the_old_tape(project):
    project.write("test_agent.py", ONE)
    project.sh("pytest -q --replay-record=all")
    tape = project.folder / "tapes/test_agent/test_one.tape.jsonl"
    before = tape.read_bytes()

    project.edit("test_agent.py", '"Plan"', '"Plan well"')
    said = project.sh("pytest -q", status=1).stdout
    assert "messages[0].content differs" in said and "--replay-record=all test_agent.py::test_one" in said
    assert "otel_replay/" not in said
    assert project.effects() == (1, 0)

    project.write("test_agent.py", ONE.replace("assert answer", "assert answer == 'no'"))
    for options in ("", "--replay-record=all"):
        said = project.sh(f"pytest -q {options}", status=1).stdout
        assert "AssertionError" in said and "iverged" not in said and "otel-replay replay" not in said
    assert tape.read_bytes() == before


def test_a_replay_that_is_not_exact_is_listed_and_can_be_made_to_fail(project):
    project.write("test_agent.py", ONE)
    project.sh("pytest -q --replay-record=all")
    project.edit("test_agent.py", "assert answer", "assert __import__('uuid').uuid4()")

    assert "test_agent.py::test_one: not exact" in project.sh("pytest -q").stdout

    project.edit("test_agent.py", "mark.replay", "mark.replay(exact=True)")
    project.sh("pytest -q", status=1)


def test_an_exported_run_is_a_test_and_is_never_recorded_over(project):
    project.write(
        "agent.py",
        """
        import otel_replay
        from lib import ask

        @otel_replay.record("greet")
        async def greet(name):
            return ask(f"Greet {name}")
        """,
    )
    project.sh("python -c 'import agent, asyncio; asyncio.run(agent.greet(\"Ann\"))'")
    project.sh("mkdir tests && otel-replay export last -o tests/greet.tape.jsonl")
    project.write(
        "tests/test_agent.py",
        """
        import pytest
        from agent import greet

        pytestmark = pytest.mark.replay("greet.tape.jsonl")

        def test_with_its_arguments(player):
            assert "answer" in player.run(greet)

        @pytest.mark.anyio
        async def test_called_by_hand():
            assert "answer" in await greet("Ann")

        @pytest.mark.replay("greet.tape.jsonl", match="loose")
        def test_that_would_go_live():
            pass

        @pytest.mark.replay("nowhere.tape.jsonl")
        def test_with_no_such_file():
            pass
        """,
    )

    said = project.sh("python -m pytest -q --replay-record=all", status=1).stdout

    assert "2 passed" in said and "never goes live" in said and "There is no file" in said
    assert project.effects() == (1, 0)


def test_a_suite_without_the_marker_loads_none_of_the_engine(project):
    project.write(
        "test_other.py",
        """
        import sys

        def test_other(tmp_path):
            loaded = {name for name in sys.modules if name.startswith(("otel_replay", "opentelemetry"))}
            own = {"", ".pytest_plugin", "._report", "._report.listeners"}
            assert loaded == {"otel_replay" + name for name in own}
        """,
    )

    project.sh("pytest -q")


@pytest.mark.parametrize("options", ["", "-s", "-n 2"])
def test_an_unmarked_tests_inexact_replay_is_listed_once(project, options):
    project.write(
        "test_agent.py",
        """
        import sys, uuid
        import otel_replay

        def test_inexact():
            with otel_replay.record("run") as run:
                pass
            with otel_replay.replay(run.trace_id):
                uuid.uuid4()

        def test_that_only_prints_such_words():
            print(f"Replayed {'a' * 32}, not exact: 0 of 0 steps from the tape.", file=sys.stderr)
        """,
    )

    listed = project.sh(f"pytest -q {options}").stdout.partition("replays that were not exact")[2]

    assert listed.count("not exact") == 1
    assert "test_agent.py::test_inexact: not exact" in listed and "got a stand-in" in listed
