"""Web services with OpenTelemetry's own instrumentation, and only `instrument()` added."""

import io
import json
import os
import subprocess
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from otel_replay._boundary import Scope, Session
from otel_replay._storage.sources import list_runs, load
from otel_replay._web.exchange import Exchange
from otel_replay._web.wsgi import serve_wsgi
from support.envs import ROOT, env_for, python_for
from support.provider import Provider
from support.servers import collector, free_addresses, running

APPS = Path(__file__).parent / "apps"
UVICORN = "-m uvicorn --host {host} --port {port} --log-level warning"
GUNICORN = "-m gunicorn --bind {host}:{port} --preload --workers 2 --threads 2 --no-control-socket"
FLASK = "-m flask --app {app} run --host {host} --port {port}"


@pytest.fixture
def model():
    with Provider() as provider:
        yield provider


def environment(model, *paths, **settings):
    env = env_for("web", PYTHONDONTWRITEBYTECODE=1, **model.env, **settings)
    return env | {"PYTHONPATH": os.pathsep.join([env["PYTHONPATH"], *map(str, [APPS, *paths])])}


@contextmanager
def serving(folder, app, env, server=UVICORN, wrapper=()):
    [address] = free_addresses(1)
    host, port = address.split(":")
    words = server.format(host=host, port=port, app=app).split() + [app] * ("{app}" not in server)
    with (
        running([*wrapper, python_for("web"), *words], folder / port, [address], env),
        httpx.Client(base_url=f"http://{address}", timeout=120, limits=httpx.Limits()) as client,
    ):
        yield client


def post(client, path, question="why", headers=None, **fields):
    """The request's trace id, and the response."""
    trace = os.urandom(16).hex()
    headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"} | (headers or {})
    return trace, client.post(path, json={"question": question, **fields}, headers=headers)


def python(env, *args, status=0):
    command = [python_for("web"), *args]
    done = subprocess.run(command, env=env | {"REPLAYING": "1"}, capture_output=True, text=True, timeout=280)
    assert done.returncode == status, done.stderr
    return done


def resend(env, app, traces):
    """The body of each response on replay, all of which must be exact."""
    done = python(env, APPS / "resend_all.py", app, *traces)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert all(exact for exact, _ in results), done.stderr
    return [body for _, body in results]


@pytest.mark.full
def test_200_concurrent_requests_each_replay_from_their_trace_id(tmp_path, model, default_store):
    everyone = threading.Barrier(200)

    def once_all_are_waiting(request):
        everyone.wait(120)

    model.handler = once_all_are_waiting
    with (
        collector(tmp_path) as otel,
        serving(tmp_path, "fastapi_app:app", environment(model, **otel.exporter_env())) as client,
        ThreadPoolExecutor(200) as pool,
    ):
        client.get("/health")
        answers = dict(pool.map(lambda n: post(client, "/ask", f"question {n}"), range(200)))
    assert len(list_runs(otel.file, limit=500)) == 200 and not list(default_store.entries())
    replayed = resend(environment(model, OTEL_REPLAY_SOURCE=otel.file), "fastapi_app:app", answers)
    assert replayed == [response.text for response in answers.values()]
    assert len(model.requests) == 200


