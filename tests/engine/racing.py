"""Programs whose result depends on who finishes first. `python racing.py record|replay NAME...`."""

import asyncio
import concurrent.futures as futures
import json
import os
import queue
import random
import sys
import threading
import time
import uuid
from pathlib import Path

import anyio
import uvloop

import otel_replay

ROUNDS = int(os.environ.get("ROUNDS", "100"))
chance = random.SystemRandom()  # off the tape, as the outside's delays are


def delay():
    assert sys.argv[1] == "record", "a tool ran on replay"
    return chance.choice([0, chance.random() / 500, chance.random() / 200])


@otel_replay.tool
async def ask(question):
    if seconds := delay():
        await asyncio.sleep(seconds)
    return os.urandom(2).hex()


@otel_replay.tool
def look_up(question):
    time.sleep(delay())
    return os.urandom(2).hex()


@otel_replay.tool
async def stream(question):
    for _ in range(3):
        await asyncio.sleep(delay())
        yield os.urandom(2).hex()


async def branch(log, number):
    try:
        log.append([number, await ask("same")])
        token = uuid.uuid4().hex
        for _ in range(number):
            await asyncio.sleep(0)
        log.append([number, token])
        await asyncio.sleep(random.random() / 500)
        log.append([number, await ask(token)])
    except asyncio.CancelledError:
        log.append([number, "cancelled"])
        raise
    return number


def job(number):
    first = look_up("same")
    return [number, first, look_up(uuid.uuid4().hex), time.time()]


async def gather():
    log = []
    return log, await asyncio.gather(*(branch(log, n) for n in range(4)))


async def as_completed():
    log = []
    for next_done in asyncio.as_completed([branch(log, n) for n in range(4)]):
        log.append(await next_done)
    tasks = [asyncio.create_task(ask(n)) for n in range(4)]
    await ask("meanwhile")
    return log, [await next_done for next_done in asyncio.as_completed(tasks)]


async def first_completed():
    log = []
    tasks = {asyncio.create_task(branch(log, n)) for n in range(4)}
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    log.append([task.result() for task in done])
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    return log


async def wait_for():
    log = []

    async def limited(number):
        try:
            log.append(await asyncio.wait_for(branch(log, number), 0.004))
            async with asyncio.timeout(0.001):
                log.append(await ask(number))
        except TimeoutError:
            log.append([number, "timed out"])

    await asyncio.gather(*map(limited, range(3)))
    return log


async def task_group():
    log = []

    async def fail():
        await ask("fail")
        raise ValueError(await ask("again"))

    try:
        async with asyncio.TaskGroup() as group:
            for number in range(3):
                group.create_task(branch(log, number))
            group.create_task(fail())
    except* ValueError as errors:
        log.append(str(errors.exceptions[0]))
    return log


async def to_thread():
    log = []

    async def one(number):
        log.append(await (asyncio.to_thread if number % 2 else anyio.to_thread.run_sync)(job, number))

    await asyncio.gather(branch(log, 1), *map(one, range(4)))
    return log


async def streams():
    log = []

    async def read(number):
        async for piece in stream(number):
            log.append([number, piece])

    await asyncio.gather(*map(read, range(3)))
    return log


async def eager_tasks():
    """From Python 3.12, a task may run inside the call that creates it."""
    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
    return await gather(), await first_completed(), await task_group()


def on_uvloop():
    return uvloop.run(wait_for()), uvloop.run(first_completed())


def thread_pool():
    with futures.ThreadPoolExecutor(3) as pool:
        log = [future.result() for future in futures.as_completed(pool.submit(job, n) for n in range(6))]
        log += pool.map(job, range(3))
        jobs = [pool.submit(job, n) for n in range(6)]
        done, _ = futures.wait(jobs, return_when=futures.FIRST_COMPLETED)
        log += [future.result() for future in done]
        log.append(jobs[-1].cancel())
        try:
            log.append(jobs[3].result(timeout=0.002))
        except TimeoutError:
            log.append("timed out")
        jobs = [pool.submit(job, n) for n in range(6)]
        log.append(jobs[0].result())
        pool.shutdown(cancel_futures=True)
    return log, [future.cancelled() for future in jobs]


def threads():
    results = queue.Queue()
    workers = [threading.Thread(target=lambda n=n: results.put(job(n))) for n in range(3)]
    for worker in workers:
        worker.start()
    log = []
    while sum(map(bool, log)) < 3:
        try:
            log.append(results.get(timeout=0.002))
        except queue.Empty:
            log.append(None)
    for worker in workers:
        worker.join()
    return log


def outcome(program):
    result = program()
    return json.dumps(asyncio.run(result) if asyncio.iscoroutine(result) else result)


def main(mode, *names):
    for name in names:
        program, saved = globals()[name], Path(f"{name}.json")
        if mode == "record":
            runs = {}
            for _ in range(ROUNDS):
                with otel_replay.record(name) as run:
                    runs[run.trace_id] = outcome(program)
            saved.write_text(json.dumps(runs))
            continue
        runs, exact = json.loads(saved.read_text()), 0
        for trace_id, recorded in runs.items():
            try:
                with otel_replay.replay(trace_id) as player:
                    replayed = outcome(program)
            except otel_replay.ReplayError as error:
                replayed = str(error)
            if replayed == recorded and player.report.exact:
                exact += 1
            else:
                print(name, trace_id, recorded, replayed, sep="\n", file=sys.stderr)
        print(f"{name}: {exact} of {len(runs)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
