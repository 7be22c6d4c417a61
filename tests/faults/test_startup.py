"""A fault anywhere in the recording of a start-up changes nothing for the program or its runs."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program

SOURCE = """
import asyncio, random, threading, time
import otel_replay
from otel_replay._boundary import Patcher
from otel_replay._instrumentors import registry
from otel_replay._runs import process_run
from support.injection import check

registry.install()

@otel_replay.tool
def load(name):
    effects.append(name)
    return name.upper()

async def lifespan(seen):
    with otel_replay.record("warm-up"):
        seen.append(load("config"))
    with open(__file__) as file:
        seen.append(len(file.read()))

async def refresh(seen, asked):
    for _ in range(3):
        await asked.get()
        await asyncio.sleep(0.001)
        seen.append((load("flags"), random.random() < 1))
        asked.task_done()

async def serve():
    seen, asked, fired = [time.time() > 0], asyncio.Queue(), asyncio.Event()
    await lifespan(seen)
    refresher = asyncio.create_task(refresh(seen, asked))
    asyncio.get_running_loop().call_later(0.001, fired.set)
    await fired.wait()
    for _ in range(3):
        async with otel_replay.record():
            asked.put_nowait(None)
            await asked.join()
            seen.append(load("answer"))
    await refresher
    return seen

def scenario():
    global effects
    effects = []
    process_run.install(patch := Patcher("the process"))
    try:
        thread = threading.Thread(target=load, args=["region"])
        thread.start()
        thread.join()
        return asyncio.run(serve()), effects
    finally:
        patch.undo()

ours = ("_record.startup", "_record.following", "_runs.startup", "_boundary.strands")
check(scenario, only=tuple(f"otel_replay.{module}" for module in ours))
"""


@pytest.mark.full
def test_a_fault_in_the_start_ups_recording_changes_nothing(tmp_path):
    found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py"))
    assert any("Stretch._pack" in name for name in found["broken"])
    assert any("Carried.refresh" in name for name in found["broken"])
