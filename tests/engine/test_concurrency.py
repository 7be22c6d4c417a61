import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.programs import Program
from support.provider import Provider

RACES = [
    "gather",
    "as_completed",
    "first_completed",
    "wait_for",
    "task_group",
    "to_thread",
    "thread_pool",
    "threads",
    "streams",
    "eager_tasks",
    "on_uvloop",
]

TOOLS = """
import asyncio, concurrent.futures, os, threading, time, uuid
import otel_replay

@otel_replay.tool
async def ask(name, seconds=0.0):
    assert not os.environ.get("REPLAYING")
    await asyncio.sleep(seconds)
    return name, os.urandom(4).hex()

@otel_replay.tool
def look_up(name, seconds=0.0):
    assert not os.environ.get("REPLAYING")
    time.sleep(seconds)
    return name, os.urandom(4).hex()
"""


def program(folder, source):
    return Program(folder, TOOLS + textwrap.dedent(source))


@pytest.fixture(params=["quiet", "busy"])
def machine(request):
    spin = "import time\nend = time.time() + 600\nwhile time.time() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(3 * (request.param == "busy"))]
    yield
    for hog in hogs:
        hog.kill()
        hog.wait()


def assert_races_replay(folder, rounds):
    racing = Program(folder, "")
    shutil.copy(Path(__file__).with_name("racing.py"), folder)
    recorded = racing.python("racing.py", "record", *RACES, ROUNDS=str(rounds))
    assert recorded.returncode == 0, recorded.stderr
    replayed = racing.python("racing.py", "replay", *RACES)
    assert replayed.stdout.splitlines() == [f"{name}: {rounds} of {rounds}" for name in RACES], (
        replayed.stderr
    )


def test_every_race_replays_exactly(tmp_path):
    assert_races_replay(tmp_path, rounds=10)


@pytest.mark.full
def test_every_race_replays_exactly_in_100_of_100_recordings(tmp_path, machine):
    assert_races_replay(tmp_path, rounds=100)


def test_the_call_started_second_wins_and_a_timeout_fires_again(tmp_path):
    agent = program(
        tmp_path,
        """
        async def main():
            slow, quick = asyncio.create_task(ask("slow", 60)), asyncio.create_task(ask("quick"))
            (winner,), _ = await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)
            try:
                await asyncio.wait_for(ask("late", 60), 0.01)
            except TimeoutError:
                return winner.result(), "timed out"
        """,
    )
    recorded = agent.record()
    assert "quick" in recorded and "timed out" in recorded
    assert agent.replay() == recorded


def test_an_eager_task_lets_its_creator_go_on_where_it_did_in_the_recording(tmp_path):
    agent = program(
        tmp_path,
        """
        async def main():
            asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
            task = asyncio.create_task(ask("slow", 0.001))
            return task.done(), await task
        """,
    )
    recorded = agent.record()
    assert recorded.startswith("(False") and agent.replay() == recorded


def test_a_pause_does_not_fire_a_timeout_that_never_fired(tmp_path):
    agent = program(
        tmp_path,
        """
        import select

        async def main():
            async with asyncio.timeout(0.5):
                first = await ask("first")
                if os.environ.get("REPLAYING"):
                    select.select([], [], [], 0.8)
                return first, await ask("second", 0.001)
        """,
    )
    recorded = agent.record()
    assert agent.replay(OTEL_REPLAY_STALL="0.3") == recorded


