"""A replay presents this machine's key for the recorded one, and no tape gets that key sent anywhere."""

import subprocess

import httpx
import pytest

from support.programs import Project
from support.provider import Provider, Reply

SERVICE = """
import hmac, os, sys, urllib.request
import otel_replay
from otel_replay import web
from otel_replay.errors import ReplayError

otel_replay.instrument()

@otel_replay.tool
def count():
    return 1

def app(environ, start_response):
    key = environ["HTTP_X_API_KEY"]
    allowed = key == os.environ["API_KEY"] or hmac.compare_digest(key, "a-key-in-the-source-1")
    count()
    if allowed:
        urllib.request.urlopen(urllib.request.Request(os.environ["URL"], headers={"x-api-key": key})).close()
    start_response("200 OK" if allowed else "401 No", [])
    return [b""]

if sys.argv[1] == "serve":
    import wsgiref.simple_server

    server = wsgiref.simple_server.make_server("127.0.0.1", 0, app)
    print(server.server_port, flush=True)
    server.handle_request(), server.handle_request()
else:
    tape = otel_replay.load(sys.argv[1])
    if "FORGED" in os.environ:
        tape.notes["request"] = tape.notes["request"].replace(b"SENT_API_KEY", b"CLOUD_SECRET")
    player = otel_replay.replay(tape, **({"fork_at": 2} if "FORGED" in os.environ else {}))
    try:
        print(web.resend(player, app).status, player.report.exact, *player.report.inexact)
    except ReplayError as error:
        print(error)
"""
TRACES = {"prod-key-1234": "a" * 32, "a-key-in-the-source-1": "b" * 32}


@pytest.fixture
def recorded(tmp_path):
    with Provider(lambda request: Reply({})) as upstream:
        project = Project(tmp_path, URL=upstream.url)
        project.write("service.py", SERVICE)
        command = [project.interpreter, "service.py", "serve"]
        with project.start(command, {"API_KEY": "prod-key-1234"}, stdout=subprocess.PIPE) as service:
            url = f"http://127.0.0.1:{int(service.stdout.readline())}"
            for key, trace in TRACES.items():
                headers = {"x-api-key": key, "traceparent": f"00-{trace}-{'1' * 16}-01"}
                assert httpx.get(url, headers=headers, trust_env=False).status_code == 200
        yield project
        assert len(upstream.requests) == 2


def test_a_key_passes_as_this_machines_and_an_edited_comparison_is_not_called_exact(recorded):
    for trace in TRACES.values():
        assert recorded.python("service.py", trace, API_KEY="dev").stdout == "200 True\n"
    recorded.edit("service.py", "in-the-source-1", "in-the-source-2")
    assert "200 False a check that has been edited" in recorded.python("service.py", "b" * 32).stdout


def test_a_forged_tape_cannot_have_another_key_of_this_machine_sent_on(recorded):
    said = recorded.python("service.py", "b" * 32, FORGED=1, CLOUD_SECRET="cloud-secret-5678").stdout
    assert "a key of this machine's that the tape asked for" in said and "5678" not in said
