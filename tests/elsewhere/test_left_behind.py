"""A request's or span's run lasts until the work that it left behind has ended, within limits."""

import json

import pytest

import otel_replay
from otel_replay._storage.sources import list_runs
from support.programs import Project

SHOP = """
import asyncio, datetime, logging, os, threading, time
from concurrent.futures import ThreadPoolExecutor

from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import JSONResponse
from opentelemetry.sdk.trace import TracerProvider
import otel_replay

otel_replay.instrument()
app, pool, tasks, jobs = FastAPI(telemetry={"tracing": False}), ThreadPoolExecutor(2), set(), asyncio.Queue()
tracer = TracerProvider().get_tracer("shop")

@otel_replay.tool
def note(what):
    assert "REPLAYING" not in os.environ
    return os.urandom(4).hex()

def later(what):
    time.sleep(0.05)
    note(f"{what} {datetime.datetime.now()}")
    if what == "failing":
        raise LookupError("no such order")

async def alater(what):
    await asyncio.sleep(0.05)
    later(what)

def start(coroutine):
    tasks.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(tasks.discard)

async def refresh():
    while True:
        await asyncio.sleep(0.02)
        time.time()

def poll():
    while True:
        time.sleep(0.02)
        time.time()

async def work():
    while True:
        note(await jobs.get())

@otel_replay.record
def decorated(what):
    return note(what)

@app.post("/{what}")
async def leave(what: str, background: BackgroundTasks):
    if what == "decorated":
        return decorated(what)
    first = note("first")
    match what:
        case "task": start(alater(what))
        case "chain": start(asyncio.to_thread(lambda: pool.submit(later, what)))
        case "background": background.add_task(later, what)
        case "job": pool.submit(later, what)
        case "thread": threading.Thread(target=later, args=[what]).start()
        case "early":
            pool.submit(later, what)
            sum(range(8_000_000))
        case "failing": start(alater(what))
        case "endless":
            start(refresh())
            threading.Thread(target=poll, daemon=True).start()
        case "worker":
            start(work())
            jobs.put_nowait(what)
        case "spans":
            for name in ("plan", "act"):
                with tracer.start_as_current_span(name) as span:
                    note(f"{span.get_span_context().trace_id:032x}" == otel_replay.current_trace_id())
        case "handled":
            try:
                later("failing")
            except LookupError as error:
                logging.exception("Could not answer")
                return JSONResponse(getattr(error, "__notes__", []), 500)
    return first
"""

SERVE = """
import asyncio, json, sys
import httpx, uvicorn
from otel_replay._boundary import untracked
from otel_replay._runs import lasting
import shop

lasting.LIMITS = lasting.Limits(1.0, 60, 900)
server = uvicorn.Server(uvicorn.Config(shop.app, port=0, log_level="error"))

async def main():
    serving = asyncio.create_task(server.serve())
    with untracked():
        while not server.started:
            await asyncio.sleep(0.01)
        url = "http://127.0.0.1:%d" % server.servers[0].sockets[0].getsockname()[1]
        async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as client:
            print(json.dumps({what: (await client.post(what)).json() for what in sys.argv[1:]}))
        while lasting._lingering:
            await asyncio.sleep(0.01)
    server.should_exit = True
    await serving

asyncio.run(main())
"""

RESEND = """
import json, sys
import otel_replay, shop
from otel_replay import web

for trace in sys.argv[1:]:
    player = otel_replay.replay(trace)
    shop.jobs = type(shop.jobs)()
    web.resend(player, shop.app)
    print(json.dumps(player.report.exact))
"""

SPAN = """
import asyncio, sys
import otel_replay, shop

async def job():
    with shop.tracer.start_as_current_span("job"):
        shop.start(shop.alater("task"))
        shop.pool.submit(shop.later, "job")

async def main():
    if sys.argv[1:]:
        async with otel_replay.replay(sys.argv[1]) as player:
            await job()
        print(player.report.exact, player.report.served)
    else:
        await job()
        with otel_replay.record("block"):
            shop.note("in the block")
            shop.start(shop.alater("after the block"))
        await asyncio.gather(*shop.tasks)

asyncio.run(main())
"""

LEAVING = ["task", "chain", "background", "job", "thread", "early", "failing", "worker"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The project, its server's finished process, and the tape of each request."""
    folder = tmp_path_factory.mktemp("shop")
    project = Project(folder, OTEL_REPLAY_STORE=folder / "store")
    for name, text in {"shop": SHOP, "serve": SERVE, "resend": RESEND, "span": SPAN}.items():
        project.write(f"{name}.py", text)
    cases = [*LEAVING, "endless", "spans", "handled", "decorated"]
    done = project.python("serve.py", *cases)
    runs = sorted(list_runs(folder / "store", limit=100), key=lambda run: run.start_ns)
    tapes = [otel_replay.load(run.trace_id, source=folder / "store") for run in runs]
    return project, done, dict(zip(cases, tapes, strict=True))


def test_the_steps_of_work_that_was_left_behind_are_on_the_requests_tape(served):
    _, _, tapes = served
    for what in LEAVING:
        assert [what.encode() in step.body for step in tapes[what]] == [False, True], what
    assert {tapes[what].name for what in LEAVING} == {"POST /{what}"}


def test_each_replays_exactly_even_with_work_that_never_ends(served):
    project, _, tapes = served
    traces = [tape.trace_id for what, tape in tapes.items() if what != "decorated"]
    done = project.python("resend.py", *traces, REPLAYING=1)
    assert done.stdout.split() == ["true"] * len(traces), done.stderr


def test_a_task_that_fails_afterwards_fails_the_run_and_says_how_to_replay_it(served):
    _, done, tapes = served
    assert [what for what, tape in tapes.items() if tape.outcome.failed] == ["failing", "handled"]
    assert f"otel-replay replay {tapes['failing'].trace_id}" in done.stderr


def test_a_replay_in_which_that_task_no_longer_fails_is_not_exact(served, tmp_path):
    project, _, tapes = served
    mended = Project(tmp_path, **project.settings)
    mended.write("shop.py", SHOP.replace('raise LookupError("no such order")', "pass"))
    mended.write("resend.py", RESEND)
    done = mended.python("resend.py", tapes["failing"].trace_id, REPLAYING=1)
    assert done.stdout == "false\n" and "ended with no exception: it was LookupError" in done.stderr


def test_a_handled_exception_has_the_note_in_the_log_and_not_in_the_response(served):
    _, done, tapes = served
    assert f"otel-replay replay {tapes['handled'].trace_id}" in done.stderr
    assert json.loads(done.stdout)["handled"] == []


def test_a_handlers_spans_share_the_requests_trace(served):
    assert [b"true" in step.body for step in served[2]["spans"]] == [False, True, True]


def test_a_decorated_function_in_an_untraced_request_is_still_a_run_of_its_own(served):
    assert served[2]["decorated"].entry == "shop:decorated"


def test_a_spans_run_waits_too_and_a_block_ends_with_its_last_line(served, store):
    project, _, _ = served
    project.python("span.py", OTEL_REPLAY_STORE=store)
    runs = {run.name: run for run in list_runs()}
    assert (runs["job"].steps, runs["block"].steps) == (2, 1)
    done = project.python("span.py", runs["job"].trace_id, OTEL_REPLAY_STORE=store, REPLAYING=1)
    assert done.stdout == "True [1, 2]\n", done.stderr
