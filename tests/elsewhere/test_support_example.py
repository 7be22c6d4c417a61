"""examples/support is served for real, and replayed from Jaeger on a laptop that has only its source."""

import json
import secrets
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from otel_replay._storage.sources import list_runs, load
from support.envs import ROOT
from support.programs import Project, refusing_proxy
from support.provider import Provider, Reply, answer
from support.servers import free_addresses, jaeger, postgres_cluster, running

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "examples" / "support"
QUESTIONS = ["Where is order A-17?", "And A-18?", "Can I return the first one?"]
ENTRY = "helpdesk.app:app"
CROWD = 200
ORPHAN = "messages with role 'tool' must be a response to a preceding message with 'tool_calls'"

# Each replay imports the service anew, so none finds what another left in memory.
REPLAY_ALL = """
import json, sys
import otel_replay
from otel_replay import web

for trace in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("helpdesk")]:
        del sys.modules[name]
    player = otel_replay.replay(trace)
    with player.background():
        from helpdesk.app import app
    body = web.resend(player, app).body.decode()
    print(json.dumps(body if player.report.exact else str(player.report)))
"""


def model(request):
    """Looks an order up and then answers. As OpenAI does, it rejects a tool's result that has no call."""
    _, first, *_ = messages = request.json["messages"]
    if first["role"] == "tool":
        return Reply({"error": {"message": ORPHAN, "type": "invalid_request_error"}}, status=400)
    if messages[-1]["role"] == "user":
        order = "A-18" if "A-18" in messages[-1]["content"] else "A-17"
        return answer(request, calls=[("look_up_order", {"order_id": order})])
    return answer(request, calls=[])


def checkout(folder, **settings):
    """The example's source in a folder of its own, with a home folder and a store that are empty."""
    shutil.copytree(EXAMPLE, folder / "support", ignore=shutil.ignore_patterns(".env", "__pycache__"))
    (folder / "home").mkdir()
    own = {"HOME": folder / "home", "OTEL_REPLAY_STORE": folder / "store"}
    return Project(folder / "support", "support", **own, **settings)


@contextmanager
def serving(project):
    [address] = free_addresses(1)
    command = [project.interpreter, "-m", "gunicorn", "--bind", address, "--no-control-socket", "--timeout=0"]
    token = project.python("-m", "helpdesk.auth", "c-42").stdout.strip()
    headers = {"authorization": f"Bearer {token}"}
    with (
        running(command, project.folder, [address], project.environ()),
        httpx.Client(
            base_url=f"http://{address}", headers=headers, timeout=200, limits=httpx.Limits()
        ) as client,
    ):
        yield client


def say(client, conversation, text):
    """The request's trace id, and as much of the response as came."""
    trace, body = secrets.token_hex(16), ""
    headers = {"traceparent": f"00-{trace}-{secrets.token_hex(8)}-01"}
    with (
        suppress(httpx.RemoteProtocolError),
        client.stream(
            "POST", f"/conversations/{conversation}", json={"text": text}, headers=headers
        ) as response,
    ):
        for piece in response.iter_text():
            body += piece
    return trace, body


def all_at_once(client, provider):
    """Sends the crowd's requests. The model answers none until it has them all."""
    everyone = threading.Barrier(CROWD)

    def patient_model(request):
        if request.json["messages"][-1]["role"] == "user":
            everyone.wait(200)
        return model(request)

    provider.handler = patient_model
    with ThreadPoolExecutor(CROWD) as pool:
        return dict(pool.map(lambda n: say(client, f"crowd-{n}", f"Where is A-17? ({n})"), range(CROWD)))


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    """Once production has served its requests, all of it is stopped and deleted. Only Jaeger is left."""
    root = tmp_path_factory.mktemp("incident")
    with refusing_proxy() as proxy, jaeger(root / "jaeger") as traces, Provider(model) as provider:
        production = checkout(root / "srv", TZ="Asia/Tokyo", **traces.exporter_env(), **proxy)
        with postgres_cluster() as started, started() as database:
            with psycopg.connect(database) as connection:
                connection.execute((EXAMPLE / "schema.sql").read_text())
            hidden = {"JWT_SECRET": secrets.token_hex(24), "OPENAI_API_KEY": provider.env["OPENAI_API_KEY"]}
            settings = {
                "DATABASE_URL": database,
                "OPENAI_BASE_URL": f"{provider.url}/v1",
                "SHOP_NAME": "Pots",
            }
            production.write(
                ".env", "".join(f"{name}={value}\n" for name, value in (settings | hidden).items())
            )
            with serving(production) as client:
                turns = dict(say(client, "ada", question) for question in QUESTIONS)
                crowd = all_at_once(client, provider)
                hidden["signature"] = client.headers["authorization"].rpartition(".")[2]
        shutil.rmtree(root / "srv")
        provider.requests.clear()
        laptop = checkout(root / "laptop", TZ="America/Los_Angeles", OTEL_REPLAY_SOURCE=traces.url, **proxy)
        yield SimpleNamespace(laptop=laptop, jaeger=traces.url, turns=turns, crowd=crowd, hidden=hidden)
        assert not provider.requests


def test_the_third_turn_fails_and_replays_exactly(incident):
    assert ["event: done" in body for body in incident.turns.values()] == [True, True, False]
    [failed] = list_runs(incident.jaeger, failed=True, limit=500)
    assert failed.trace_id == list(incident.turns)[2]
    said = incident.laptop.cli("replay", failed.trace_id, "--entry", ENTRY, status=1).stderr
    assert ORPHAN in said and "exactly" in said, said


def test_200_concurrent_requests_each_replay_exactly(incident):
    assert len(incident.crowd) == CROWD and all("event: done" in body for body in incident.crowd.values())
    replayed = incident.laptop.python("-c", REPLAY_ALL, *incident.crowd)
    assert list(map(json.loads, replayed.stdout.splitlines())) == list(incident.crowd.values())


@pytest.mark.parametrize("which", [0, -1], ids=["first", "last"])
def test_the_command_replays_one_of_the_200(incident, which):
    said = incident.laptop.cli("replay", list(incident.crowd)[which], "--entry", ENTRY).stderr
    assert "answered 200" in said and "exactly" in said, said


def test_no_key_or_signature_reaches_jaeger(incident):
    run = load(list(incident.turns)[2], incident.jaeger)
    kept = b""
    for tape in [run, *(part.tape for part in run.startup.parts)]:
        kept += b"".join(data for step in tape.steps for data in (step.body, *step.parts))
        kept += b"".join([*tape.notes.values(), *(each.name.encode() + each.content for each in tape.inputs)])
    assert b"Pots" in kept and b"JWT_SECRET" in kept
    assert [name for name, secret in incident.hidden.items() if secret.encode() in kept] == []
