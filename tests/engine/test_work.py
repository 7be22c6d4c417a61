"""Work stays in its run however it is started: it has its own values, and ends in the recorded order."""

import pytest

from support.programs import Program

# A recording sleeps for as long as it is told to, and a replay can't: only the tape knows the order.
PRELUDE = """
import _thread, asyncio, concurrent.futures, contextvars, os, queue, random, threading, time, uuid
import multiprocessing.dummy
from multiprocessing.pool import ThreadPool
import otel_replay

@otel_replay.tool
def look_up(delay):
    assert "REPLAYING" not in os.environ
    time.sleep(delay)
    return os.urandom(4).hex()

def work(delay):
    return delay, look_up(delay), uuid.uuid4().hex, random.random()

DELAYS = [0.09, 0.05, 0.01, 0.03, 0, 0.02]
"""

PROGRAMS = {
    "a new ThreadPool": """
        def main():
            with ThreadPool(3) as pool:
                found = [pool.map(work, DELAYS), pool.starmap(work, zip(DELAYS)), pool.map(work, [])]
                return found, list(pool.imap(work, DELAYS, 2)), pool.apply(work, kwds={"delay": 0})
    """,
    "the initializers of pools": """
        def main():
            local, made = threading.local(), []
            def log_in(delay):
                local.session = work(delay)
                made.append(local.session)
            with concurrent.futures.ThreadPoolExecutor(1, initializer=log_in, initargs=[0]) as pool:
                found = pool.submit(lambda: local.session).result()
            with concurrent.futures.ThreadPoolExecutor(9, "", log_in, [0.01]) as pool:
                found = found, [list(pool.map(work, DELAYS[:3])) for _ in range(3)]
            pool = ThreadPool(2, log_in, [0.01])
            pool.map(work, DELAYS), pool.close(), pool.join()
            return found, sorted(made)
    """,
    "a monitor that polls a thread and its queue": """
        def main():
            jobs, seen = queue.Queue(), []
            for delay in DELAYS:
                jobs.put(delay)
            def drain():
                while not jobs.empty():
                    work(jobs.get())
            thread = threading.Thread(target=drain)
            thread.start()
            while thread.is_alive():
                time.sleep(0.023)
                seen.append(jobs.qsize())
            return seen
    """,
    "a warm pool's unordered results": """
        pool = multiprocessing.dummy.Pool(3)
        pool.map(abs, range(9))
        def main():
            found = list(pool.imap_unordered(work, (work(0)[0] + delay for delay in DELAYS)))
            pool.close()
            return found
    """,
    "a pool's callbacks": """
        def main():
            found, pool = [], ThreadPool(3)
            note = lambda result: found.append((repr(result), work(0)))
            for delay in [*DELAYS, "no number"]:
                pool.apply_async(work, [delay], callback=note, error_callback=note)
            pool.map_async(work, DELAYS, callback=note)
            pool.close()
            pool.join()
            return found
    """,
    "a pool that is left at its first result": """
        def main():
            with ThreadPool(2) as pool:
                first = next(pool.imap_unordered(work, [0.3, 0.01, 0.3, 0.31, 0.32, 0.33]))
                look_up(0.05)
            pool.join()
            return first
    """,
    "joblib": """
        from joblib import Parallel, delayed
        def main():
            ordered = Parallel(2, prefer="threads")(delayed(work)(delay) for delay in DELAYS + [0] * 9)
            unordered = Parallel(3, backend="threading", return_as="generator_unordered")
            return ordered, list(unordered(delayed(work)(delay) for delay in DELAYS * 2))
    """,
    "done-callbacks on a warm executor": """
        pool = concurrent.futures.ThreadPoolExecutor(3)
        list(pool.map(time.sleep, [0.01] * 3))
        def main():
            found = []
            for delay in DELAYS:
                future = pool.submit(work, delay)
                future.add_done_callback(lambda done: found.append((done.result(), work(0))))
            work(0)
            future.result()
            future.add_done_callback(lambda _: found.append(work(0)))
            pool.shutdown()
            return sorted(found, key=repr)
    """,
    "done-callbacks of tasks": """
        async def main():
            found = []
            tasks = [asyncio.create_task(asyncio.to_thread(work, delay)) for delay in DELAYS]
            for task in tasks:
                task.add_done_callback(lambda done: found.append((done.result(), work(0))))
            await asyncio.wait(tasks)
            return found
    """,
    "bare threads": """
        def main():
            found = queue.Queue()
            for delay in DELAYS:
                _thread.start_new_thread(lambda delay: found.put(work(delay)), (delay,))
            return [found.get() for _ in DELAYS]
    """,
    "timers": """
        def main():
            found = []
            timers = [threading.Timer(delay, lambda: found.append(work(0))) for delay in (0.1, 0.02, 30)]
            for timer in timers:
                timer.start()
            look_up(0.3)
            for timer in timers:
                timer.cancel()
                timer.join()
            return found
    """,
    "an older event loop": """
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        async def later(delay):
            await asyncio.sleep(delay)
            return work(0)
        def main():
            found = queue.Queue()
            loop.call_soon_threadsafe(lambda: found.put(work(0)))
            jobs = [asyncio.run_coroutine_threadsafe(later(delay), loop) for delay in DELAYS]
            return found.get(), [job.result() for job in concurrent.futures.as_completed(jobs)]
    """,
    "older workers behind a queue": """
        jobs, found = queue.Queue(), []
        def worker():
            while True:
                found.append(work(jobs.get()))
                jobs.task_done()
        for _ in range(3):
            threading.Thread(target=worker, daemon=True).start()
        def main():
            for delay in DELAYS + [0, 0]:
                jobs.put(delay)
            jobs.join()
            return sorted(found, key=repr)
    """,
    "plain greenlets": """
        from greenlet import greenlet
        def main():
            return greenlet(lambda: (work(0), greenlet(work).switch(0))).switch(), work(0)
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_replays_exactly(tmp_path, name):
    program = Program(tmp_path, PRELUDE + "if True:" + PROGRAMS[name])
    assert program.record() == program.replay()


def test_an_older_task_behind_a_queue_works_for_the_run(tmp_path):
    source = """
async def main():
    jobs, found = asyncio.Queue(), []
    async def worker():
        while True:
            found.append(work(await jobs.get()))
            jobs.task_done()
    async def agent():
        for delay in (0, 0.01):
            await jobs.put(delay)
        await jobs.join()
    task = asyncio.create_task(worker())
    await asyncio.sleep(0)
    with otel_replay.record() as run:
        await agent()
    os.environ["REPLAYING"] = "1"
    with otel_replay.replay(run.trace_id) as player:
        await agent()
    print(player.report.exact, found[:2] == found[2:])
asyncio.run(main())
"""
    done = Program(tmp_path, PRELUDE + source).python("agent.py")
    assert done.stdout == "True True\n", done.stderr


def test_a_script_that_is_run_again_has_its_worker_replayed(tmp_path):
    source = """
main = otel_replay.record(main)
print(main())
"""
    program = Program(tmp_path, PRELUDE + "if True:" + PROGRAMS["older workers behind a queue"] + source)
    recorded = program.project.python("agent.py")
    replayed = program.project.cli("replay", "last", REPLAYING=1)
    assert replayed.stdout == recorded.stdout and "exactly" in replayed.stderr


def test_a_log_handlers_worker_and_a_workers_own_run_stay_out_of_the_senders(tmp_path):
    source = """
import logging.handlers
records, jobs, own = queue.Queue(), queue.Queue(), []

class Handler(logging.Handler):
    def emit(self, record):
        records.put(record)

def ship():
    while records.get():
        work(0)
        records.task_done()

def worker():
    while jobs.get():
        with otel_replay.record() as run:
            work(0)
        own.append(run.trace_id)
        jobs.task_done()

for target in (ship, worker):
    threading.Thread(target=target, daemon=True).start()
logging.root.handlers = [Handler(), logging.handlers.QueueHandler(records)]
with otel_replay.record() as run:
    logging.warning("sent")
    jobs.put("job")
    records.join(), jobs.join()
tape = otel_replay.load(run.trace_id)
print(len(tape), tape.gaps, len(otel_replay.load(own[0])))
"""
    done = Program(tmp_path, PRELUDE + source).python("agent.py")
    assert done.stdout == "0 [] 1\n", done.stderr


def test_a_librarys_older_worker_calls_the_users_function_in_the_run(tmp_path):
    library = """
        import queue, threading
        jobs = queue.Queue()

        def serve():
            while True:
                function, argument, answers = jobs.get()
                answers.put(function(argument))

        def call(function, argument):
            answers = queue.Queue()
            jobs.put((function, argument, answers))
            return answers.get()

        threading.Thread(target=serve, daemon=True).start()
    """
    source = "import sys\nsys.path.append('site-packages')\nimport workers\n"
    program = Program(tmp_path, PRELUDE + source + "main = lambda: workers.call(work, 0)")
    program.project.write("site-packages/workers.py", library)
    assert program.record() == program.replay()
