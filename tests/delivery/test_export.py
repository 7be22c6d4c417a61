"""Where spans go, and what `keep` and the sampler hold back."""

import pytest

from otel_replay._settings import configure
from otel_replay._storage.sources import load
from otel_replay.errors import NoTape, UsageError
from support.delivery import run, script
from support.servers import collector

OUTCOMES = """
    for outcome in "ok", "failed", "kept":
        try:
            with otel_replay.record(outcome) as recorded:
                print(recorded.trace_id)
                fetch(SIZE)
                fetch()
                if outcome == "kept":
                    recorded.keep()
                if outcome == "failed":
                    raise ValueError
        except ValueError:
            pass
"""
ROUTES = pytest.mark.parametrize("setup", ["pass", "user_provider()"], ids=["private", "users"])


def outcomes(folder, setup, size=8, **env):
    return run(script(folder, f"\n    {setup}\n    SIZE = {size}{OUTCOMES}"), **env).stdout.split()


def stored(store):
    return {entry.trace_id for entry in store.entries()}


@ROUTES
def test_with_an_exporter_the_store_gets_only_failed_and_kept_runs(tmp_path, receiver, default_store, setup):
    ok, failed, kept = outcomes(tmp_path, setup, **receiver.env)
    assert receiver.names(ok) == ["execute_tool fetch", "execute_tool fetch", "ok"]
    assert receiver.taped() == {ok, failed, kept}
    assert stored(default_store) == {failed, kept}


def test_a_named_store_gets_every_run_as_well(tmp_path, receiver):
    traces = outcomes(tmp_path, "pass", **receiver.env)
    assert receiver.taped() == set(traces)
    assert [len(load(trace)) for trace in traces] == [2, 2, 2]


@ROUTES
@pytest.mark.parametrize("size", [8, 7_000_000], ids=["in memory", "spilled to disk"])
def test_keep_failures_exports_only_light_spans_of_other_runs(tmp_path, receiver, default_store, setup, size):
    ok, failed, kept = outcomes(tmp_path, setup, size, OTEL_REPLAY_KEEP="failures", **receiver.env)
    assert receiver.names(ok) == ["execute_tool fetch", "execute_tool fetch", "ok"]
    assert receiver.taped() == stored(default_store) == {failed, kept}
    with pytest.raises(NoTape):
        load(ok, receiver.folder)
    for trace in failed, kept:
        tape = load(trace, receiver.folder, tmp_path / "empty")
        assert tape.closed and receiver.names(trace).count("execute_tool fetch") == 2
        assert [step.attributes["gen_ai.tool.name"] for step in tape] == ["fetch", "fetch"]


def test_keep_failures_leaves_no_successful_run_in_the_store(tmp_path, default_store):
    _, failed, kept = outcomes(tmp_path, "otel_replay.instrument(keep='failures')")
    assert stored(default_store) == {failed, kept}


@ROUTES
def test_a_failed_run_leaves_a_trace_that_the_sampler_dropped(tmp_path, receiver, default_store, setup):
    ok, failed, kept = outcomes(tmp_path, setup, OTEL_TRACES_SAMPLER="always_off", **receiver.env)
    assert receiver.names(ok) == []
    assert [len(load(trace, receiver.folder, tmp_path / "empty")) for trace in (failed, kept)] == [2, 2]


def test_a_provider_set_later_carries_the_whole_process_run(tmp_path, receiver, default_store):
    program = f"""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        otel_replay.instrument()
        fetch()
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        provider, _ = user_provider(OTLPSpanExporter("{receiver.url}/v1/traces"))
        fetch()
        print(otel_replay.current_trace_id())
        if sys.argv[1:]:
            provider.shutdown()
    """
    for arguments in [], ["shut it down by hand"]:
        trace = run(script(tmp_path, program) + arguments).stdout.strip()
        tape = load(trace, receiver.folder, tmp_path / "empty")
        assert (len(tape), tape.closed) == (2, True)


