"""The three kinds of run."""

import random

import pytest

from otel_replay._storage.sources import load
from otel_replay._storage.store import Store
from support.delivery import cli, run, script, trace_ids


def tapes(store):
    return [load(entry.path) for entry in Store(store).entries()][::-1]


def test_a_block_then_the_outermost_span_then_the_process_is_the_run(tmp_path, store):
    program = """
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.trace import SpanKind
        tracer = TracerProvider().get_tracer("app")
        otel_replay.instrument()
        fetch()
        with otel_replay.record("block"), tracer.start_as_current_span("joins the block"):
            fetch()
        with tracer.start_as_current_span("job") as span:
            with tracer.start_as_current_span("inner"), otel_replay.record("joins the job"):
                fetch()
            fetch()
            assert otel_replay.current_trace_id() == f"{span.get_span_context().trace_id:032x}"
        with tracer.start_as_current_span("calls no tool"):
            time.time()
        with tracer.start_as_current_span("request", kind=SpanKind.CLIENT):
            fetch()
    """
    run(script(tmp_path, program))
    found = {(tape.kind, tape.name, len(tape), tape.closed) for tape in tapes(store)}
    assert found == {
        ("process", "program.py", 2, True),
        ("block", "block", 1, True),
        ("span", "job", 2, True),
    }


def test_a_span_run_replays_by_running_its_script_again(tmp_path):
    program = """
        from opentelemetry.sdk.trace import TracerProvider
        otel_replay.instrument()
        with TracerProvider().get_tracer("app").start_as_current_span("job"):
            print(fetch(), uuid.uuid4(), time.time())
            raise KeyError("wrong records")
    """
    recorded = run(script(tmp_path, program), 1)
    replayed = cli("replay", trace_ids(recorded.stderr)[0], status=1)
    assert replayed.stdout == recorded.stdout
    assert "exactly" in replayed.stderr


def test_a_process_that_calls_no_model_or_tool_leaves_nothing(tmp_path, store):
    run(script(tmp_path, "otel_replay.instrument(); uuid.uuid4(); 1 / 0"), 1)
    assert not store.exists()


def test_an_unsampled_span_that_ends_in_error_is_a_failed_run(tmp_path, receiver, default_store):
    program = """
        from opentelemetry.trace import StatusCode
        otel_replay.instrument()
        _, tracer = user_provider()
        for status in StatusCode.OK, StatusCode.ERROR:
            with tracer.start_as_current_span("job") as span:
                fetch()
                span.set_status(status)
                print(otel_replay.current_trace_id())
    """
    done = run(script(tmp_path, program), OTEL_TRACES_SAMPLER="always_off", **receiver.env)
    fine, failed = done.stdout.split()
    assert receiver.names(fine) == []
    assert load(failed, receiver.folder, tmp_path / "empty").outcome.failed


def test_a_span_that_is_never_detached_still_ends_its_run(tmp_path, store):
    program = """
        from opentelemetry import context, trace
        from opentelemetry.sdk.trace import TracerProvider
        otel_replay.instrument()
        span = TracerProvider().get_tracer("app").start_span("job")
        context.attach(trace.set_span_in_context(span))
        fetch()
        span.end()
    """
    run(script(tmp_path, program))
    assert [(tape.kind, tape.closed) for tape in tapes(store)] == [("span", True)]


@pytest.mark.parametrize("setup", ["", "provider, _ = user_provider()"])
def test_seeding_repeats_no_trace_id_and_exports_draw_nothing(tmp_path, receiver, setup):
    program = f"""
        otel_replay.instrument()
        {setup}
        from otel_replay._deliver import routes
        for _ in range(2):
            random.seed(0)
            with otel_replay.record() as recorded:
                fetch()
            routes.flush()
            print(recorded.trace_id, random.random())
    """
    first, draw, second, again = run(script(tmp_path, program), **receiver.env).stdout.split()
    assert receiver.taped() == {first, second} and first != second
    assert float(draw) == float(again) == random.Random(0).random()


@pytest.mark.parametrize("setup", ["provider = None", "provider, _ = user_provider()"])
def test_uninstrument_ends_the_process_run_and_restores_everything(tmp_path, store, receiver, setup):
    program = f"""
        import atexit, threading
        from opentelemetry import context
        from opentelemetry.exporter.otlp.proto.http import trace_exporter
        from opentelemetry.sdk.trace import Tracer
        from starlette.applications import Starlette
        from otel_replay._exit import hooks
        {setup}
        def state():
            return (
                sys.exit, type(exit).__call__, sys.excepthook, os._exit, signal.getsignal(signal.SIGTERM),
                SystemExit.code, Tracer.start_span, context._RUNTIME_CONTEXT.attach, Starlette.__call__,
                threading.enumerate(), provider and dict(vars(provider._active_span_processor)),
                [vars(module).get("random") for module in exporters],
                hasattr(sys, "monitoring") and list(map(sys.monitoring.get_tool, range(6))),
            )
        exporters = [module for name, module in sys.modules.items() if ".exporter.otlp." in name]
        before = state()
        for _ in range(2):
            otel_replay.instrument()
            fetch()
            otel_replay.uninstrument()
            fetch()
            assert state() == before, (state(), before)
        hooks._finish = lambda _: print("an exit hook ran")
        if not (child := os.fork()):
            fetch()
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert run(script(tmp_path, program), **receiver.env).stdout == ""
    assert [(len(tape), tape.closed) for tape in tapes(store)] == [(1, True)] * 2
    assert len(receiver.taped()) == 2


def test_importing_registers_no_hook(tmp_path):
    program = """
        import atexit
        def register(*args, **kwargs):
            assert not sys._getframe(1).f_globals["__name__"].startswith("otel_replay")
        atexit.register = os.register_at_fork = register
        import otel_replay._api.instrument, otel_replay._deliver.user_provider, otel_replay._cli.replayed
        print(otel_replay._deliver.routes.before_provider_shutdown, otel_replay._exit.hooks._after_fork)
    """
    assert run(script(tmp_path, program)).stdout == "[] []\n"


def test_settings_given_to_instrument_apply_under_the_run_command(tmp_path, store):
    program = """
        otel_replay.instrument(redact=r"case-\\d+")
        otel_replay.tool(lambda: "case-4711")()
        with otel_replay.record():
            fetch()
    """
    cli("run", "--", *script(tmp_path, program))
    [tape] = tapes(store)
    assert (tape.kind, len(tape)) == ("command", 2)
    assert b"REDACTED" in tape.steps[0].parts[0]
