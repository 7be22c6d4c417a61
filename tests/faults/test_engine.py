"""Whatever goes wrong inside the recorder, the program sees nothing of it, and no secret gets out."""

import contextlib
import json
import logging
import signal
import time

import pytest

import otel_replay
from otel_replay._record.scrub import Scrubber
from support.injection import assert_unchanged
from support.programs import Program

KEY = "shop-token-123"

# These run the program's own function, generator or application, and so have nothing to fall back on.
STEPS = ["RecordedStep.pull", "RecordedStep.apull"]
WRAPPER = ["_function.<locals>.wrapper"]
FIRST_ITEM = ["_first_item"]
UUID4 = ["_generate"]  # the program calls it directly, as `uuid.uuid4`
# `record()` has nothing to return without it. It only keeps its arguments.
CONSTRUCTOR = ["Recorder.__init__"]

COMMON = """
import asyncio, contextvars, faulthandler, json, os, random, sys, time, uuid
import otel_replay
from support.injection import check

KEY = os.environ["SHOP_TOKEN"]
effects = []

@otel_replay.tool
def find(rows):
    effects.append("find")
    rows.append(KEY)
    return {"rows": rows}

@otel_replay.tool
def fail():
    effects.append("fail")
    try:
        {}["inner"]
    except KeyError:
        raise LookupError(KEY)

@otel_replay.tool
def count():
    try:
        yield (yield "a")
        yield KEY
    finally:
        effects.append("count")

@otel_replay.tool
async def wait(fails=False):
    effects.append("wait")
    await asyncio.sleep(0)
    if fails:
        raise KeyError("late")
    return 3

@otel_replay.tool
async def stream():
    try:
        yield "a"
        yield KEY
    finally:
        effects.append("stream")

def break_each(scenario):
    def isolated():
        faulthandler.dump_traceback_later(15, exit=True)  # a fault may lose a wake-up
        effects.clear()
        try:
            return contextvars.copy_context().run(scenario), list(effects)
        except Exception as error:
            return error, error.__context__, error.__cause__, list(effects)

    check(isolated, only="otel_replay", carriers=json.loads(sys.argv[1]))
    faulthandler.cancel_dump_traceback_later()
"""

BLOCK = """
KEY = "no secret"  # a replay that hands out a placeholder is never exact
recorded = {}

def agent():
    rows, left, whole = [1], count(), count()
    seen = [find(rows)["rows"][0], len(rows), next(left), left.send("b"), left.close(), len(list(whole))]
    try:
        fail()
    except LookupError as error:
        seen.append(type(error).__name__)
    return seen, [time.time(), time.monotonic(), uuid.uuid4(), random.random()]

def scenario():
    with otel_replay.record() as run:
        seen, drawn = agent()
    recorded[run.trace_id] = seen, drawn
    return seen, len(drawn)

break_each(scenario)

verdicts = {"exact": 0, "not exact": 0, "wrong": 0}
effects.clear()
for trace_id, outcome in recorded.items():
    try:
        player = otel_replay.replay(trace_id)
        player.quiet = True
        with player:
            replayed = agent()
    except otel_replay.OtelReplayError:
        verdicts["not exact"] += 1
    else:
        verdicts["not exact" if not player.report.exact else "exact" if replayed == outcome else "wrong"] += 1
print(json.dumps(verdicts | {"effects": effects}), file=sys.stderr)
"""

DECORATED = """
from otel_replay._data.http import Head
from otel_replay.boundary import RAW, Call, aperform, begin, perform

def chat(prompt):
    body = json.dumps({"messages": [{"role": "user", "content": prompt * 20}]}).encode()
    headers = [("authorization", f"Bearer {KEY}")]
    step = begin(Call("model", "chat m", "POST /v1/chat/completions", body, http=True, headers=headers))
    head = Head(200, [("content-type", "text/event-stream"), ("x-api-key", KEY)]).dumps
    parts = head(), f'data: {{"text": "{KEY}"}}\\n\\n'.encode(), b"data: [DONE]\\n\\n"
    pulled = [step.pull(lambda: part, RAW) for part in parts]
    step.close()
    return pulled

@otel_replay.record
def agent(prompt, fails):
    if fails:
        fail()
    return find([prompt]), chat(prompt), perform(Call("dns", "host"), lambda: effects.append("dns"))

@otel_replay.record("named")
async def async_agent(fails):
    async with otel_replay.record() as inner:
        inner.keep()
        left = stream()
        seen = [await anext(left), await left.aclose(), [item async for item in stream()]]
        return seen, await aperform(Call("dns", "host"), wait.__wrapped__), await wait(fails)

async def both():
    seen = await async_agent(False)
    try:
        await async_agent(True)
    except KeyError as error:
        return seen, error.args, error.__context__

def scenario():
    effects.append([agent(KEY, False), asyncio.run(both())])
    agent(KEY, True)

break_each(scenario)
"""

