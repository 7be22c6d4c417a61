import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_replay._boundary import Scope, Session
from otel_replay._data.tasks import Label, child_name, depends_on_thread, end_of, start_of
from otel_replay._schedule import watchdog
from otel_replay._schedule.order import Waiter
from otel_replay._schedule.pacing import Pacer, stall_limit
from otel_replay.errors import UsageError
from otel_replay.tape import CALLBACKS, Step

HANG = 30  # seconds after which a test has failed


def at(tick):
    return tick * CALLBACKS


def step(number, task, *ticks, ending="done"):
    made = Step(number, "tool", "ask", "", list, [], task=task)
    made.positions, made.ending = [at(tick) for tick in ticks], ending
    return made


@pytest.fixture
def told():
    """What the pacer reports: a clause, or a stuck step's number and whether it was unfinished."""
    return queue.SimpleQueue()


@pytest.fixture
def make(told, monkeypatch):
    monkeypatch.setattr(watchdog, "_POLL", 0.005)
    pacers = []

    def stuck(step, unfinished):
        told.put((step.number, unfinished))

    def make(*steps, sync_points=None, limit=10 * HANG):
        pacers.append(Pacer(list(steps), sync_points or {}, limit, stuck, told.put, Scope(Session())))
        return pacers[-1]

    yield make
    for pacer in pacers:
        pacer.end()


def test_a_run_with_one_task_has_no_order_to_keep(make):
    pacer = make(step(1, "", 1, 2))
    assert not pacer.concurrent and pacer.order.next == 0


async def test_tasks_get_their_results_in_the_recorded_order(make, told):
    slow, quick = step(1, "/#1", 1, 4), step(2, "/#2", 2, 3)
    pacer, log = make(slow, quick), []

    async def call(step):
        pacer.begin(step)
        await pacer.atake(step.positions[-1], step.task)
        log.append(step.number)

    await asyncio.gather(call(slow), call(quick))
    assert log == [2, 1] and told.empty()


async def test_a_task_that_is_cancelled_early_still_gets_its_result_first(make):
    pacer = make(sync_points={"/#1/.sleep#1": at(1), "/#2/.sleep#1": at(2)})
    pacer.claim(at(2))
    task = asyncio.create_task(pacer.atake(at(2), "/#2"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.sleep(0)
    assert not task.done()
    pacer.take(at(1), "/#1")
    assert isinstance(await task, asyncio.CancelledError)


def test_a_step_that_its_task_passes_over_holds_nobody_up(make):
    skipped, made = step(1, "/#1", 1, 2), step(2, "/#1", 3, 4)
    pacer = make(skipped, made)
    pacer.begin(made)
    assert pacer.order.next == at(4)


def test_a_task_that_ends_leaves_only_what_it_has_claimed(make):
    pacer = make(sync_points={"/#1/.sleep#1": at(1), "/#1/.timer#1": at(2)})
    pacer.claim(at(2))
    pacer.end_task("/#1")
    assert pacer.order.next == at(2)


def test_a_step_that_never_comes_is_reported_and_dropped(make, told):
    missing, waiting = step(1, "/.job#1", 1, 2), step(2, "/.job#2", 3, 4)
    pacer = make(missing, waiting, limit=0)
    pacer.begin(waiting)
    pacer.take(at(4), waiting.task)
    assert [told.get_nowait(), told.get_nowait()] == [(1, False), "tasks or threads ran in another order"]


def test_a_replay_is_not_stuck_while_a_step_runs_for_real(make, told):
    pacer = make(sync_points={"/.timeout#1": 0}, limit=0)
    with pacer.running_live():
        pacer.arrange("/.timeout#1", Waiter(None, lambda _: True))
        with pytest.raises(queue.Empty):
            told.get(timeout=0.1)
    assert told.get(timeout=HANG) == "a timeout that never fired got the real clock"


def test_giving_up_hands_timers_that_never_fired_to_the_real_clock_without_complaint(make, told):
    pacer, released = make(sync_points={"/.timer#1": 0, "/.timer#2": 0}), []
    pacer.arrange("/.timer#1", Waiter(None, lambda now: released.append(now) or True))
    assert released == []
    pacer.give_up()
    pacer.arrange("/.timer#2", Waiter(None, released.append))
    assert released == [False, False] and told.empty()


def test_a_thread_on_a_step_that_never_finished_is_reported_and_freed_at_the_end(make, told):
    unfinished = step(1, "/.job#1", 1, ending="open")
    pacer = make(unfinished, limit=0)
    pacer.begin(unfinished)
    with ThreadPoolExecutor() as pool:
        parked = pool.submit(pacer.park, unfinished)
        try:
            assert told.get(timeout=HANG) == (1, True) and not parked.done()
        finally:
            pacer.end()


async def test_a_step_that_was_cancelled_from_outside_the_run_is_cancelled_again(make, told):
    cancelled = step(1, "/#1", 1, 2, ending="cancelled")
    pacer = make(cancelled, limit=0)
    pacer.begin(cancelled)
    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(pacer.apark(cancelled))
    assert told.get_nowait() == "step 1 was cancelled from outside the run"


def test_jobs_and_what_lies_directly_in_them_depend_on_a_thread():
    job = child_name("/#1", Label.JOB.made_by("shop"), 2)
    heard = child_name("", Label.EXECUTOR.made_by(""), 1)
    assert (job, heard) == ("/#1/shop.job#2", "/.executor#1")
    assert all(map(depends_on_thread, [job, start_of(job), end_of(job), f"{job}/.sleep#1", heard]))
    assert not any(map(depends_on_thread, ["", "/#1", "/.sleep#1", f"{job}/#1/.sleep#1"]))


def test_a_stall_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("OTEL_REPLAY_STALL", "soon")
    with pytest.raises(UsageError, match="number of seconds"):
        stall_limit()