def test_the_users_processors_see_the_tape_within_the_sdks_limits(tmp_path):
    program = """
        from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from otel_replay import _wire as wire
        from otel_replay._data.spans import Span

        class Tenant(SpanProcessor):
            def on_start(self, span, parent_context=None):
                span.set_attribute("tenant", "a")

        exporter = InMemorySpanExporter()
        provider = TracerProvider(span_limits=SpanLimits(max_attributes=32, max_attribute_length=512))
        provider.add_span_processor(Tenant())
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        otel_replay.instrument(tracer_provider=provider)
        with otel_replay.record() as recorded, provider.get_tracer("app").start_as_current_span("own"):
            result = fetch(100_000)
        spans = exporter.get_finished_spans()
        assert {f"{span.context.trace_id:032x}" for span in spans} == {recorded.trace_id}
        assert all(span.attributes["tenant"] == "a" and len(span.attributes) <= 33 for span in spans)
        assert max(len(str(value)) for span in spans for value in span.attributes.values()) <= 512
        [found] = wire.runs(
            Span("1" * 32, f"{s.context.span_id:016x}", None, s.name, 1, 2, dict(s.attributes)) for s in spans
        )
        assert result.encode() in found.tape().steps[0].parts[0]
    """
    assert run(script(tmp_path, program)).stderr == ""


@pytest.mark.parametrize(
    ("moving", "name"),
    [
        ("del provider._span_limits", "_span_limits"),
        ("provider._active_span_processor._span_processors[0]._batch_processor = 0", "_queue"),
        ("del context._SUPPRESS_INSTRUMENTATION_KEY", "_SUPPRESS_INSTRUMENTATION_KEY"),
    ],
)
def test_a_private_name_that_the_sdk_has_moved_costs_one_warning(
    tmp_path, receiver, default_store, moving, name
):
    setup = (
        f"from opentelemetry import context; provider, _ = user_provider(shutdown_on_exit=False); {moving}"
    )
    done = run(script(tmp_path, f"\n    {setup}\n    SIZE = 8{OUTCOMES}"), **receiver.env)
    [warning] = [line for line in done.stderr.splitlines() if "otel-replay" in line]
    assert "OpenTelemetry SDK is not supported" in warning and name in warning
    assert stored(default_store) == set(done.stdout.split()) and not receiver.spans


def test_a_provider_that_the_program_has_dropped_is_freed(tmp_path):
    program = """
        import gc, threading, weakref
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
        providers = weakref.WeakSet()
        for _ in range(5):
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(SpanProcessor())
            providers.add(provider)
            otel_replay.instrument(tracer_provider=provider)
            with otel_replay.record():
                fetch()
        while len(providers) > 1 or threading.active_count() > 2:
            time.sleep(0.05)
            gc.collect()
        print("freed")
    """
    assert run(script(tmp_path, program)).stdout == "freed\n"


@pytest.mark.full
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("users", [False, True], ids=["private", "users"])
def test_a_large_result_and_a_burst_reach_a_real_collector(tmp_path, default_store, protocol, users):
    program = f"""
        tracer = user_provider()[1] if {users} else None
        with otel_replay.record() as recorded:
            fetch(6_000_000)
            for number in range(5000):
                fetch(2000 if number < 1000 else 8)
                if tracer and number % 10 == 0:
                    tracer.start_span("the user's own").end()
        print(recorded.trace_id)
    """
    with collector(tmp_path) as otel:
        done = run(script(tmp_path, program), **otel.exporter_env(protocol))
    assert done.stderr == "" and not stored(default_store)
    assert len(load(done.stdout.strip(), otel.file)) == 5001
    assert otel.file.read_text().count("the user's own") == 500 * users


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({"keep": "errors"}, {}, 'keep must be "all" or "failures"'),
        ({}, {"OTEL_REPLAY_KEEP": "some"}, "OTEL_REPLAY_KEEP must be"),
        ({}, {"OTEL_REPLAY_STORE_SIZE": "big"}, "a size such as 500MB"),
        ({"store": __file__}, {}, "is a file"),
        ({"tracer_provider": "otlp"}, {}, "must be an OpenTelemetry TracerProvider"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, arguments, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=message):
        configure(**arguments)