def test_timeouts_that_look_at_the_real_clock_obey_the_tape(tmp_path):
    agent = program(
        tmp_path,
        """
        import anyio
        SHORT, LONG = (1e4, -1) if os.environ.get("REPLAYING") else (-1, 1e4)

        async def main():
            async with asyncio.timeout(LONG):
                log = [await ask("in time", 0.001)]
            try:
                async with asyncio.timeout(SHORT):
                    await ask("late", 60)
            except TimeoutError:
                log.append("asyncio")
            try:
                with anyio.fail_after(max(SHORT, 0.01)):
                    await ask("late", 60)
            except TimeoutError:
                log.append("anyio")
            return log
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded and "'asyncio', 'anyio'" in recorded


def test_sleeps_take_no_time_on_replay(tmp_path):
    agent = program(
        tmp_path,
        """
        from time import sleep
        SECONDS = 10_000 if os.environ.get("REPLAYING") else 0.001

        async def main():
            sleep(SECONDS)
            await asyncio.sleep(SECONDS)
            return await ask("after")
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded


def test_a_tool_that_swallows_its_cancellation_replays(tmp_path):
    agent = program(
        tmp_path,
        """
        @otel_replay.tool
        async def stubborn():
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                return "partial"

        async def main():
            async with asyncio.timeout(0.01):
                result = await stubborn()
            return result, await ask("next")
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded


def test_an_order_that_cannot_be_reproduced_diverges_with_a_reason(tmp_path):
    source = """
        async def main():
            lock = asyncio.Lock()
            async def one(name, seconds):
                async with {}:
                    return await ask(name, seconds)
            return await asyncio.gather(one("slow", 0.05), one("quick", 0))
        """
    agent = program(tmp_path, source.format("asyncio.Lock()"))
    agent.record()
    agent.write(TOOLS + textwrap.dedent(source.format("lock")))
    done = agent.try_replay(OTEL_REPLAY_STALL="0.3")
    assert done.returncode and "this step came next" in done.stderr


def test_waiting_for_a_step_that_never_finished_does_not_hang(tmp_path):
    source = """
        async def main():
            task = asyncio.create_task(ask("never", 60))
            await ask("other", 0.001)
            {}
        """
    agent = program(tmp_path, source.format("return 1"))
    agent.record()
    agent.write(TOOLS + textwrap.dedent(source.format("return await task")))
    done = agent.try_replay(OTEL_REPLAY_STALL="0.3")
    assert "cancelled from outside" in done.stderr


def test_a_winner_that_can_no_longer_finish_first_does_not_hang_the_replay(tmp_path):
    source = """
        async def main():
            later = asyncio.Event()
            tasks = [asyncio.create_task(wait) for wait in ({})]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        """
    agent = program(tmp_path, source.format("asyncio.sleep(0), later.wait()"))
    agent.record()
    agent.write(TOOLS + textwrap.dedent(source.format("later.wait(), asyncio.sleep(0)")))
    agent.replay(exact=False, OTEL_REPLAY_STALL="0.2")
    assert "a wait ended without" in agent.stderr


def test_a_pool_shared_by_runs_binds_each_job_to_its_own(tmp_path):
    agent = program(
        tmp_path,
        """
        import sys
        pool = concurrent.futures.ThreadPoolExecutor(2)

        def work(name):
            return [*pool.map(lambda n: (look_up(name, 0.001), uuid.uuid4()), range(10))]

        def recorded(name):
            with otel_replay.record(name) as run:
                return run.trace_id, work(name)

        def replayed(trace_id, name):
            with otel_replay.replay(trace_id) as player:
                result = work(name)
            return result, player.report.exact

        with concurrent.futures.ThreadPoolExecutor(3) as users:
            (a, first), (b, second) = users.map(recorded, "ab")
            jobs = [users.submit(replayed, a, "a"), users.submit(replayed, b, "b")]
            jobs.append(users.submit(recorded, "c"))
        assert [job.result() for job in jobs[:2]] == [(first, True), (second, True)]
        live, third = jobs[2].result()
        assert len(otel_replay.load(live)) == 10 and replayed(live, "c") == (third, True)
        """,
    )
    done = agent.python("agent.py")
    assert done.returncode == 0, done.stderr


def test_a_thread_left_over_from_a_replay_neither_reads_the_next_tape_nor_runs_a_tool(tmp_path):
    agent = program(
        tmp_path,
        """
        ran, go = [], threading.Event()

        @otel_replay.tool
        def delete():
            ran.append(1)
            return "deleted"

        def straggler():
            go.wait()
            delete()

        with otel_replay.record() as first:
            threading.Thread(target=lambda: None).start()
        with otel_replay.record() as second:
            delete()
        with otel_replay.replay(first.trace_id):
            thread = threading.Thread(target=straggler)
            thread.start()
        with otel_replay.replay(second.trace_id) as player:
            go.set()
            thread.join()
            print(list(player.report.served), delete(), len(ran))
        """,
    )
    assert agent.python("agent.py").stdout == "[] deleted 1\n"


def test_pool_workers_make_200_model_calls_and_each_branch_gets_its_own(tmp_path):
    agent = program(
        tmp_path,
        """
        import openai

        def chat(client, text):
            return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])

        async def branch(client):
            first = await chat(client, "same")
            second = await chat(client, uuid.uuid4().hex)
            return first.id, second.id

        async def main():
            client = openai.OpenAI()
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                ids = list(pool.map(lambda n: chat(client, str(n % 3)).id, range(200)))
            client = openai.AsyncOpenAI()
            return ids, await asyncio.gather(*(branch(client) for _ in range(5)))
        """,
    )
    with Provider() as provider:
        recorded = agent.record(**provider.env)
        assert len(provider.requests) == 210
        assert agent.replay(**provider.env) == recorded
        assert len(provider.requests) == 210


@pytest.mark.parametrize("kind", ["Queue()", "Queue(2)", "LifoQueue()"])
def test_a_queue_replays_in_its_order_though_a_thread_was_held_up_inside_put(tmp_path, kind):
    agent = program(
        tmp_path,
        f"""
        import queue, sys

        def main():
            items, held_up, overtaken = queue.{kind}, threading.Lock(), threading.Lock()
            held_up.acquire(), overtaken.acquire()

            def hold_up(frame, event, _):
                if event == "call" and frame.f_code.co_filename == queue.__file__:
                    sys.setprofile(None)
                    held_up.release()
                    if not os.environ.get("REPLAYING"):
                        overtaken.acquire(timeout=0.3)

            def first():
                sys.setprofile(hold_up)
                items.put("first")

            thread = threading.Thread(target=first)
            thread.start()
            if not os.environ.get("REPLAYING"):  # where the thread waits for its turn before it gets that far
                held_up.acquire()
            items.put("second")
            overtaken.release()
            thread.join()
            return items.get(), items.get()
        """,
    )
    assert agent.record() == agent.replay()
