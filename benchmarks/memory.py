"""Resident memory with 1,000 runs open at once, and over 100,000 finished ones. Needs Linux."""

import asyncio
import gc
import multiprocessing
import os
import tempfile
from pathlib import Path

import workloads

import otel_replay

PAGES = workloads.pages(500)


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@otel_replay.tool
def search(number):
    return PAGES[number % len(PAGES)]


async def concurrent(count, turns):
    """Each run has made its calls, and is still open, when the memory is read."""
    everyone = asyncio.Barrier(count)

    async def one(number):
        async with otel_replay.record() as run:
            history = []
            for turn in range(turns):
                history.append({"role": "tool", "content": search(number + turn)})
                run.wrap("model", lambda messages: "go on", history)
            return megabytes() if await everyone.wait() == 0 else 0

    return max(await asyncio.gather(*map(one, range(count))))


def open_runs(store):
    otel_replay.instrument(store=store)
    asyncio.run(concurrent(1, 20))
    before = megabytes()
    print(f"1,000 open runs of 20 turns each add {asyncio.run(concurrent(1000, 20)) - before:.0f} MB.")


def finished_runs(store):
    os.environ["OTEL_REPLAY_STORE_SIZE"] = "20MB"
    otel_replay.instrument(store=store)
    readings = []
    for number in range(100_000):
        with otel_replay.record():
            search(number)
        if number + 1 in (10_000, 50_000, 100_000):
            readings.append(f"{megabytes():.0f}")
    print(f"After 10,000, 50,000 and 100,000 finished runs: {', '.join(readings)} MB.")


# A process each, since memory that one has freed would hide what the other takes.
for measure in (open_runs, finished_runs):
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=measure, args=(folder,))
        process.start()
        process.join()
