"""`otel-replay check` names what a pipeline does, and the setting that it names mends it."""

import os
import re
from dataclasses import replace

import pytest

from otel_replay import _wire as wire
from otel_replay._cli.check import diagnose
from otel_replay._data.spans import Span
from support.provider import Provider
from support.servers import collector, jaeger
from support.tempo import Tempo
from support.traces import CLI, run


def check(folder, source, env, *options):
    result = run([*CLI, "check", "--from", source, *options], folder, env)
    assert "Traceback" not in result.stderr
    return result


@pytest.mark.full
def test_a_sound_pipeline_passes_and_the_users_store_is_untouched(tmp_path):
    with collector(tmp_path) as otel:
        result = check(tmp_path, otel.file, otel.exporter_env("grpc") | {"OTEL_REPLAY_KEEP": "failures"})
    assert result.returncode == 0, result.stderr
    assert "came back whole" in result.stdout
    assert not (tmp_path / "store").exists()


@pytest.mark.full
def test_the_applications_own_provider_can_be_checked(tmp_path):
    with collector(tmp_path) as otel:
        (tmp_path / "telemetry.py").write_text(
            "from opentelemetry import trace\n"
            "from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter\n"
            "from opentelemetry.sdk.trace import TracerProvider, export\n"
            "trace.set_tracer_provider(provider := TracerProvider())\n"
            f"provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter('{otel.http}/v1/traces')))\n"
        )
        result = check(tmp_path, otel.file, {}, "--import", "telemetry")
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_a_masking_collector_is_named(tmp_path):
    with collector(
        tmp_path, "redaction.yaml", {"processors": {"redaction": {"ignored_key_patterns": []}}}
    ) as otel:
        result = check(tmp_path, otel.file, otel.exporter_env(), "--size", "0.05")
    assert result.returncode == 4
    assert "ignored_key_patterns" in result.stderr


def test_a_cut_is_named_with_the_setting_that_mends_it(tmp_path):
    with Provider(Tempo(max_attribute_bytes=1000)) as tempo:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": tempo.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-scope-orgid=single-tenant",
            "OTEL_REPLAY_SOURCE_HEADERS": "x-scope-orgid=single-tenant",
            "OTEL_REPLAY_SOURCE_WAIT": "30",
        }
        result = check(tmp_path, tempo.url, env)
        assert result.returncode == 4
        name, value = re.search(r"cut at 1,000 characters.* (\w+)=(\d+)", result.stderr).groups()
        assert check(tmp_path, tempo.url, env | {name: value}).returncode == 0


@pytest.mark.full
def test_a_pipeline_that_ends_elsewhere_or_is_not_set_is_named(tmp_path):
    with collector(tmp_path) as otel:
        result = check(tmp_path, "other.jsonl", otel.exporter_env() | {"OTEL_REPLAY_SOURCE_WAIT": "0"})
    assert result.returncode == 4
    assert "No span of the probe arrived" in result.stderr
    result = check(tmp_path, "other.jsonl", {})
    assert result.returncode == 2
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in result.stderr


def spans_of(*counts):
    def new_id():
        return os.urandom(8).hex()

    spans = [Span("1" * 32, new_id(), None, "probe", 0, 0) for _ in counts]
    return [
        wire.spread(span, ["x" * 2048] * n, 128, new_id)[0] for span, n in zip(spans, counts, strict=True)
    ]


def keeping(spans, count):
    return [replace(span, attributes=dict(list(span.attributes.items())[:count])) for span in spans]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (lambda spans: spans[:2], "all those of 215 KB or more"),
        (lambda spans: spans[1:], "1 of 3 spans were dropped, after about"),
        (lambda spans: keeping(spans, 32), "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=32"),
        (lambda spans: keeping(spans, 0), "Allow otel_replay.*"),
    ],
)
def test_each_kind_of_loss_has_its_own_cure(pipeline, message):
    sent = spans_of(1, 1, 100)
    [fault] = diagnose(sent, pipeline(sent))
    assert message in fault


@pytest.mark.full
def test_the_jaeger_configuration_carries_a_run_larger_than_a_grpc_message(tmp_path):
    with (
        jaeger(tmp_path / "jaeger") as backend,
        collector(tmp_path, "jaeger.yaml", JAEGER_OTLP=backend.grpc.removeprefix("http://")) as otel,
    ):
        result = check(tmp_path, backend.url, otel.exporter_env("grpc"), "--size", "8")
    assert result.returncode == 0, result.stderr
