"""Tempo's stand-in, and what all back ends share: credentials, waiting and failures."""

import base64
import gzip
import json
import threading
from urllib.parse import quote

import pytest

from otel_replay._storage.sources import list_runs, load
from otel_replay.errors import MissingSpans, SourceError, TraceNotFound, UsageError
from support.provider import Provider, Reply
from support.servers import collector, free_addresses
from support.tempo import Tempo
from support.traces import contents, record_agent

MISSING = Reply(b"not found", 404)


def jaeger(*recordings, lines=slice(None)):
    """A handler that answers as a Jaeger whose UI has no search route."""
    batches = [
        batch
        for recording in recordings
        for line in recording.file.read_text().splitlines()[lines]
        for batch in json.loads(line)["resourceSpans"]
    ]

    def handle(request):
        if request.path.endswith("/api/v3/services"):
            return {"services": ["support"]}
        if "/api/v3/traces" in request.path and batches:
            body = json.dumps({"result": {"resourceSpans": batches}}).encode()
            return Reply(gzip.compress(body), headers={"content-encoding": "gzip"})
        return MISSING

    return handle


def sent(server, header="authorization"):
    found = {request.headers.get(header) for request in server.requests}
    server.requests.clear()
    return found


@pytest.mark.full
def test_a_run_survives_tempos_cut_and_replays_under_its_tenant(tmp_path, monkeypatch):
    tempo = Tempo("team-a")
    with Provider(tempo) as server:
        with collector(tmp_path, "tempo.yaml", TEMPO_OTLP=server.url, TEMPO_TENANT="team-a") as otel:
            recording = record_agent(tmp_path / "app", otel.exporter_env())
        with pytest.raises(SourceError, match=r"401.*X-Scope-OrgID"):
            load(recording.trace_id, server.url)
        env = {"OTEL_REPLAY_SOURCE": server.url, "OTEL_REPLAY_SOURCE_HEADERS": "X-Scope-OrgID=team-a"}
        recording.assert_replays(recording.trace_id, env=env)

        for name, value in env.items():
            monkeypatch.setenv(name, value)
        assert [run.trace_id for run in list_runs()] == [recording.trace_id]
        pane = quote(json.dumps({"a": {"datasource": "tempo", "queries": [{"query": recording.trace_id}]}}))
        with Provider() as grafana:
            assert load(f"{grafana.url}/explore?panes={pane}").closed
            assert grafana.requests == []
        with pytest.raises(TraceNotFound):
            load("1" * 32)

        tempo.partial = True
        tempo.spans.reverse()
        with pytest.raises(MissingSpans, match="max_bytes_per_trace"):
            load(recording.trace_id)
        tempo.partial = tempo.has_v2 = False
        assert contents(load(recording.trace_id)) == contents(load(recording.file))


def test_a_jaeger_without_the_uis_route_is_searched_by_its_api(good, bad):
    with Provider(jaeger(good, bad)) as server:
        assert [run.trace_id for run in list_runs(server.url, failed=True)] == [bad.trace_id]
        assert "query.attributes=" in server.requests[-1].path


def test_a_trace_that_is_still_arriving_is_waited_for(good, monkeypatch, capsys):
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_WAIT", "60")
    stages = [jaeger(), jaeger(good, lines=slice(1)), jaeger(good, lines=slice(1, None)), jaeger(good)]
    with Provider(lambda request: stages.pop(0)(request)) as server:
        assert contents(load(good.trace_id, f"jaeger+{server.url}")) == contents(load(good.file))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "waiting up to 60 s" in printed.err


def test_the_wait_ends_with_what_has_arrived(good, monkeypatch):
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_WAIT", "0.2")
    with Provider(jaeger(good, lines=slice(2))) as server:
        tape = load(good.trace_id, server.url)
    assert (len(tape), tape.closed) == (2, False)


def test_credentials_go_only_to_the_source_that_was_named(good, monkeypatch):
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_HEADERS", "Authorization=Bearer%20hunter2")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=for-the-collector")
    with Provider(jaeger(good)) as ours, Provider(jaeger(good)) as theirs:
        load(good.trace_id, ours.url)
        assert sent(ours) == {"Bearer hunter2"}
        load(f"{theirs.url}/trace/{good.trace_id}")
        assert sent(theirs) == {None}

        monkeypatch.setenv("OTEL_REPLAY_SOURCE", f"jaeger+{ours.url}")
        load(f"{ours.url}/trace/{good.trace_id}")
        assert sent(ours) == {"Bearer hunter2"}
        load(f"{theirs.url}/trace/{good.trace_id}")
        load(good.trace_id, theirs.url)
        assert sent(theirs) == {None}


