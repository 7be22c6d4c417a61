"""A replay reproduces which of the standard library's timeouts ran out, whatever the clock says."""

import pytest

from support.programs import Program

# `SLOW` is a wait that a replay must not sit through, and `pause` stands for a stop in a debugger.
PRELUDE = """
import concurrent.futures, contextlib, multiprocessing.pool, os, queue, sched, select, selectors, signal
import subprocess, sys, threading, time
import otel_replay

REPLAYING = "REPLAYING" in os.environ
SLOW = 3600 if REPLAYING else 0.05

def pause():
    if REPLAYING:
        select.poll().poll(150)

def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error).__name__

@contextlib.contextmanager
def later(seconds, action):
    thread = threading.Thread(target=lambda: (time.sleep(seconds), pause(), action()))
    thread.start()
    yield
    thread.join()

def notify(condition, news):
    with condition:
        news.append(1)
        condition.notify()
"""

# Each waits for `timeout` seconds for what happens after `delay`.
WAITS = """
def condition_wait(delay, timeout):
    condition = threading.Condition()
    with later(delay, lambda: notify(condition, [])), condition:
        return condition.wait(timeout)

def condition_wait_for(delay, timeout):
    condition, news = threading.Condition(), []
    with later(delay, lambda: notify(condition, news)), condition:
        return bool(condition.wait_for(lambda: news, timeout=timeout))

def semaphore(delay, timeout):
    semaphore = threading.Semaphore(0)
    with later(delay, semaphore.release):
        return semaphore.acquire(timeout=timeout)

def barrier(delay, timeout):
    barrier = threading.Barrier(2, timeout=timeout)
    with later(delay, lambda: outcome(barrier.wait)):
        return outcome(barrier.wait) != "BrokenBarrierError"

def put(delay, timeout):
    full = queue.Queue(1)
    full.put(0)
    with later(delay, full.get):
        return outcome(full.put, 1, timeout=timeout) != "Full"

def timer(delay, timeout):
    fired = []
    timer = threading.Timer(timeout, fired.append, [1])
    timer.start()
    with later(delay, timer.cancel):
        timer.join()
    return not fired

def main():
    waits = condition_wait, condition_wait_for, semaphore, barrier, put, timer
    return {(wait(0.25, SLOW), wait(0.02, 0.1 if REPLAYING else 60)) for wait in waits}
"""

TRIES = """
def polls(succeeds):
    count = 0
    while not succeeds():
        count += 1
        select.poll().poll(0 if REPLAYING else 5)
    return count

def main():
    items, full, semaphore = queue.Queue(), queue.Queue(1), threading.BoundedSemaphore()
    full.put(0), semaphore.acquire()
    counts = []
    for action, succeeds in [
        (lambda: items.put(1), lambda: outcome(items.get_nowait) == 1),
        (full.get, lambda: outcome(full.put_nowait, 1) is None),
        (semaphore.release, lambda: semaphore.acquire(blocking=False)),
    ]:
        with later(0.05, action):
            counts.append(polls(succeeds))
    return counts
"""

SLEEPS = """
def main():
    ticks, scheduler = [], sched.scheduler()
    scheduler.enter(0.05, 1, lambda: ticks.append(time.monotonic()))
    scheduler.run()
    with later(0.01, lambda: ticks.append("thread")), selectors.DefaultSelector() as selector:
        ticks += select.select([], [], [], SLOW * 4), selector.select(SLOW)
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as child:
        ticks += outcome(child.wait, SLOW), outcome(child.communicate, timeout=SLOW)
        child.kill()
    return ticks
"""

POOL = """
def main():
    with multiprocessing.pool.ThreadPool(2) as pool:
        slow, each = pool.apply_async(time.sleep, [0.5]), pool.imap(time.sleep, [0.5])
        early = outcome(slow.get, SLOW), slow.wait(SLOW), outcome(each.next, SLOW)
        quick = pool.apply_async(lambda: pause() or 7)
        return early, quick.get(0.01 if REPLAYING else 60), each.next(60)
"""

ALARMS = """
def ring(number, frame):
    raise TimeoutError

@otel_replay.tool
def slow():
    time.sleep(60)

def limited(seconds, function, *args):
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        assert signal.getsignal(signal.SIGALRM) is ring
        return outcome(function, *args)
    finally:
        signal.alarm(0)
        assert signal.signal(signal.SIGALRM, signal.SIG_DFL) is ring

def spin():
    while True:
        pass

def main():
    fired = [limited(SLOW, *call) for call in ([time.sleep, 60], [slow], [threading.Event().wait, 60])]
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 50)
    left = signal.setitimer(signal.ITIMER_REAL, 0)
    return fired, limited(0.05, spin), limited(0.01 if REPLAYING else 60, pause), left
"""


