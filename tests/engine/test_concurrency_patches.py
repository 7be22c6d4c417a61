"""The patches on tasks, threads and waits change nothing for the program, and come off as they should."""

import asyncio
import contextvars
import copy
import dataclasses
import functools
import json
import pickle
import queue
import sys
import threading
import time
from concurrent import futures

import pytest
import uvloop

import otel_replay
from otel_replay.errors import UsageError
from support.programs import Program

LOOPS = pytest.mark.parametrize("new_loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])

# Prints which of the patches are on, after a change to the libraries and `instrument(exclude=argv)`.
PATCHES = """
import asyncio, concurrent.futures.thread, json, sys, threading
import anyio._backends._asyncio as backend, anyio.to_thread, uvloop
import otel_replay

def patchable():
    return {{
        "asyncio": asyncio.BaseEventLoop.call_soon,
        "uvloop": uvloop.Loop.call_soon,
        "anyio": anyio.to_thread.run_sync.__code__,
        "threads": threading.Thread.start,
    }}

def patched():
    return [name for name, now in patchable().items() if now is not originals[name]]

originals = patchable()
{}
otel_replay.instrument(exclude=sys.argv[1:])
first = patched()
otel_replay.uninstrument()
assert not patched()
otel_replay.instrument(exclude=sys.argv[1:])
assert patched() == first
print(json.dumps(first))
"""


def patches(folder, change="", exclude=()):
    done = Program(folder, PATCHES.format(change)).python("agent.py", *exclude)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("change", "off", "on"),
    [
        ("del backend.CancelScope._timeout", "anyio", ["asyncio", "uvloop", "threads"]),
        ("del uvloop.loop.Handle", "uvloop", ["asyncio", "anyio", "threads"]),
        ("del asyncio.futures._chain_future", "asyncio", ["threads"]),
        ("del asyncio.futures._set_result_unless_cancelled", "asyncio", ["threads"]),
        ("del asyncio.Timeout._on_timeout, asyncio.Timeout.reschedule", "asyncio", ["threads"]),
        ("del asyncio.Handle._run", "asyncio", ["threads"]),
        (
            "concurrent.futures.thread.ThreadPoolExecutor = concurrent.futures.Executor",
            "threads",
            ["asyncio", "uvloop", "anyio"],
        ),
    ],
)
def test_a_moved_name_switches_off_only_what_needs_it(tmp_path, change, off, on):
    found, warnings = patches(tmp_path, change)
    assert found == on and f"{off} was not recorded" in warnings


def test_excluding_asyncio_leaves_out_uvloop_and_anyio_too(tmp_path):
    assert patches(tmp_path, exclude=["asyncio"]) == (["threads"], "")
    with pytest.raises(UsageError, match="no instrumentor 'uvloop'"):
        otel_replay.instrument(exclude="uvloop")


@pytest.fixture
def run():
    with otel_replay.record() as recording:
        yield recording


def remind(text):
    raise KeyError(text)


def test_patched_methods_copy_and_pickle(run):
    loop = asyncio.BaseEventLoop
    for function in (loop.call_soon, loop.call_at, uvloop.Loop.call_soon, futures.wait, queue.Queue.get):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function


@LOOPS
@pytest.mark.parametrize("callback", [remind, functools.partial(remind)])
def test_a_handle_names_the_programs_callback_and_line(run, new_loop, callback):
    async def main():
        loop = asyncio.get_running_loop()
        for handle in (loop.call_later(60, callback, "tea"), loop.call_at(loop.time() + 60, callback, "tea")):
            assert "remind" in repr(handle) and "otel_replay" not in repr(handle)
            handle.cancel()

    with asyncio.Runner(debug=True, loop_factory=new_loop) as runner:
        runner.run(main())


def test_the_warning_of_a_slow_callback_names_the_programs_task(run, caplog):
    async def dawdle():
        asyncio.get_running_loop().slow_callback_duration = 0
        await asyncio.create_task(asyncio.sleep(0.001), name="nap")

    asyncio.run(dawdle(), debug=True)
    slow = [record.getMessage() for record in caplog.records if record.name == "asyncio"]
    assert any("name='nap'" in line for line in slow) and not any("otel_replay/" in line for line in slow)


@LOOPS
def test_a_timer_runs_in_the_context_that_it_is_given_even_an_empty_one(run, new_loop):
    name, context = contextvars.ContextVar("name"), contextvars.Context()

    async def main():
        asyncio.get_running_loop().call_later(0, name.set, "timer", context=context)
        await asyncio.sleep(0.001)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert context[name] == "timer"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    pass


class NoErrors(Exception):
    def __len__(self):
        return 0


def throw(error):
    raise error


def test_a_jobs_exception_arrives_even_if_it_is_frozen(run):
    with futures.ThreadPoolExecutor() as pool:
        assert type(pool.submit(throw, Frozen()).exception()) is Frozen


def test_an_executor_passes_on_an_exception_that_is_false(run):
    async def main():
        job = asyncio.get_running_loop().run_in_executor(None, throw, NoErrors())
        await asyncio.wait([job], timeout=30)
        return job.exception()

    assert type(asyncio.run(main())) is NoErrors


def test_wrong_arguments_are_refused_as_ever(run):
    for wait in (threading.Event().wait, futures.Future().result, queue.Queue().get):
        with pytest.raises(TypeError):
            wait(timeout=0, seconds=0)
        with pytest.raises(TypeError):
            wait(timeout="soon")


@pytest.mark.parametrize("wait", [futures.wait, lambda jobs: list(futures.as_completed(jobs))])
def test_an_error_in_a_generator_of_futures_reaches_the_program(run, wait):
    with pytest.raises(KeyError, match="tea"):
        wait(remind(text) for text in ["tea"])


def test_a_thread_that_could_not_start_is_left_as_it_was(run, monkeypatch):
    thread = threading.Thread(target=time.sleep, args=[0])
    native = "_start_joinable_thread" if sys.version_info >= (3, 13) else "_start_new_thread"
    monkeypatch.setattr(threading, native, lambda *_, **__: throw(RuntimeError("can't start new thread")))
    with pytest.raises(RuntimeError):
        thread.start()
    assert "run" not in vars(thread)


if sys.version_info >= (3, 14):

    def test_threads_that_inherit_or_are_given_a_context_replay(tmp_path):
        agent = Program(
            tmp_path,
            """
            import contextvars, threading, uuid
            from concurrent.futures import ThreadPoolExecutor

            def main():
                ids = []
                for context in (None, contextvars.Context(), contextvars.copy_context()):
                    thread = threading.Thread(target=lambda: ids.append(uuid.uuid4()), context=context)
                    thread.start()
                    thread.join()
                with ThreadPoolExecutor(2) as pool:
                    return ids, list(pool.map(lambda _: uuid.uuid4(), range(6), buffersize=2))
            """,
        )
        recorded = agent.record(PYTHON_THREAD_INHERIT_CONTEXT="1")
        assert agent.replay(PYTHON_THREAD_INHERIT_CONTEXT="1") == recorded

    def test_a_job_in_another_interpreter_runs_while_recording_and_is_refused_on_replay(tmp_path):
        agent = Program(
            tmp_path,
            """
            from concurrent.futures import InterpreterPoolExecutor

            def main():
                with InterpreterPoolExecutor(1) as pool:
                    return pool.submit(pow, 2, 5).result()
            """,
        )
        assert agent.record() == "32"
        assert "another interpreter. Submit it inside a tool" in agent.try_replay().stderr