def test_a_redirect_is_followed_only_within_the_source(good):
    with Provider(jaeger(good)) as theirs, Provider() as ours:
        ours.handler = lambda request: Reply(b"", 302, {"location": theirs.url + request.path})
        with pytest.raises(SourceError, match="not followed"):
            load(good.trace_id, ours.url)
        assert theirs.requests == []

        def moved(request):
            if request.path.startswith("/jaeger"):
                return jaeger(good)(request)
            return Reply(b"", 307, {"location": f"/jaeger{request.path}"})

        ours.handler = moved
        assert load(good.trace_id, ours.url).closed


def test_a_password_in_the_url_is_sent_and_never_shown(good):
    with Provider(lambda request: Reply(b"wrong: p@ss", 403)) as server:
        with pytest.raises(SourceError, match="403") as caught:
            load(good.trace_id, server.url.replace("://", "://me:p%40ss@"))
        assert sent(server) == {"Basic " + base64.b64encode(b"me:p@ss").decode()}
    assert "p@ss" not in str(caught.value)
    assert "p%40ss" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "reply", "message"),
    [
        ("", MISSING, "does not answer as Jaeger, Tempo"),
        ("", Reply(b"<html>"), "does not answer as Jaeger, Tempo"),
        ("jaeger+", Reply(b"<html>"), "did not answer with JSON"),
        ("jaeger+", Reply(b"\x1b[2Jstorage is down", 500), r"500: \\x1b\[2Jstorage is down"),
        ("jaeger+", Reply(b"nonsense", headers={"content-encoding": "gzip"}), "Cannot read from"),
        ("tempo+", Reply([1]), "did not answer as Tempo would"),
        (
            "phoenix+",
            Reply({"data": [{"id": "a"}], "next_cursor": "same"}),
            "did not answer as Phoenix would",
        ),
    ],
)
def test_a_server_that_makes_no_sense_is_named(kind, reply, message):
    with Provider(lambda request: reply) as server, pytest.raises(SourceError, match=message):
        load("1" * 32, kind + server.url)


def test_a_server_that_is_down_or_silent_is_named(monkeypatch):
    with pytest.raises(SourceError, match="refused"):
        load("1" * 32, f"http://{free_addresses(1)[0]}")
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_TIMEOUT", "0.1")
    release = threading.Event()
    with Provider(lambda request: release.wait(60) and MISSING) as server:
        with pytest.raises(SourceError, match="OTEL_REPLAY_SOURCE_TIMEOUT"):
            load("1" * 32, server.url)
        release.set()


@pytest.mark.parametrize(
    ("source", "setting", "value"),
    [
        ("ftp://{}", "WAIT", "0"),
        ("http://{}x", "WAIT", "0"),
        ("honeycomb+http://{}", "WAIT", "0"),
        ("http://{}", "TIMEOUT", "soon"),
        ("http://{}", "HEADERS", "Bearer hunter2"),
        ("http://{}", "HEADERS", "A=hunter2%0D%0AB: c"),
    ],
)
def test_a_bad_setting_is_a_usage_error(monkeypatch, source, setting, value):
    monkeypatch.setenv(f"OTEL_REPLAY_SOURCE_{setting}", value)
    with pytest.raises(UsageError) as caught:
        load("1" * 32, source.format(*free_addresses(1)))
    assert "hunter2" not in str(caught.value)


def test_another_package_adds_a_back_end(good, tmp_path, monkeypatch):
    (tmp_path / "acme_source.py").write_text(
        "from otel_replay.sources.backends import Backend\n"
        "from otel_replay.sources.shapes import read_spans\n"
        "class Acme(Backend):\n"
        "    def trace(self, trace_id):\n"
        "        return read_spans(self.client.json(f'/acme/api/v3/traces/{trace_id}') or [])\n"
    )
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info" / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info" / "entry_points.txt").write_text(
        "[otel_replay.sources]\nacme = acme_source:Acme\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with Provider(jaeger(good)) as server:
        assert load(good.trace_id, f"acme+{server.url}").closed
        with pytest.raises(UsageError, match="cannot be searched"):
            list_runs(f"acme+{server.url}")