def replayed(folder, source):
    agent = Program(folder, PRELUDE + source)
    recorded = agent.record()
    assert agent.replay() == recorded
    return recorded


def test_a_wait_runs_out_if_and_only_if_it_did_in_the_recording(tmp_path):
    assert replayed(tmp_path, WAITS) == "{(False, True)}"


def test_a_try_that_does_not_block_fails_as_often_as_it_did(tmp_path):
    assert replayed(tmp_path, TRIES) != "[0, 0, 0]"


def test_schedulers_selects_and_waits_for_a_process_take_no_time(tmp_path):
    assert replayed(tmp_path, SLEEPS).endswith(
        "'thread', ([], [], []), [], 'TimeoutExpired', 'TimeoutExpired']"
    )


def test_a_pools_result_is_late_if_and_only_if_it_was(tmp_path):
    assert replayed(tmp_path, POOL) == "(('TimeoutError', None, 'TimeoutError'), 7, None)"


def test_an_alarm_goes_off_where_it_did_and_nowhere_else(tmp_path):
    assert replayed(tmp_path, ALARMS).startswith(f"({['TimeoutError'] * 3}, 'TimeoutError', None, (")


def test_an_alarm_that_only_set_a_flag_during_a_skipped_tool_sets_it_again(tmp_path):
    source = """
@otel_replay.tool
def slow():
    time.sleep(0.2)

def main():
    rung = []
    signal.signal(signal.SIGALRM, lambda *_: rung.append(1))
    signal.setitimer(signal.ITIMER_REAL, SLOW)
    before = list(rung)
    slow()
    return before, rung
"""
    assert replayed(tmp_path, source) == "([], [1])"


def test_an_alarm_in_a_computation_that_now_ends_sooner_is_not_exact(tmp_path):
    source = """
def main():
    rung = []
    signal.signal(signal.SIGALRM, lambda *_: rung.append(1))
    signal.setitimer(signal.ITIMER_REAL, SLOW)
    while not (rung or REPLAYING):
        pass
    signal.alarm(0)
"""
    agent = Program(tmp_path, PRELUDE + source)
    agent.record()
    agent.replay(exact=False)
    assert "an alarm that went off in the recording" in agent.stderr


def test_a_notice_is_not_lost_because_the_sleep_before_it_takes_no_time(tmp_path):
    source = """
def main():
    condition = threading.Condition()
    with later(0.1, lambda: notify(condition, [])):
        pause(), pause(), pause()
        with condition:
            return condition.wait(60)
"""
    assert replayed(tmp_path, source) == "True"


@pytest.mark.parametrize(
    ("call", "name"),
    [("lock.acquire(timeout=0.01)", "Lock.acquire"), ("items.get_nowait()", "SimpleQueue.get_nowait")],
)
def test_a_native_types_timeout_that_may_have_run_out_is_not_exact(tmp_path, call, name):
    source = f"""
def main():
    lock, items = threading.Lock(), queue.SimpleQueue()
    with later(0.05, lambda: items.put(1)):
        outcome(lambda: {call})
    return type(lock.acquire).__name__ if not REPLAYING else None
"""
    agent = Program(tmp_path, PRELUDE + source)
    assert agent.record() == "'builtin_function_or_method'"
    agent.replay(exact=False)
    assert f"the outcome of {name} (agent.py:" in agent.stderr


def test_a_native_types_timeout_that_is_longer_than_the_run_is_exact_and_survives_a_pause(tmp_path):
    source = """
def main():
    lock, items = threading.RLock(), queue.SimpleQueue()
    with later(0, lambda: (pause(), pause(), pause(), pause(), items.put(1))):
        return lock.acquire(timeout=60), items.get(timeout=0.5 if REPLAYING else 60)
"""
    assert replayed(tmp_path, source) == "(True, 1)"


@pytest.mark.parametrize("waits_in_recording", [True, False])
def test_a_wait_that_is_skipped_for_jobs_that_are_done_already_changes_nothing(tmp_path, waits_in_recording):
    source = f"""
def finish(skipped):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [pool.submit(time.time)]
        if not skipped:
            concurrent.futures.wait(jobs)
    return jobs[0].result()

def main():
    return finish(REPLAYING == {waits_in_recording}), finish(False)
"""
    assert replayed(tmp_path, source).startswith("(1")