WRAPPED = """
async def asynchronous(recorder):
    items = recorder.wrap("model", stream.__wrapped__)
    return await recorder.wrap("tool", wait.__wrapped__), [item async for item in items]

def scenario():
    recorder = otel_replay.Recorder()
    items = recorder.wrap("tool", count.__wrapped__)
    seen = [len(recorder.trace_id), recorder.wrap("model", find.__wrapped__, rows=[KEY])]
    seen += [next(items), items.send("b"), items.close(), asyncio.run(asynchronous(recorder))]
    recorder.close(result=seen)
    return seen

break_each(scenario)
"""

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

otel_replay.instrument()
tracer = TracerProvider().get_tracer("shop")

def serving():
    return tracer.start_as_current_span("POST /ask", kind=trace.SpanKind.SERVER)
"""

SPANS = """
def scenario():
    with tracer.start_as_current_span("idle"):
        pass
    with tracer.start_as_current_span("job"), tracer.start_as_current_span("inner") as inner:
        effects.append([find([1]), trace.get_current_span() is inner])
    effects.append(trace.get_current_span().is_recording())
    with tracer.start_as_current_span("failing job"):
        fail()

break_each(scenario)
"""

ASGI = """
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.routing import Route

def traced(app):
    async def call(scope, receive, send):
        with serving():
            await app(scope, receive, send)
    return call

async def ask(request):
    rows = await request.json()
    return JSONResponse(find(rows) if rows else fail())

app = Starlette(routes=[Route("/ask", ask, methods=["POST"])], middleware=[Middleware(traced)])

def post(body):
    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        effects.append(message)

    headers = [(b"authorization", f"Bearer {KEY}".encode())]
    scope = {"type": "http", "method": "POST", "path": "/ask", "query_string": b"", "headers": headers}
    try:
        app(scope, receive, send).send(None)  # it never has to wait
    except StopIteration:
        pass

break_each(lambda: [post(json.dumps([KEY]).encode()), post(b"[]")])
"""

WSGI = """
from flask import Flask, request

app = Flask("shop")

@app.post("/ask")
def ask():
    rows = request.get_json()
    return (word for word in [json.dumps(find(rows)), KEY]) if rows else fail()

def traced(environ, start_response, inner=app.wsgi_app):
    with serving():
        return inner(environ, start_response)

app.wsgi_app, app.testing = traced, True

def post(rows):
    with app.test_client().post("/ask", json=rows, headers={"authorization": f"Bearer {KEY}"}) as response:
        effects.append([response.status, response.text])

