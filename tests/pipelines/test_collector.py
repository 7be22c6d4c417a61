"""Runs that go through a real Collector."""

import base64
import os
import subprocess
import sys

import pytest

from otel_replay._storage.sources import load
from otel_replay._storage.sources.finding import find
from otel_replay.errors import DamagedTape
from support.builds import collector_binary
from support.provider import Provider, answer
from support.servers import CONFIGS, collector
from support.traces import CLI, contents, record_agent, run

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "config", sorted({file.name for file in CONFIGS.glob("*.yaml")} - {"builder.yaml", "compose.yaml"})
)
def test_the_collector_accepts_each_configuration(config):
    command = [collector_binary(), "validate", f"--config={CONFIGS / config}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("client", "protocol"), [("openai", "grpc"), ("anthropic", "http/protobuf")])
def test_an_agent_replays_from_the_collectors_file(tmp_path, client, protocol):
    with collector(tmp_path) as otel:
        recording = record_agent(tmp_path / "app", otel.exporter_env(protocol), client)
    with collector(tmp_path):  # a restart keeps the file
        pass
    recording.assert_replays(recording.trace_id, "--from", otel.file)


def test_every_format_of_the_file_exporter_is_read(tmp_path):
    formats = {
        f"file/{name}": {"path": str(tmp_path / name), **options}
        for name, options in {
            "proto": {"format": "proto"},
            "zstd": {"compression": "zstd"},
            "both": {"format": "proto", "compression": "zstd"},
        }.items()
    }
    overrides = {
        "exporters": formats,
        "service": {"pipelines": {"traces": {"exporters": ["file", *formats]}}},
    }
    with collector(tmp_path, overrides=overrides) as otel:
        recording = record_agent(tmp_path / "app", otel.exporter_env())
    assert contents(load(otel.file)) == contents(load(recording.file))
    for exporter in formats.values():
        assert find(recording.trace_id, exporter["path"]).run.spans == find(otel.file).run.spans


def test_the_tape_survives_the_sdks_limits_of_512_characters_and_32_attributes(tmp_path):
    limits = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "512", "OTEL_ATTRIBUTE_COUNT_LIMIT": "32"}
    with collector(tmp_path) as otel:
        recording = record_agent(tmp_path / "app", otel.exporter_env() | limits)
    spans = find(otel.file).run.spans
    assert max(len(span.attributes) for span in spans) <= 32
    assert max(len(str(value)) for span in spans for value in span.attributes.values()) <= 512
    recording.assert_replays(recording.trace_id, "--from", otel.file)


def test_the_redaction_processor_spares_the_tape_only_when_told_to(tmp_path):
    no_exemption = {"processors": {"redaction": {"ignored_key_patterns": []}}}
    with collector(tmp_path / "masking", "redaction.yaml", no_exemption) as otel:
        record_agent(tmp_path / "first", otel.exporter_env())
    with pytest.raises(DamagedTape, match=r"was masked.*exempt otel_replay"):
        load(otel.file)

    with collector(tmp_path / "exempt", "redaction.yaml") as otel:
        recording = record_agent(tmp_path / "second", otel.exporter_env())
    assert contents(load(otel.file)) == contents(load(recording.file))


LARGE = """
import hashlib, time, openai, otel_replay

otel_replay.instrument()
with otel_replay.record("large"):
    client = openai.OpenAI()
    times = [time.time_ns() for _ in range(10_000)]
    messages = [{"role": "user", "content": f"{n}: {times[n * 20]}"} for n in range(500)]
    tools = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(100)]
    reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
    image = client.images.generate(prompt=reply.choices[0].message.content).data[0].b64_json
    print(len(image), hashlib.sha256(f"{times}{image}".encode()).hexdigest())
"""


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_large_run_passes_the_default_limits(tmp_path, protocol):

    def handler(request):
        if "images" in request.path:
            return {"created": 1, "data": [{"b64_json": base64.b64encode(os.urandom(6_000_000)).decode()}]}
        return answer(request, text="a cat")

    (tmp_path / "large.py").write_text(LARGE)
    program = [sys.executable, tmp_path / "large.py"]
    with Provider(handler) as provider:
        with collector(tmp_path) as otel:
            recorded = run(program, tmp_path / "app", provider.env | otel.exporter_env(protocol))
        replayed = run([*CLI, "replay", otel.file, "--", *program], tmp_path / "laptop", provider.env)
        assert len(provider.requests) == 2
    assert recorded.stdout.startswith("8000000 "), recorded.stderr
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout), replayed.stderr
    assert "not exact" not in replayed.stderr
