"""Application, pipeline, real back end, replay."""

import urllib.request
from datetime import UTC, datetime

import pytest

from otel_replay._storage.sources import list_runs, load
from otel_replay.errors import TraceNotFound
from support import servers
from support.traces import contents, record_agent


def replays_and_lists(url, env, tmp_path, monkeypatch):
    with pytest.raises(TraceNotFound):
        load("1" * 32, url)
    assert list_runs(url) == []

    good = record_agent(tmp_path / "good", env)
    between = datetime.now(UTC)
    # Short pieces and few to a span make a trace of several pages.
    limits = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "64", "OTEL_ATTRIBUTE_COUNT_LIMIT": "4"}
    paged = record_agent(tmp_path / "paged", env | limits)
    bad = record_agent(tmp_path / "bad", env, "openai", "fail")
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_WAIT", "120")
    bad.assert_replays(bad.trace_id, "--from", url, env={"OTEL_REPLAY_SOURCE_WAIT": "120"})
    assert contents(load(paged.trace_id, url)) == contents(load(paged.file))
    assert contents(load(good.trace_id[:8], url)) == contents(load(good.file))

    runs = {run.trace_id: (run.name.lower(), run.steps, run.failed) for run in list_runs(url)}
    assert runs[good.trace_id] == ("support", 3, False)
    assert runs[bad.trace_id] == ("support", 3, True)
    assert [run.trace_id for run in list_runs(url, failed=True)] == [bad.trace_id]
    assert good.trace_id not in [run.trace_id for run in list_runs(url, since=between)]
    assert load("last", url).trace_id == bad.trace_id
    return good


def download(url, file):
    with urllib.request.urlopen(url) as response:
        file.write_bytes(response.read())
    return file


@pytest.mark.full
def test_jaeger_behind_a_collector(tmp_path, monkeypatch):
    with (
        servers.jaeger(tmp_path / "jaeger") as jaeger,
        servers.collector(tmp_path, "jaeger.yaml", JAEGER_OTLP=jaeger.grpc.removeprefix("http://")) as otel,
    ):
        good = replays_and_lists(jaeger.url, otel.exporter_env("grpc"), tmp_path, monkeypatch)
        from_link = load(f"{jaeger.url}/trace/{good.trace_id}?uiFind=refund")
        from_ui = load(
            download(f"{jaeger.url}/api/traces/{good.trace_id}?prettyPrint=true", tmp_path / "ui.json")
        )
    assert contents(from_link) == contents(from_ui) == contents(load(good.file))


@pytest.mark.slow
def test_zipkin_fed_by_the_sdks_exporter(tmp_path, monkeypatch):
    with servers.zipkin(tmp_path / "zipkin") as zipkin:
        good = replays_and_lists(
            zipkin.url, {"ZIPKIN_ENDPOINT": f"{zipkin.url}/api/v2/spans"}, tmp_path, monkeypatch
        )
        from_link = load(f"{zipkin.url}/zipkin/traces/{good.trace_id}")
        from_ui = load(download(f"{zipkin.url}/api/v2/trace/{good.trace_id}", tmp_path / "ui.json"))
    assert contents(from_link) == contents(from_ui) == contents(load(good.file))


@pytest.mark.slow
@pytest.mark.parametrize("server", [servers.phoenix, servers.mlflow])
def test_phoenix_and_mlflow_behind_a_collector(server, tmp_path, monkeypatch):
    with server(tmp_path / "backend") as backend:
        exporter = {"endpoint": backend.http, "headers": {"x-mlflow-experiment-id": "0"}, "timeout": "60s"}
        overrides = {
            "exporters": {"otlp_http": exporter | {"sending_queue": {"num_consumers": 1}}},
            "service": {"pipelines": {"traces": {"exporters": ["otlp_http"]}}},
        }
        with servers.collector(tmp_path, overrides=overrides) as otel:
            replays_and_lists(backend.url, otel.exporter_env(), tmp_path, monkeypatch)
