"""The clock beside time-machine, freezegun and mocks, and when its hooks can't be used."""

import pytest

from support.programs import Program


def run(folder, source):
    done = Program(folder, source).python("-W", "error", "agent.py")
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("start", ["before", "during"])
@pytest.mark.parametrize("end", ["during", "after"])
def test_a_travel_works_whenever_the_patches_go_on_and_off(tmp_path, start, end):
    source = f"""
        import datetime, time, uuid
        import otel_replay

        if {start == "before"}:
            otel_replay.instrument()
        import time_machine

        generator = uuid._generate_time_safe
        with time_machine.travel(86400, tick=False):
            otel_replay.instrument()
            assert time.time() == 86400 and time_machine.escape_hatch.is_travelling()
            assert uuid.uuid1().time // 10**7 == 12219292800 + 86400
            if {end == "during"}:
                otel_replay.uninstrument()
            assert time.time() == 86400
        assert time.time() > 1e9 and not time_machine.escape_hatch.is_travelling()
        assert uuid._generate_time_safe is generator
        with otel_replay.record() as run:
            first = datetime.datetime.now()
        with otel_replay.replay(run.trace_id):
            assert datetime.datetime.now() == first
        otel_replay.uninstrument()
        with time_machine.travel(5, tick=False):
            print(time.time(), type(time_machine.traveller_stack).__name__)
        """
    assert run(tmp_path, source).stdout == "5.0 list\n"


@pytest.mark.parametrize("then", ["pass", "otel_replay.uninstrument()"])
def test_time_machine_s_fixture_and_marker_work_if_pytest_starts_later(tmp_path, then):
    (tmp_path / "test_travel.py").write_text(
        "import time, pytest\n"
        "@pytest.mark.time_machine(7, tick=False)\n"
        "def test_marker(): assert time.time() == 7\n"
        "def test_fixture(time_machine): time_machine.move_to(9, tick=False); assert time.time() == 9\n"
        "def test_neither(): assert time.time() > 1e9\n"
    )
    source = f"""
        import os, sys
        import otel_replay

        otel_replay.instrument()
        assert "pytest" not in sys.modules and "travel" in vars(sys.modules["time_machine"])
        {then}
        import pytest

        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        sys.exit(pytest.main(["-p", "time_machine", "--assert=plain", "--strict-markers", "test_travel.py"]))
        """
    assert "3 passed" in run(tmp_path, source).stdout


@pytest.mark.parametrize(
    "fake",
    [
        "freezegun.freeze_time('2001-02-03')",
        "mock.patch.multiple(time, time=lambda: 1.0, monotonic=lambda: 1.0)",
    ],
)
def test_the_patches_can_first_go_on_while_the_clock_is_faked(tmp_path, fake):
    source = f"""
        import datetime, time
        from time import monotonic
        from unittest import mock
        import freezegun, otel_replay

        def read():
            return time.time(), time.monotonic(), monotonic(), time.perf_counter(), datetime.datetime.now()

        def check_freezegun():
            with freezegun.freeze_time("2004-05-06") as clock:
                start = monotonic(), time.monotonic()
                clock.tick(5)
                assert (monotonic() - 5, time.monotonic() - 5) == start

        with {fake}:
            otel_replay.instrument()
            assert time.time() == time.monotonic() < 1e9
        check_freezegun()
        with otel_replay.record() as run:
            first = read()
        with otel_replay.replay(run.trace_id) as player:
            assert read() == first
        with {fake}:
            otel_replay.uninstrument()
        check_freezegun()
        print(player.report.exact, type(monotonic).__name__, monotonic is time.monotonic)
        """
    assert run(tmp_path, source).stdout == "True builtin_function_or_method True\n"


@pytest.mark.parametrize(
    "change",
    [
        "del time_machine.traveller_stack",
        "time_machine.time_ns = None",
        "_time_machine.patch = lambda: None",
        "del time_machine._time_machine",
        "sys.modules['time_machine'] = None",
    ],
)
def test_an_unusable_time_machine_switches_the_clock_off_and_leaves_it_running(tmp_path, change):
    agent = Program(
        tmp_path,
        f"""
        import datetime, sys, time, time_machine, _time_machine
        {change}

        def main():
            return time.time() > 1e9, datetime.date.today().year > 2000, type(time.monotonic).__name__
        """,
    )
    assert agent.record() == agent.replay(exact=False) == "(True, True, 'builtin_function_or_method')"
    assert "clock was not recorded" in agent.stderr
    assert "time-machine's hooks can't be used" in agent.stderr


def test_the_clock_runs_whatever_becomes_of_time_machine_and_until_python_has_ended(tmp_path):
    source = """
        import os, sys, time
        import otel_replay

        class Last:
            def __del__(self, write=os.write, time=time):
                write(1, b"%d" % (time.time() > 1e9 and time.monotonic() > 0))

        otel_replay.instrument()
        sys.modules["time_machine"].traveller_stack.clear()
        Last()
        del sys.modules["time_machine"]
        Last()
        os.last, os.modules = Last(), list(sys.modules.values())
        """
    done = run(tmp_path, source)
    assert (done.stdout, done.stderr) == ("111", "")


def test_now_runs_the_constructor_of_a_subclass_whose_replace_is_unchanged(tmp_path):
    agent = Program(
        tmp_path,
        """
        import datetime

        def main():
            class Plain(datetime.datetime):
                pass

            class Stamp(Plain):
                def __init__(self, *fields):
                    self.fraction = fields[6]

            stamp = Stamp.now(datetime.UTC)
            assert stamp.fraction == stamp.microsecond and "replace" not in vars(Plain)
            return hasattr(stamp.replace(microsecond=1), "fraction"), stamp
        """,
    )
    bare = agent.python("-c", "import agent; print(agent.main())").stdout
    recorded = agent.record()
    assert agent.replay() == recorded
    assert recorded.split()[0] == bare.split()[0]
