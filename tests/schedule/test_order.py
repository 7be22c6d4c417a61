import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_replay._schedule import order as order_module
from otel_replay._schedule.order import Order, Waiter
from otel_replay.tape import CALLBACKS

HANG = 30  # seconds after which a test has failed


def at(tick, callbacks=0):
    return tick * CALLBACKS + callbacks


def make(*positions, threaded=()):
    """An order, and a semaphore that is released whenever somebody starts to wait in it."""
    waiting = threading.Semaphore(0)
    return Order(list(positions), set(threaded), waiting.release), waiting


def arrange(order, position, log, name):
    order.arrange(position, Waiter(asyncio.get_running_loop(), lambda came: log.append((name, came))))


def enqueue(order, log, name, counted=True):
    return order.enqueue(counted, asyncio.get_running_loop(), log.append, name, context=None)


async def until(condition):
    async with asyncio.timeout(HANG):
        while not condition():
            await asyncio.sleep(0)


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


@pytest.fixture(autouse=True)
def no_grace_runs_out(monkeypatch):
    monkeypatch.setattr(order_module, "_GRACE", 10 * HANG)
    monkeypatch.setattr(order_module, "_LONGEST_HOLD", 10 * HANG)


def test_threads_go_on_in_order_however_they_arrive():
    order, waiting = make(at(1), at(2), at(3))
    log = []

    def work(tick):
        order.take(at(tick), None)
        log.append(tick)
        order.rest()

    with ThreadPoolExecutor() as pool:
        for tick in (3, 2):
            pool.submit(work, tick)
            assert waiting.acquire(timeout=HANG)
        assert log == []
        work(1)
    assert log == [1, 2, 3] and order.next == 0


def test_the_next_thread_waits_until_the_last_one_rests():
    order, waiting = make(at(1), at(2))
    order.take(at(1), None)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(order.take, at(2), None)
        assert waiting.acquire(timeout=HANG) and not second.done()
        order.rest()
    assert order.next == 0


def test_a_thread_that_never_rests_keeps_the_next_back_only_for_a_grace(monkeypatch):
    monkeypatch.setattr(order_module, "_GRACE", 0.01)
    order, _ = make(at(1), at(2))
    order.take(at(1), None)
    with ThreadPoolExecutor() as pool:
        pool.submit(order.take, at(2), None)
    assert order.next == 0


@pytest.mark.parametrize("free", [lambda order: order.drop([at(1), at(2)]), Order.give_up])
def test_a_blocked_thread_goes_on_when_what_it_waits_for_is_dropped_or_given_up(free):
    order, waiting = make(at(1), at(2))
    with ThreadPoolExecutor() as pool:
        pool.submit(order.take, at(2), None)
        assert waiting.acquire(timeout=HANG)
        free(order)
    assert order.next == 0 and not order.waiters


def test_a_position_that_was_passed_early_is_not_waited_for():
    order, _ = make(at(1), at(2), at(3))
    order.pass_by(at(2))
    assert order.next == at(1)
    order.pass_by(at(1))
    assert order.next == at(3)


async def test_a_position_that_has_a_waiter_is_not_dropped():
    order, log = make(at(1), at(2))[0], []
    arrange(order, at(2), log, "second")
    order.drop([at(1), at(2)])
    assert order.next == at(2)
    await until(lambda: log == [("second", True)])


async def test_each_result_is_let_in_after_as_many_callbacks_as_in_the_recording():
    order, log = make(at(1, callbacks=2), at(2, callbacks=3))[0], []
    arrange(order, at(2, 3), log, "second")
    arrange(order, at(1, 2), log, "first")
    for name in "abcd":
        enqueue(order, log, name)
    await until(lambda: len(log) == 6)
    assert log == ["a", "b", ("first", True), "c", ("second", True), "d"]
    assert not order.has_queued(asyncio.get_running_loop())


async def test_the_count_of_callbacks_may_wrap_around():
    order, log = make(at(1, CALLBACKS - 1), at(2, 1))[0], []
    order.pass_by(at(1, CALLBACKS - 1))
    arrange(order, at(2, 1), log, "result")
    for name in "abc":
        enqueue(order, log, name)
    await until(lambda: len(log) == 4)
    assert log == ["a", "b", ("result", True), "c"]


async def test_a_cancelled_callback_is_not_called():
    order, log = make(at(1))[0], []
    enqueue(order, log, "cancelled").cancel()
    enqueue(order, log, "kept")
    await until(lambda: log)
    assert log == ["kept"]


async def test_callbacks_that_the_program_no_longer_makes_are_not_waited_for():
    order, log = make(at(1, callbacks=5))[0], []
    arrange(order, at(1, 5), log, "result")
    await until(lambda: log)
    assert log == [("result", True)]


async def test_uncounted_callbacks_come_first_but_do_not_starve_the_rest():
    order, log = make(at(1))[0], []
    loop = asyncio.get_running_loop()

    def spin():
        if "counted" not in log:
            log.append("uncounted")
            order.enqueue(False, loop, spin, context=None)

    enqueue(order, log, "counted")
    order.enqueue(False, loop, spin, context=None)
    await until(lambda: "counted" in log)
    assert log[0] == "uncounted"


async def test_a_task_takes_its_position_at_once_only_if_nothing_comes_first():
    order, log = make(at(1, callbacks=1), at(2, callbacks=1))[0], []
    loop = asyncio.get_running_loop()
    assert not order.try_take(at(2, 1), loop)
    enqueue(order, log, "callback")
    assert not order.try_take(at(1, 1), loop)
    await until(lambda: log)
    assert order.try_take(at(1, 1), loop) and order.try_take(at(2, 1), loop)


async def test_a_loop_keeps_its_later_callbacks_back_for_a_thread():
    order, log = make(at(1, callbacks=1), threaded=[at(1, 1)])[0], []
    enqueue(order, log, "before")
    enqueue(order, log, "after")
    await settle()
    assert log == ["before"]
    await asyncio.to_thread(order.take, at(1, 1), None)
    await until(lambda: log == ["before", "after"])


async def test_a_loop_does_not_wait_for_ever_for_a_thread(monkeypatch):
    monkeypatch.setattr(order_module, "_LONGEST_HOLD", 0.01)
    order, log = make(at(1), threaded=[at(1)])[0], []
    enqueue(order, log, "after")
    await until(lambda: log)
    assert order.next == at(1)


async def test_a_blocking_call_does_not_wait_for_a_task_of_the_loop_that_it_blocks():
    order, _ = make(at(1), at(2))
    order.take(at(2), asyncio.get_running_loop())
    assert order.next == at(1)


async def test_giving_up_releases_waiters_in_order_and_all_who_come_later():
    order, log = make(at(1), at(2), at(3), at(4))[0], []
    arrange(order, at(3), log, "third")
    arrange(order, at(2), log, "second")
    order.give_up()
    arrange(order, at(4), log, "fourth")
    await until(lambda: len(log) == 3)
    assert log == [("second", False), ("third", False), ("fourth", False)]
