"""What the patches add to a single call or read, a streamed chunk, and a web request that calls no model."""

import asyncio
import contextlib
import datetime
import functools
import os
import random
import sqlite3
import sys
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

import httpx
from fastapi import FastAPI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

import otel_replay
from otel_replay._boundary import untracked

CALLS, CHUNKS, FILES, REQUESTS = 5000, 2000, 200, 100
ROUNDS = 3 if "--quick" in sys.argv else 21
EVENT = b'data: {"id":"chatcmpl-1","choices":[{"index":0,"delta":{"content":"word %d "}}]}\n\n'
ORDERS = [(number, f"customer {number}", number * 1.25) for number in range(500)]
HANDLERS = {
    "does nothing": b"/health",
    "does nothing, in a thread": b"/thread",
    "reads 50 rows from SQLite": b"/rows/50",
    "reads 500 rows": b"/rows/500",
}


def microseconds(work, count):
    start = time.thread_time()
    work()
    return 1e6 * (time.thread_time() - start) / count


def calling(source):
    namespace = {module.__name__: module for module in (time, datetime, uuid, random, os)}
    namespace["__name__"] = "calls"
    exec(f"def work():\n    for _ in range({CALLS}): {source}", namespace)
    return namespace["work"]


def reading(folder):
    paths = [Path(folder, f"{number}.txt") for number in range(FILES)]
    for path in paths:
        path.write_text(f"Some words for the prompt in {path.name}.\n" * 25)
    return lambda: [path.read_text() for path in paths]


@functools.cache
def fetched_at(product):
    return product, time.time()  # a cache of a pure function would soon be left alone


def hitting():
    fetched_at.cache_clear()
    for _ in range(CALLS):
        fetched_at(7)


def streaming():
    events = [EVENT % number for number in range(CHUNKS)]
    headers = {"content-type": "text/event-stream"}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, content=iter(events)))
    client = httpx.Client(transport=transport)

    def work():
        with client.stream("POST", "http://127.0.0.1/v1/chat/completions", json={"model": "m"}) as response:
            assert sum(1 for _ in response.iter_raw()) == CHUNKS

    return work


def serving():
    class Discard(SpanExporter):
        def export(self, spans):
            pass

    provider, app, database = TracerProvider(), FastAPI(), None
    provider.add_span_processor(BatchSpanProcessor(Discard()))

    @app.get("/health")
    async def health():
        return {"ok": True}

    @app.get("/thread")
    def in_a_thread():
        return {"ok": True}

    @app.get("/rows/{count}")
    async def rows(count: int):
        return {"ok": len(database.execute("select * from orders limit ?", (count,)).fetchall()) == count}

    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)

    async def serve(path):
        nonlocal database
        import uvicorn

        database = sqlite3.connect(":memory:")  # a connection is patched, or not, as it is made
        database.execute("create table orders (id, customer, total)")
        database.executemany("insert into orders values (?, ?, ?)", ORDERS)
        server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="error", lifespan="off"))
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup()
        with untracked():  # the caller stands for another process
            reader, writer = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
            start = time.process_time()
            for _ in range(REQUESTS):
                writer.write(b"GET %b HTTP/1.1\r\nHost: service\r\n\r\n" % path)
                await reader.readuntil(b"true}")
            spent = time.process_time() - start
            writer.close()
        server.servers[0].close()
        database.close()
        return 1e6 * spent / REQUESTS

    return provider, lambda path: asyncio.run(serve(path))


def compare(time_it, **settings):
    """The medians of `time_it(way)`: unpatched, patched outside a run, and recorded."""
    ways = {"bare": contextlib.nullcontext, "outside": untracked, "recorded": otel_replay.record}
    times = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            otel_replay.uninstrument() if name == "bare" else otel_replay.instrument(**settings)
            time_it(way)
            times[name].append(time_it(way))
    otel_replay.uninstrument()
    return {name: median(found) for name, found in times.items()}


def inside(way, work):
    with way():
        work()


with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as folder:
    os.environ["MODEL"] = "gpt-4o"
    print("| µs | unpatched | more outside a run | more when recorded |\n|---|---|---|---|")
    sources = [
        "time.time()",
        "datetime.datetime.now()",
        "time.monotonic()",
        "uuid.uuid4()",
        "random.random()",
        "random.randint(0, 255)",
        'os.environ["MODEL"]',
    ]
    rows = {f"`{source}`": (calling(source), CALLS) for source in sources}
    rows["a hit in `functools.cache`"] = hitting, CALLS
    rows["reading another file of 1 KB"] = reading(folder), FILES
    rows["a streamed chunk"] = streaming(), CHUNKS
    for label, (work, count) in rows.items():
        found = compare(lambda way, w=work, n=count: microseconds(lambda: inside(way, w), n), store=store)
        bare = found["bare"]
        print(f"| {label} | {bare:.2f} | {found['outside'] - bare:.2f} | {found['recorded'] - bare:.2f} |")

    provider, requests = serving()
    print("\n| A traced FastAPI request, µs | unpatched | more |\n|---|---|---|")
    for label, path in HANDLERS.items():
        pairs = []
        for _ in range(2 * ROUNDS - 1):
            otel_replay.uninstrument()
            bare = min(requests(path), requests(path))
            otel_replay.instrument(tracer_provider=provider)
            pairs.append((bare, min(requests(path), requests(path))))
        otel_replay.uninstrument()
        bare, more = median(bare for bare, _ in pairs), median(ours / bare - 1 for bare, ours in pairs)
        print(f"| {label} | {bare:.0f} | {more * bare:.0f} ({more:.0%}) |")