break_each(lambda: [post([KEY]), post([])])
"""


def break_each(folder, source, carriers, environment=None):
    """Run a scenario once for each fault, and check its outcomes and then every tape that it left."""
    done = Program(folder, COMMON + source, environment).python(
        "agent.py", json.dumps(carriers), SHOP_TOKEN=KEY
    )
    found = assert_unchanged(done)
    tapes = []
    for file in (folder / "store").glob("*.jsonl"):
        with contextlib.suppress(otel_replay.OtelReplayError):
            tapes.append(otel_replay.load(file))
    assert len(tapes) > len(found["broken"]) / 2
    for tape in tapes:
        assert KEY not in repr([tape, tape.notes, [(step, step.body, step.parts) for step in tape]])
    return found, done


def test_a_block_is_unchanged_and_no_tape_with_a_hole_replays_as_exact(tmp_path):
    found, done = break_each(tmp_path, BLOCK, ["RecordedStep.pull", *UUID4, *CONSTRUCTOR])
    assert "['find', 'count', 'count', 'fail']" in found["expected"]
    packages = {name.split(".")[1].partition(":")[0] for name in found["broken"]}
    assert packages >= {"_api", "_boundary", "_codec", "_record", "_redaction", "_runs", "_storage", "_wire"}
    verdicts = json.loads(done.stderr.splitlines()[-1])
    assert verdicts["exact"] and verdicts["not exact"]
    assert (verdicts["wrong"], verdicts["effects"]) == (0, [])


def test_decorated_functions_and_async_tools_are_unchanged(tmp_path):
    found, _ = break_each(tmp_path, DECORATED, STEPS + FIRST_ITEM + CONSTRUCTOR)
    assert found["expected"].startswith(f"(LookupError('{KEY}'), KeyError('inner'), None")


def test_wrapped_calls_are_unchanged(tmp_path):
    found, _ = break_each(tmp_path, WRAPPED, STEPS + WRAPPER + FIRST_ITEM)
    assert found["expected"].endswith("['find', 'count', 'wait', 'stream'])")


def test_spans_are_unchanged(tmp_path):
    found, _ = break_each(tmp_path, TRACED + SPANS, ["RecordedStep.pull"])
    assert "otel_replay._runs.span_runs:SpanRun.close" in found["broken"]


def test_asgi_requests_are_unchanged(tmp_path):
    found, _ = break_each(tmp_path, TRACED + ASGI, ["RecordedStep.pull", "serve_asgi", "_outside", "_call"])
    assert "'status': 200" in found["expected"] and "'status': 500" in found["expected"]
    assert "otel_replay._web.exchange:Exchange._notes" in found["broken"]


@pytest.mark.full
def test_wsgi_requests_are_unchanged(tmp_path):
    carriers = ["RecordedStep.pull", "serve_wsgi", "_Body._inside", "_Input._read"]
    found, _ = break_each(tmp_path, TRACED + WSGI, carriers, "web")
    assert "200 OK" in found["expected"] and "otel_replay._web.exchange:Exchange._notes" in found["broken"]


@pytest.fixture
def in_production(monkeypatch):
    monkeypatch.delenv("OTEL_REPLAY_FAULTS")
    yield
    otel_replay.uninstrument()


def test_a_fault_is_logged_once_without_its_message_and_every_tape_notes_it(
    in_production, monkeypatch, caplog
):
    def broken(*args):
        raise OSError(KEY)

    monkeypatch.setattr(Scrubber, "result", broken)
    double = otel_replay.tool(name="double")(lambda number: 2 * number)
    with caplog.at_level(logging.WARNING, "otel_replay"):
        for _ in range(2):
            with otel_replay.record() as run:
                assert [double(1), double(2)] == [2, 4]
            assert otel_replay.load(run.trace_id).gaps == [
                f"step {number} could not be recorded (OSError)" for number in (1, 2)
            ]
    assert caplog.messages == ["Could not record step 1: OSError. The program goes on, and its tape says so."]


class TimeIsUp(Exception):
    pass


def stays(number, frame):
    del number, frame
    raise TimeIsUp


def takes_itself_off(*args):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise TimeIsUp


@pytest.mark.parametrize("handler", [stays, takes_itself_off])
@pytest.mark.parametrize(
    "interrupted",
    [
        "_api.arguments.Binder.bind",
        "_codec.key",
        "_boundary.callsite.caller",
        "_boundary.values.origin",
        "_codec.dumps",
        "_record.scrub.Scrubber.result",
        "_deliver.delivery.Delivery.send",
        "_boundary.outcomes.outcome",
        "_deliver.delivery.Delivery.close",
    ],
)
def test_an_exception_from_the_programs_signal_handler_is_never_swallowed(
    in_production, monkeypatch, handler, interrupted
):
    def alarm(*args, **kwargs):
        signal.raise_signal(signal.SIGALRM)

    look = otel_replay.tool(name="look")(lambda text: text)
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(TimeIsUp), monkeypatch.context() as patch, otel_replay.record():
            patch.setattr(f"otel_replay.{interrupted}", alarm)
            look("up")
            eval("time.time()", {"time": time})  # a reader that is new to the recorder
    finally:
        signal.signal(signal.SIGALRM, previous)
