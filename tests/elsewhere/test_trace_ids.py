"""A program that puts its trace's ids in what it sends is told the recorded ones on replay."""

import json

import pytest

from support.programs import Project
from support.provider import Provider

AGENT = """
import json, os, sys, urllib.request
import otel_replay
from opentelemetry import propagate, trace

exported = None
if os.environ.get("SDK"):
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(exported := InMemorySpanExporter()))
tracer = trace.get_tracer("shop")

def send(data):
    urllib.request.urlopen(os.environ["URL"] + "/v1/chat/completions", json.dumps(data).encode()).close()

def main():
    seen, carrier = [otel_replay.current_trace_id()], {}
    with tracer.start_as_current_span("plan") as span:
        ids = trace.get_current_span().get_span_context()
        propagate.inject(carrier)
        seen += [f"{ids.trace_id:032x}", ids.span_id, ids.is_valid, carrier]
        if span.is_recording():
            seen.append(span.context.span_id)
    with tracer.start_as_current_span("job", propagate.extract(carrier)):
        for turn in range(2):
            send({"model": "m", "messages": [{"role": "user", "content": repr(seen)}]})
    return seen

options = {"fork_at": 2} if "fork" in sys.argv else {}
with otel_replay.replay(sys.argv[1], **options) if sys.argv[1:] else otel_replay.record() as run:
    seen = main()
traces = [f"{span.context.trace_id:032x}" for span in exported.get_finished_spans()] if exported else []
report = {"exact": run.report.exact, "saved": run.report.saved_as} if sys.argv[1:] else {}
print(json.dumps({"seen": seen, "trace": run.trace_id, "exported": traces, **report}))
"""


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def run(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("shop")
    project = Project(folder, URL=provider.url, OTEL_REPLAY_STORE=folder / "store")
    project.write("agent.py", AGENT)
    return lambda *args, **env: json.loads(project.python("agent.py", *args, **env).stdout)


@pytest.fixture(scope="module")
def recorded(run):
    recorded = run(SDK=1)
    assert recorded["seen"][:2] == [recorded["trace"]] * 2
    return recorded


@pytest.mark.parametrize("sdk", ["1", None])
def test_the_ids_are_the_recorded_ones_and_no_span_joins_that_trace(run, recorded, provider, sdk):
    before = len(provider.requests)

    replayed = run(recorded["trace"], SDK=sdk)

    assert (replayed["seen"], replayed["exact"], len(provider.requests)) == (recorded["seen"], True, before)
    assert len(replayed["exported"]) == (2 if sdk else 0)
    assert recorded["trace"] not in replayed["exported"]


def test_a_fork_is_a_trace_of_its_own_that_replays_exactly(run, recorded):
    saved = run(recorded["trace"], "fork")["saved"]
    assert saved not in ("", None, recorded["trace"])

    replayed = run(saved)

    assert (replayed["seen"], replayed["exact"], replayed["trace"]) == (recorded["seen"], True, saved)
