"""A fault while a timeout, a try or one of the rarer clocks is being recorded changes nothing."""

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import concurrent.futures, gzip, multiprocessing.pool, os, queue, select, selectors, signal, threading, time
import otel_replay
from support.injection import check

def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__

def ring(number, frame):
    raise InterruptedError

def alarms():
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 60)
    unfired = signal.getsignal(signal.SIGALRM) is ring, signal.alarm(60), signal.alarm(0)
    signal.alarm(60)
    return unfired, outcome(signal.raise_signal, signal.SIGALRM), signal.alarm(0)

def waits():
    condition, semaphore, items = threading.Condition(), threading.Semaphore(), queue.Queue(1)
    with condition:
        waited = condition.wait(0), condition.wait_for(list, 0), condition.wait_for(lambda: 7, 1)
    tries = semaphore.acquire(False), semaphore.acquire(timeout=0), outcome(threading.Barrier(2).wait, 0)
    puts = [outcome(items.put_nowait, item) for item in "ab"]
    gets = [outcome(items.get_nowait) for _ in "ab"]
    return waited, tries, puts, gets, outcome(late.get, 0), late.wait(0), outcome(each.next, 0)

def scenario():
    with otel_replay.record(), selectors.DefaultSelector() as selector:
        sleeps = select.select([], [], [], 0), selector.select(0)
        stamped = gzip.decompress(gzip.compress(b"text", mtime=None))
        clocks = len(os.times()), len(time.ctime()), time.clock_gettime(time.CLOCK_MONOTONIC) > 0
        return alarms(), waits(), sleeps, stamped, clocks, len(concurrent.futures.wait([]).done)

pool, never = multiprocessing.pool.ThreadPool(1), threading.Event()
late, each = pool.apply_async(never.wait), pool.imap(str, [1])
modules = "alarms", "conditions", "pauses", "pool_waits", "thread_waits"
only = [f"otel_replay._instrumentors.concurrency.{name}" for name in modules]
only += "otel_replay._instrumentors.runtime.other_clocks", "otel_replay._boundary.values:helped"
# The one sleeps, and the other calls the program's handler.
check(scenario, only=tuple(only), carriers=["_pause", "_Alarm._go_off"])
never.set()
"""


def test_no_fault_changes_how_a_wait_or_a_try_ends(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert "((True, 60, 60), 'InterruptedError', 60)" in found["expected"]
    assert "(True, False, 'BrokenBarrierError'), [None, 'Full'], ['a', 'Empty']" in found["expected"]
