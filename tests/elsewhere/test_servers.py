"""Untraced services under real servers: each request is a run, also that of a client which hangs up."""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from otel_replay._storage.sources import list_runs, load
from support.envs import IMPORT_PATH
from support.programs import Project
from support.provider import Provider, Reply
from support.servers import free_addresses, running

SERVED = Path(__file__).parent / "served"
UVICORN = "-m uvicorn --host {host} --port {port} {app}"
GUNICORN = "-m gunicorn --bind {host}:{port} --no-control-socket {app}"
GRANIAN = "-m granian --host {host} --port {port} {app} --interface"
HYPERCORN = "-m hypercorn --workers 0 --bind {host}:{port} apps:__getattr__('{name}')"
SERVERS = [
    ("fastapi", f"{GUNICORN} -k uvicorn_worker.UvicornWorker"),
    ("starlette", f"{UVICORN} --loop asyncio --http h11"),
    ("django_asgi", UVICORN),
    ("litestar", f"{GRANIAN} asgi"),
    ("quart", HYPERCORN),
    ("bare_asgi", f"{GUNICORN} -k asgi"),
    ("flask", "-m flask --app {app} run --host {host} --port {port}"),
    ("django_wsgi", f"{GUNICORN} --preload --threads 2"),
    ("falcon", "-m waitress --listen {host}:{port} {app}"),
    ("bare_wsgi", f"{GUNICORN} -k gevent"),
]


def endless(request):
    def lines():
        for number in range(5000):
            time.sleep(0.002)
            yield f"line {number} {os.urandom(4).hex()}\n".encode()

    if b"slowly" in request.body:
        time.sleep(0.3)
    return Reply(lines()) if request.json.get("stream") else None


@pytest.fixture
def model():
    with Provider() as provider:
        provider.handler = endless
        yield provider


@pytest.fixture
def project(tmp_path, model):
    path = os.pathsep.join([IMPORT_PATH, str(SERVED)])
    return Project(tmp_path, "servers", PYTHONPATH=path, PYTHONDONTWRITEBYTECODE=1, **model.env)


@contextmanager
def serving(project, app, server):
    [address] = free_addresses(1)
    host, port = address.split(":")
    command = [project.interpreter, *server.format(host=host, port=port, app=f"apps:{app}", name=app).split()]
    with running(command, project.folder, [address], project.environ()):
        yield host, int(port)


def hang_up(address, path, body=b"", missing=0, after=b""):
    """Send a request, and close the connection once `after` has come back. Return the run's trace id."""
    trace = os.urandom(16).hex()
    head = f"POST {path} HTTP/1.1\r\nHost: shop\r\nContent-Length: {len(body) + missing}\r\n"
    with socket.create_connection(address, timeout=60) as client:
        client.sendall(f"{head}traceparent: 00-{trace}-{'1' * 16}-01\r\n\r\n".encode() + body)
        got = b""
        while after not in got:
            got += (chunk := client.recv(65536))
            assert chunk, got
        time.sleep(0 if after else 0.1)
    return trace


def wait_for_runs(client, traces):
    """Wait for the runs to end, while other requests go on."""
    deadline = time.monotonic() + 60
    while missing := {*traces} - {run.trace_id for run in list_runs(limit=500) if run.closed}:
        assert time.monotonic() < deadline, missing
        assert client.post("/health").status_code == 200
        time.sleep(0.1)


def resend(project, app, traces):
    """The body of each response on replay, all of which must be exact."""
    done = project.python(SERVED / "resend.py", *(f"apps:{app}:{trace}" for trace in traces), REPLAYING=1)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert all(exact for exact, _ in results), (results, done.stderr)
    return [body for _, body in results]


@pytest.mark.full
@pytest.mark.parametrize(("app", "server"), SERVERS, ids=[f"{app} {how.split()[1]}" for app, how in SERVERS])
def test_each_request_is_a_run_that_replays_also_if_its_client_hangs_up(project, model, app, server):
    with (
        serving(project, app, server) as address,
        httpx.Client(base_url="http://{}:{}".format(*address), timeout=60, verify=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        assert client.post("/health").status_code == 200
        answer = client.post("/chat/Zx81q", content="why").text
        assert client.post("/chat/7", content="fail", headers={"connection": "close"}).status_code == 500
        cases = [("/stream", b"", 0, b"line 3"), ("/chat/7", b"slowly")]
        if app == "fastapi":
            cases += [("/events", b"", 0, b"ping"), ("/polling",), ("/threaded", b"", 0, b"line 3")]
        if app in ("fastapi", "flask"):
            cases += [("/upload", b"a part", 100)]
        left = list(pool.map(lambda case: hang_up(address, *case), cases * 2))
        wait_for_runs(client, [answer[:32], *left])
    runs = {run.trace_id: run for run in list_runs(limit=500)}
    [failed] = runs.keys() - {answer[:32], *left}
    assert runs[failed].failed and not runs[answer[:32]].failed
    assert runs[failed].name == runs[answer[:32]].name == "POST /chat/{id}"
    if app != "litestar":  # it logs nothing
        assert f"otel-replay replay {failed}" in (project.folder / "server.log").read_text()
    assert b"finally after" in load(left[0]).steps[-1].body
    asked = len(model.requests)
    assert resend(project, app, [answer[:32], failed, *left])[0] == answer
    assert len(model.requests) == asked
