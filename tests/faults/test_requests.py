"""A fault in recording an untraced request, its hang-up or its tasks never reaches the program."""

from support.injection import assert_unchanged
from support.programs import Program

SCENARIO = """
import asyncio, gc, logging, threading
import otel_replay
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from support.injection import check

otel_replay.instrument()
effects, left = [], []

@otel_replay.tool
def note(what):
    effects.append(what)

async def later(jobs, go):
    await go.wait()
    note(await jobs.get())

async def chunks():
    try:
        while True:
            yield b"chunk"
    finally:
        note("finally")

async def chat(request):
    note("first")
    try:
        raise LookupError
    except LookupError as error:
        effects.append(logging.Formatter().formatException((LookupError, error, None))[:11])
    jobs, go = asyncio.Queue(), asyncio.Event()
    jobs.put_nowait("later")
    left.extend([go, asyncio.create_task(later(jobs, go))])
    return StreamingResponse(chunks())

app = Starlette(routes=[Route("/chat/{id}", chat)])

async def send(message):
    await asyncio.sleep(0)
    if message["type"] == "http.response.body":
        raise OSError("the client has left")

async def main():
    headers = [(b"traceparent", b"00-" + b"1" * 32 + b"-" + b"1" * 16 + b"-01")]
    scope = {"type": "http", "method": "GET", "path": "/chat/7", "headers": headers}
    try:
        await app(scope | {"asgi": {"spec_version": "2.4"}}, None, send)
    except Exception as error:
        effects.append(type(error).__name__)
    gc.collect(1)
    left[0].set()
    await left[1]
    for _ in range(5):
        await asyncio.sleep(0)

def scenario():
    effects.clear(), left.clear()
    asyncio.run(main())
    return sorted(effects)

gc.disable()
parts = "_web", "_runs.lasting", "_runs.request_run", "_instrumentors.concurrency.unfinished"
only = tuple(f"otel_replay.{part}" for part in (*parts, "_instrumentors.concurrency.generators"))
check(scenario, only, ["serve_asgi", "_outside", "_call"])
"""


def test_a_request_that_is_hung_up_on_and_leaves_a_task_is_unchanged(tmp_path):
    found = assert_unchanged(Program(tmp_path, SCENARIO).python("agent.py"))
    assert found["expected"] == "['ClientDisconnect', 'LookupError', 'finally', 'first', 'later']"
    assert "otel_replay._runs.lasting:Lasting.stop_waiting" in found["broken"]
