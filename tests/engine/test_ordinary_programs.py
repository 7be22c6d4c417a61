"""Things that ordinary programs do, which neither change under recording nor replay wrongly."""

import pytest

from support.programs import Program


@pytest.mark.parametrize("job", ["random.randint, 1, 10**9", "uuid.uuid4", "time.time", "time.monotonic"])
def test_a_job_that_is_itself_a_draw_or_a_clock_replays(tmp_path, job):
    source = f"""
        import asyncio, random, time, uuid
        from concurrent.futures import ThreadPoolExecutor

        async def main():
            with ThreadPoolExecutor() as pool:
                return pool.submit({job}).result(), await asyncio.to_thread({job})
    """
    program = Program(tmp_path, source)
    assert program.record() == program.replay()


def test_numpy_s_aliases_of_random_sample_replay(tmp_path):
    program = Program(
        tmp_path, "import numpy.random as r\ndef main(): return r.ranf(), r.sample(2), r.rand()"
    )
    assert program.record() == program.replay()


@pytest.mark.parametrize("handler", ["signal.default_int_handler", "lambda *_: 1 / 0"])
def test_a_sleep_that_a_signal_interrupted_is_not_called_exact(tmp_path, handler):
    source = f"""
        import signal, time

        def main():
            signal.signal(signal.SIGALRM, {handler})
            signal.setitimer(signal.ITIMER_REAL, 0.5, 60)  # one that repeats is not on the tape
            try:
                time.sleep(60)
            except (KeyboardInterrupt, ZeroDivisionError):
                return "interrupted"
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    """
    program = Program(tmp_path, source)
    assert program.record() == "'interrupted'"
    program.replay(exact=False)
    assert "a signal interrupted a sleep" in program.stderr


def test_the_recorder_does_not_use_a_program_s_mocks_of_os(tmp_path):
    source = """
        import os
        from unittest import mock
        import otel_replay

        @otel_replay.tool
        def draw():
            return object().__hash__()

        def main():
            names = ("open", "write", "close", "replace", "urandom")
            with mock.patch.multiple(os, **dict.fromkeys(names, mock.DEFAULT)) as mocks:
                return draw(), sum(each.call_count for each in mocks.values())
    """
    program = Program(tmp_path, source)
    recorded = program.record()
    assert recorded.endswith(", 0)") and program.replay() == recorded


def test_sqlite_is_recorded_beneath_another_instrumentation_s_proxy(tmp_path):
    source = """
        import contextlib, sqlite3, wrapt
        from sqlite3 import connect

        wrapt.wrap_function_wrapper(sqlite3, "connect", lambda wrapped, _, args, kwargs: wrapped(*args))

        def main():
            assert isinstance(sqlite3.connect, wrapt.FunctionWrapper)  # so that its owner can take it off
            with contextlib.closing(connect(":memory:")) as one:
                with contextlib.closing(sqlite3.connect(":memory:")) as other:
                    return [db.execute("select random()").fetchall() for db in (one, other)]
    """
    program = Program(tmp_path, source)
    assert program.record() == program.replay()


@pytest.mark.parametrize("cursor", ["sqlite3.Cursor(db)", "db.cursor(lambda db: sqlite3.Cursor(db))"])
def test_a_cursor_made_by_hand_is_refused_on_replay(tmp_path, cursor):
    source = f"""
        import contextlib, sqlite3

        def main():
            with contextlib.closing(sqlite3.connect(":memory:")) as db, contextlib.suppress(sqlite3.Error):
                return {cursor}.execute("select random()").fetchall()
    """
    program = Program(tmp_path, source)
    program.record()
    assert "was not made by Connection.cursor()" in program.try_replay().stderr


def test_a_tool_goes_through_dill_with_its_globals(tmp_path):
    source = """
        import asyncio, dill, otel_replay

        def plain(n): return n
        def items(n): yield n
        async def waited(n): return n
        async def streamed(n): yield n

        def copied(function):
            return dill.loads(dill.dumps(otel_replay.tool(function), recurse=True))

        async def main():
            assert dill.loads(dill.dumps(otel_replay.record(plain), recurse=True))(0) == 0
            print(copied(plain)(1), *copied(items)(2), await copied(waited)(3))
            print([n async for n in copied(streamed)(4)])

        asyncio.run(main())
    """
    done = Program(tmp_path, source).python("agent.py")
    assert done.stdout == "1 2 3\n[4]\n", done.stderr


def test_pytest_has_nothing_to_warn_of_when_it_starts_after_instrument(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(time_machine): time_machine.move_to(0)")
    source = """
        import sys, otel_replay
        otel_replay.instrument()
        import pytest
        sys.exit(pytest.main(["-Werror::pytest.PytestAssertRewriteWarning", "-pno:asyncio", "test_it.py"]))
    """
    done = Program(tmp_path, source).python("agent.py")
    assert done.returncode == 0, done.stdout + done.stderr
