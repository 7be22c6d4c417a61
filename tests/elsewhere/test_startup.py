"""What a process did before its first run is replayed before each of its runs, with no service running."""

import os
import sys
import threading
from types import SimpleNamespace

import httpx
import pytest

import otel_replay
from support.programs import Project
from support.provider import Provider, Reply, unique
from support.servers import free_addresses, running

SERVICE = """
import asyncio, contextlib, os, subprocess, threading, time, uuid
import httpx, otel_replay
from fastapi import FastAPI
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind

def draw():
    return uuid.uuid4().hex

UNRECORDED = draw()
otel_replay.instrument()
tracer = TracerProvider().get_tracer("service")
URL = os.environ["SERVICES"]
BOOT, STARTED = draw(), time.time()
VERSION = subprocess.check_output(["sh", "-c", "echo $$; echo ran >> commands"], text=True)
state = {"region": httpx.get(f"{URL}/region").text, "flags": None, "prices": None}
stop = threading.Event()

def watch_flags():
    while not stop.wait(0.05):
        response = httpx.get(f"{URL}/flags")
        if response.status_code == 200:
            state["flags"] = response.text

threading.Thread(target=watch_flags, daemon=True).start()

async def watch_prices(client, loaded):
    while True:
        await asyncio.sleep(0.05)
        state["prices"] = (await client.get(f"{URL}/prices")).text, time.time()
        loaded.set()

@contextlib.asynccontextmanager
async def lifespan(app):
    async with httpx.AsyncClient() as client:
        with tracer.start_as_current_span("migrate"):
            await client.post(f"{URL}/migrate")
        config, key = await asyncio.gather(client.get(f"{URL}/config"), client.get(f"{URL}/key"))
        state["config"], app.key, app.client = config.text, key.json()["api_key"], client
        loaded = asyncio.Event()
        watcher = asyncio.create_task(watch_prices(client, loaded))
        await loaded.wait()
        yield
        watcher.cancel()
        stop.set()
        await client.post(f"{URL}/deregister")

api = FastAPI(lifespan=lifespan)

@api.get("/ask")
async def ask(question: str):
    before = dict(state)
    messages = [{"role": "user", "content": question}]
    answer = await api.client.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": messages})
    await api.client.post(f"{URL}/audit", content=f"signed with {api.key}")
    return [BOOT, STARTED, VERSION, before, answer.json()["id"], state]

@api.get("/lazy")
async def lazy():
    if "tenants" not in state:
        state["tenants"] = (await api.client.get(f"{URL}/tenants")).text
    return await ask("lazy")

class Traced:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        parent = extract({name.decode(): value.decode() for name, value in scope["headers"]})
        with tracer.start_as_current_span("request", parent, SpanKind.SERVER):
            await self.app(scope, receive, send)

api.add_middleware(Traced)
"""


class Services:
    """What the service reads its settings from. Each answer stays the same until `change`."""

    def __init__(self):
        self.answers = {path: unique() for path in ("/region", "/config", "/flags", "/prices", "/tenants")}
        self.key = f"k{unique()}{unique()}"
        self.down = set()
        self.counts = {"/flags": 0, "/prices": 0}
        self.asked = threading.Condition()

    def __call__(self, request):
        if request.path == "/key":
            return {"api_key": self.key}
        if b"slowly" in request.body:
            self.change()
        if request.path.endswith("completions"):
            return None
        with self.asked:
            self.counts[request.path] = self.counts.get(request.path, 0) + 1
            self.asked.notify_all()
            if request.path in self.down:
                return Reply(unique().encode(), 503)
            return Reply(self.answers.get(request.path, "").encode())

    def change(self):
        with self.asked:
            self.answers |= {"/flags": unique(), "/prices": unique()}
        self.refreshed()

    def refreshed(self, times=2):
        with self.asked:
            goals = {path: self.counts[path] + times for path in ("/flags", "/prices")}
            assert self.asked.wait_for(lambda: all(self.counts[path] >= goals[path] for path in goals), 60)


def get(address, path):
    """The trace id of a request, and its answer."""
    trace = os.urandom(16).hex()
    headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    response = httpx.get(f"http://{address}{path}", headers=headers, timeout=60)
    return SimpleNamespace(trace=trace, answer=response.raise_for_status().json())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Requests to one process of the service, each after something has happened to its settings."""
    folder, services = tmp_path_factory.mktemp("service"), Services()
    [address] = free_addresses(1)
    with Provider(services) as provider:
        project = Project(folder, SERVICES=provider.url, OTEL_REPLAY_STORE=folder / "store")
        project.write("service.py", SERVICE)
        command = [sys.executable, "-m", "uvicorn", "service:api", "--port", address.partition(":")[2]]
        with running(command, folder, [address], project.environ()):
            runs = {"first": get(address, "/ask?question=why")}
            services.change()
            runs["changed"] = get(address, "/ask?question=why")
            runs["during"] = get(address, "/ask?question=slowly")
            services.down.add("/flags")
            services.refreshed(12)
            runs["down"] = get(address, "/ask?question=why")
            get(address, "/lazy")
            runs["lazy"] = get(address, "/lazy")
        provider.requests.clear()
        yield SimpleNamespace(project=project, provider=provider, services=services, **runs)
        assert not provider.requests and (folder / "commands").read_text() == "ran\n"


def replay(served, run, *options, status=0):
    return served.project.cli("replay", run.trace, "--entry", "service:api", *options, status=status).stderr


def tape_of(served, run):
    return otel_replay.load(run.trace, source=served.project.folder / "store")


@pytest.mark.parametrize("when", ["changed", "during", "down"])
def test_a_request_replays_with_what_imports_lifespan_and_refreshers_had_loaded(served, when):
    said = replay(served, getattr(served, when))
    assert "exactly: 2 of 2 steps" in said and "Traceback" not in said, said
