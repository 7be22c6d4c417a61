"""A fault anywhere in exporting, storing or ending the process changes nothing for the program."""

import pytest

from support.delivery import Receiver, run, script
from support.injection import assert_unchanged

PROGRAM = """
import contextlib
from support.injection import check
from otel_replay._deliver import delivery, worker

worker.PATIENCE = 0.1
worker.ExportWorker.flush.__defaults__ = False, 0.1
effects = []

@otel_replay.tool
def charge(amount):
    effects.append(amount)
    return amount * 2

@contextlib.contextmanager
def whole():
    "Setting up and tearing down are not on the recording path."
    trace = sys.gettrace()
    sys.settrace(None)
    yield
    sys.settrace(trace)

def scenario():
    effects.clear()
    try:
        return work(), effects
    finally:
        with whole():
            delivery.shut_down()

def runs():
    seen = []
    for outcome in "ok", "kept", "failed":
        try:
            with otel_replay.record() as recorded:
                seen.append(charge(1))
                if outcome == "kept":
                    recorded.keep()
                seen.append(charge(2))
                assert outcome != "failed", outcome
        except AssertionError as error:
            seen.append(str(error))
    return seen
"""
CHECK = """
ours = "_deliver", "_exit", "_storage", "_runs.process_run"
check(scenario, only=tuple(f"otel_replay.{name}" for name in ours))
"""
USER_PROVIDER = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

def work():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    with whole():
        otel_replay.instrument(tracer_provider=provider)
    seen = [charge(3), runs()]
    provider.get_tracer("app").start_span("own").end()
    provider.force_flush()
    seen.append([span.name for span in exporter.get_finished_spans()].count("own"))
    provider.shutdown()
    return seen, exporter._stopped
"""
EXIT = """
from otel_replay._boundary import Patcher
from otel_replay._runs import process_run

os._exit = lambda status: effects.append(status)
sys.excepthook = lambda kind, error, trace: effects.append(kind)

def work():
    with whole():
        process_run.install(patch := Patcher("the process"))
    charge(1)
    for leave in sys.exit, type(exit)("exit", ""):
        try:
            leave(3)
        except SystemExit as error:
            effects.append(error.code)
    sys.excepthook(KeyError, KeyError(), None)
    os._exit(4)
    with whole():
        patch.undo()
"""


@pytest.fixture
def inject(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.delenv("OTEL_REPLAY_STORE")

    def injecting(work, **env):
        env |= {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
        env["PYTHONPATH"] = f"{pytestconfig.rootpath}:{pytestconfig.rootpath / 'tests'}"
        return " ".join(assert_unchanged(run(script(tmp_path, PROGRAM + work + CHECK), **env))["broken"])

    return injecting


def test_in_the_store(inject):
    assert "RunFile.append" in inject("work = runs")


@pytest.mark.parametrize("keep", ["all", "failures"])
def test_through_the_users_provider(inject, keep):
    assert "UserProviderRoute._give_all" in inject(USER_PROVIDER, OTEL_REPLAY_KEEP=keep)


def test_through_our_own_exporter(inject, tmp_path):
    with Receiver(tmp_path / "received") as receiver:
        assert "OwnExporterRoute.export" in inject("work = runs", **receiver.env)


def test_as_the_process_ends(inject):
    assert "_save_open_runs" in inject(EXIT)
