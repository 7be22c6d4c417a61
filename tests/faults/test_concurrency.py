"""With each function of the concurrency instrumentors broken in turn, a program gets what it always does."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

# A scenario has no race, so its result is always the same. `done` counts its side effects.
FRAME = """
import asyncio, queue, threading, time
from concurrent import futures
import anyio, uvloop
import otel_replay
from support.injection import check

done = []

def work(name):
    done.append(name)
    if name == "bad":
        raise KeyError(name)
    return name

def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return repr(error)

{}

def scenario():
    done.clear()
    with otel_replay.record():
        return main(), sorted(done)

check(scenario, only="otel_replay._instrumentors.concurrency", carriers={})
"""

THREADS = """
def main():
    items, go = queue.Queue(), threading.Event()

    def produce():
        go.wait(30)
        time.sleep(0)
        items.put(work("item"))

    thread = threading.Thread(target=produce)
    thread.start()
    log = [thread.join(0.001), thread.is_alive(), go.wait(0.001), outcome(items.get, timeout=0.001)]
    go.set()
    log += [items.get(), thread.join(), items.qsize(), outcome(thread.start), outcome(time.sleep, -1)]
    return log
"""

POOL = """
def main():
    go = threading.Event()
    with futures.ThreadPoolExecutor(2) as pool:
        held = pool.submit(go.wait, 30)
        log = [outcome(held.result, 0.001), outcome(list, futures.as_completed(iter([held]), 0.001))]
        log.append(len(futures.wait({held}, 0.001).not_done))
        go.set()
        log.append(sorted(job.result() for job in futures.as_completed(pool.submit(work, n) for n in "abc")))
        log.append(sorted(job.result(30) for job in futures.wait(pool.submit(work, n) for n in "de").done))
        bad = pool.submit(work, name="bad")
        log += [len(futures.wait([bad], return_when="FIRST_EXCEPTION").done), outcome(bad.result, 30)]
    return log, outcome(pool.submit, work, "late")
"""

LOOP = """
async def task(name):
    await asyncio.sleep(0.001)
    return work(name)

async def caught(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return repr(error)

async def timed_out():
    async with asyncio.timeout(0):
        await asyncio.sleep(30)

async def tasks():
    async with asyncio.TaskGroup() as group:
        finished = [group.create_task(task(name)) for name in "ab"]
    given = (*finished, task("c"), task("bad"))
    log = sorted([await caught(result) for result in asyncio.as_completed(iter(given))])
    ended, _ = await asyncio.wait({asyncio.create_task(task(name)) for name in "de"})
    return log, sorted(task.result() for task in ended), await caught(timed_out())

async def threads():
    loop = asyncio.get_running_loop()
    loop.call_soon_threadsafe(work, "own thread")
    await asyncio.to_thread(loop.call_soon_threadsafe, work, "other thread")
    with anyio.move_on_after(0.001) as scope:
        await anyio.sleep(30)
    runners = asyncio.to_thread, anyio.to_thread.run_sync
    return [await caught(run(work, name)) for run in runners for name in ("job", "bad")], scope.cancel_called

def main():
    with asyncio.Runner(RUNNER) as runner:
        return runner.run(tasks()), runner.run(threads())
"""

# `Job.run` calls the program's function on its thread. `call_soon` is called by asyncio's native code,
# which has no frame, so it looks like a call of ours whenever one of our frames is the nearest.
ON_THREADS = ["Job.run"]
ON_A_LOOP = ["Job.run", "_counting.<locals>.call_soon"]
SCENARIOS = {
    "threads": (THREADS, ON_THREADS),
    "pool": (POOL, ON_THREADS),
    "asyncio": (LOOP.replace("RUNNER", "debug=True"), ON_A_LOOP),
    "uvloop": (LOOP.replace("RUNNER", "loop_factory=uvloop.new_event_loop"), ON_A_LOOP),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_fault_changes_a_result_or_repeats_or_loses_work(tmp_path, name):
    source, carriers = SCENARIOS[name]
    program = Program(tmp_path, FRAME.format(source, carriers))
    found = assert_unchanged(program.python("agent.py"))
    assert not found["expected"].startswith("raised")
