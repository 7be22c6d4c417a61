"""The start-up under real servers, with pools on a real PostgreSQL that is stopped before the replay."""

import os

import httpx
import pytest

from support.programs import Project
from support.provider import Provider, Reply, unique
from support.servers import free_addresses, postgres_cluster, running

pytestmark = pytest.mark.full

POOLED = """
import asyncio, contextlib, os, uuid
import httpx, otel_replay, psycopg, psycopg_pool
from fastapi import FastAPI

otel_replay.instrument()
DATABASE, BOOT, state = os.environ["DATABASE"], uuid.uuid4().hex, {}
with psycopg.connect(DATABASE) as connection:
    connection.execute("SELECT pg_advisory_xact_lock(1)")
    connection.execute("CREATE TABLE IF NOT EXISTS boots (id text)")
    connection.execute("INSERT INTO boots VALUES (%s)", [BOOT])

async def load(pool):
    async with pool.connection() as connection:
        state["price"] = (await (await connection.execute("SELECT random()")).fetchone())[0]

async def refresh(pool, stop):
    while not stop.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 0.02)
        await load(pool)

@contextlib.asynccontextmanager
async def lifespan(app):
    async with psycopg_pool.AsyncConnectionPool(DATABASE, min_size=2, open=False) as pool:
        await pool.wait()
        await load(pool)
        stop, app.pool, app.worker = asyncio.Event(), pool, uuid.uuid4().hex
        refresher = asyncio.create_task(refresh(pool, stop))
        await asyncio.sleep(0.1)
        yield
        stop.set()
        await refresher

app = FastAPI(lifespan=lifespan)

@app.get("/")
async def ask():
    before = dict(state)
    async with app.pool.connection() as connection:
        await connection.execute("SELECT pg_sleep(0.1)")
    async with httpx.AsyncClient() as client:
        answer = await client.post(os.environ["MODEL"], json={"model": "m", "messages": [before]})
    return [BOOT, app.worker, before, state, answer.json()["id"]]
"""

FACTORY = """
import os, time, uuid
import httpx
from flask import Flask

def create_app():
    app = Flask(__name__)
    app.config["BOOT"] = [uuid.uuid4().hex, time.time(), httpx.get(os.environ["SETTINGS"]).text]

    @app.get("/")
    def ask():
        answer = httpx.post(os.environ["MODEL"], json={"model": "m", "messages": []})
        return [app.config["BOOT"], answer.json()["id"]]

    return app

app = create_app()
"""

GUNICORN = ["-m", "gunicorn", "--no-control-socket", "--workers", "2", "--bind"]


def request_to(project, command):
    """Start the server with the command that `command(address)` gives, and return a request's trace id."""
    [address], trace = free_addresses(1), os.urandom(16).hex()
    with running([project.interpreter, *command(address)], project.folder, [address], project.environ()):
        headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
        httpx.get(f"http://{address}/", headers=headers, timeout=60).raise_for_status()
    return trace


def test_a_forked_workers_request_replays_with_its_masters_imports_and_its_own_pool(tmp_path, store):
    worker = ["--worker-class", "uvicorn_worker.UvicornWorker", "service:app"]
    servers = [
        lambda address: [*GUNICORN, address, "--preload", *worker],
        lambda address: ["-m", "uvicorn", "--workers", "2", "--port", address.split(":")[1], "service:app"],
    ]
    with Provider() as provider, postgres_cluster() as postgres:
        with postgres() as url:
            model = f"{provider.url}/v1/chat/completions"
            project = Project(tmp_path, "support", DATABASE=url, MODEL=model, OTEL_REPLAY_STORE=store)
            project.write("service.py", POOLED)
            traces = [request_to(project, server) for server in servers]
        provider.requests.clear()
        for trace in traces:
            said = project.cli("replay", trace, "--entry", "service:app").stderr
            assert "exactly" in said and "Traceback" not in said, said
        assert not provider.requests


def test_an_app_factory_replays_where_the_servers_configuration_calls_instrument(tmp_path, store):
    with Provider(lambda request: Reply(unique().encode()) if request.path == "/" else None) as provider:
        model = f"{provider.url}/v1/chat/completions"
        project = Project(tmp_path, "web", SETTINGS=provider.url, MODEL=model, OTEL_REPLAY_STORE=store)
        project.write("service.py", FACTORY)
        project.write("gunicorn.conf.py", "import otel_replay\notel_replay.instrument()\n")
        trace = request_to(project, lambda address: [*GUNICORN, address, "service:app"])
        provider.requests.clear()
        assert "exactly" in project.cli("replay", trace, "--entry", "service:app").stderr
        assert not provider.requests
