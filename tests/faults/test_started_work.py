"""With each function that carries a run to other threads broken in turn, a program is unchanged."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

FRAME = """
import _thread, queue, threading
from concurrent import futures
from multiprocessing.pool import ThreadPool
import otel_replay
from otel_replay._boundary import untracked
from support.injection import check

done = []

def work(name):
    done.append(name)
    return name

{}

def scenario():
    done.clear()
    with otel_replay.record():
        return main(), sorted(done)

check(scenario, only="otel_replay._instrumentors.concurrency", carriers={})
"""

POOL = """
def main():
    with ThreadPool(2) as pool:
        applied = pool.apply_async(work, "a", callback=work).get(30)
        return applied, pool.map(work, "bc"), sorted(pool.imap_unordered(work, "de"))
"""

OTHERS = """
def worker(jobs):
    while work(jobs.get()) != "last":
        pass

def main():
    jobs, found, future = queue.Queue(), queue.Queue(), futures.Future()
    thread = threading.Thread(target=worker, args=[jobs], daemon=True)
    with untracked():
        thread.start()
    jobs.put("item"), jobs.put("last"), thread.join(30)
    future.add_done_callback(lambda future: work(future.result()))
    future.set_result("callback")
    timer = threading.Timer(0, work, ["timer"])
    timer.start(), timer.join(30)
    _thread.start_new_thread(found.put, ("bare",))
    return found.get(timeout=30)
"""

# These call the program's own function, or read its iterable.
SCENARIOS = {
    "pool": (POOL, ["Job.run"]),
    "queues, callbacks and timers": (OTHERS, ["Job.run"]),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_fault_changes_a_result_or_repeats_or_loses_work(tmp_path, name):
    program = Program(tmp_path, FRAME.format(*SCENARIOS[name]))
    found = assert_unchanged(program.python("agent.py"))
    assert not found["expected"].startswith("raised")