@pytest.mark.full
def test_two_services_in_one_trace_replay_separately(tmp_path, model):
    with (
        serving(tmp_path, "flask_app:app", environment(model, OTEL_SERVICE_NAME="back"), FLASK) as back,
        serving(tmp_path, "fastapi_app:app", environment(model, OTEL_SERVICE_NAME="front")) as front,
    ):
        trace, response = post(front, "/relay", to=f"{back.base_url}/ask")
    env = environment(model)
    refusal = python(env, "-m", "otel_replay", "replay", trace, "--entry", "flask_app:app", status=2).stderr
    assert "'front'" in refusal and "'back'" in refusal
    runs = {run.service: f"{trace}:{run.run_id}" for run in list_runs()}
    assert resend(env, "fastapi_app:app", [runs["front"]]) == [response.text]
    assert json.loads(*resend(env, "flask_app:app", [runs["back"]])) == response.json()["theirs"]
    assert len(model.requests) == 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("app", "server", "tracing", "paths"),
    [
        ("fastapi_app:app", UVICORN, "contrib", ["/threaded", "/stream"]),
        ("fastapi_app:app", UVICORN, "its own", ["/threaded", "/stream"]),
        ("flask_app:app", GUNICORN, "contrib", ["/stream"]),
        ("django_app:app", GUNICORN, "contrib", ["/stream"]),
        ("django_app:asgi", UVICORN, "contrib", []),
    ],
    ids=["fastapi", "fastapi's own telemetry", "flask", "django", "django asgi"],
)
def test_requests_replay_in_each_framework(tmp_path, model, app, server, tracing, paths):
    env = environment(model, TRACING=tracing)
    with serving(tmp_path, app, env, server) as client:
        client.get("/health")
        answers = dict(post(client, path) for path in ["/ask", *paths])
        failed, _ = post(client, "/ask", "fail")
    assert {run.trace_id: run.failed for run in list_runs()} == dict.fromkeys(answers, False) | {failed: True}
    asked = len(model.requests)
    assert resend(env, app, [*answers, failed])[:-1] == [response.text for response in answers.values()]
    assert len(model.requests) == asked


@pytest.mark.full
def test_the_request_is_redacted_and_the_cli_compares_the_response(tmp_path, model):
    env, token, password = environment(model), os.urandom(16).hex(), os.urandom(8).hex()
    headers = {"authorization": f"Bearer {token}", "cookie": f"sessionid={token[::-1]}"}
    with serving(tmp_path, "fastapi_app:app", env) as client:
        trace, _ = post(
            client, f"/ask?api_key={password[::-1]}", f"{token} {password}", headers, password=password
        )
    tape = load(trace)
    everything = b"".join([*tape.notes.values(), *(step.body for step in tape)]).decode()
    assert "/ask?api_key=" in everything
    assert not any(secret in everything for secret in (token, token[::-1], password, password[::-1]))
    replay = ["-m", "otel_replay", "replay", trace, "--entry", "fastapi_app:app"]
    assert "2 of 2 steps" in python(env, *replay).stderr
    assert "the response's body differs" in python(env | {"CHANGE": "!"}, *replay, status=3).stderr
    assert "served over ASGI" in python(env, *replay[:-1], "flask_app:app", status=2).stderr


@pytest.mark.full
def test_opentelemetry_instrument_turns_recording_on(tmp_path, model, receiver, default_store):
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    installed = tmp_path / "site" / "otel_replay-0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: otel-replay\nVersion: 0\n")
    lines = [f"{name} = {target}" for name, target in points["opentelemetry_instrumentor"].items()]
    (installed / "entry_points.txt").write_text("\n".join(["[opentelemetry_instrumentor]", *lines]))
    exporting = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
    }
    env = environment(model, installed.parent, TRACING="automatic", **receiver.env, **exporting)
    with serving(tmp_path, "fastapi_app:app", env, wrapper=["opentelemetry-instrument"]) as client:
        answers = dict(post(client, path) for path in ["/ask", "/threaded", "/stream"])
    untraced = environment(model, TRACING="automatic", OTEL_REPLAY_SOURCE=receiver.folder)
    assert resend(untraced, "fastapi_app:app", answers) == [response.text for response in answers.values()]


def test_a_wsgi_application_reads_and_answers_as_it_does_bare():
    class Pages:
        def __iter__(self):
            return iter([b"one page"])

        def __len__(self):
            return 1

    def app(environ, start_response):
        stream, buffer = environ["wsgi.input"], bytearray(2)
        seen.extend([stream.readable(), next(stream), stream.readinto(buffer), buffer, stream.read1(1)])
        seen.extend([stream.readlines(1), list(stream), hasattr(stream, "readall")])
        start_response("200 OK", [])
        return Pages()

    def serve(call):
        body = call({"wsgi.input": io.BytesIO(b"a\nbcde\nf\n")}, lambda status, headers: None)
        return [len(body), list(body), *seen]

    def captured(environ, start_response):
        exchanges.append(Exchange(environ, Scope(Session())))
        return serve_wsgi(exchanges[0], app, start_response)

    seen, exchanges = [], []
    bare = serve(app)
    seen.clear()
    assert serve(captured) == bare
    assert b"".join(exchanges[0].received.chunks) == b"a\nbcde\nf\n"
