"""What is left of a run after signals, forks, a collector that is down and a disk that is full."""

import json
import os
import signal
import stat
import subprocess
from subprocess import PIPE

import pytest

import otel_replay
from otel_replay._storage.sources import load
from otel_replay._storage.store import RunFile, Store
from otel_replay.errors import TapeEnded
from support.delivery import cli, run, script
from support.servers import collector, free_addresses

ROUTES = pytest.mark.parametrize("setup", ["pass", "user_provider()"], ids=["private", "users"])


@ROUTES
@pytest.mark.parametrize("keep", ["all", "failures"])
def test_a_run_that_sigterm_cuts_short_replays_from_the_store(tmp_path, receiver, default_store, setup, keep):
    program = f"""
        otel_replay.instrument()
        {setup}
        print(fetch(), fetch(), flush=True)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if "KILL" in os.environ:
            os.kill(os.getpid(), signal.SIGTERM)
        fetch()
    """
    recorded = run(
        script(tmp_path, program), -signal.SIGTERM, KILL="1", OTEL_REPLAY_KEEP=keep, **receiver.env
    )
    replayed = cli("replay", "last", status=4, **receiver.env)
    assert replayed.stdout == recorded.stdout and "never closed" in replayed.stderr


def test_sigterm_ends_a_native_call_that_holds_the_gil(tmp_path, receiver, default_store):
    program = """
        otel_replay.instrument()
        fetch()
        print(otel_replay.current_trace_id(), flush=True)
        sum(range(10**18))
    """
    with subprocess.Popen(script(tmp_path, program), env=os.environ | receiver.env, stdout=PIPE) as process:
        try:
            trace = process.stdout.readline().decode().strip()
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
    assert len(load(trace)) == 1


@ROUTES
def test_a_finished_run_stays_in_the_store_until_it_has_left(tmp_path, receiver, default_store, setup):
    program = f"""
        from otel_replay._deliver.worker import ExportWorker
        ExportWorker.linger = 3600
        {setup}
        with otel_replay.record() as recorded:
            fetch()
        print(recorded.trace_id, flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    tape = load(run(script(tmp_path, program), -signal.SIGTERM, **receiver.env).stdout.strip())
    assert (len(tape), tape.closed, receiver.spans) == (1, True, [])


@ROUTES
def test_a_step_reaches_the_collector_while_its_run_goes_on(tmp_path, receiver, default_store, setup):
    program = f"""
        {setup}
        with otel_replay.record():
            fetch()
            while not os.listdir({str(receiver.folder)!r}):
                time.sleep(0.01)
    """
    run(script(tmp_path, program), OTEL_BSP_SCHEDULE_DELAY="3600000", **receiver.env)
    assert len(receiver.taped()) == 1 and not list(default_store.entries())


@pytest.mark.parametrize("order", ["handle(); start()", "start(); handle()"])
@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_the_programs_own_sigterm_handler_runs(tmp_path, receiver, default_store, order, leave):
    program = f"""
        start = otel_replay.instrument
        handle = lambda: signal.signal(signal.SIGTERM, lambda *_: {leave}(7))
        {order}
        fetch()
        print(otel_replay.current_trace_id(), flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    trace = run(script(tmp_path, program), 7, **receiver.env).stdout.strip()
    assert load(trace, receiver.folder, tmp_path / "empty").outcome.failed


def test_a_killed_run_replays_to_where_it_stops_and_says_so(tmp_path):
    program = """
        otel_replay.instrument()
        print(fetch(), fetch(), flush=True)
        if "KILL" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
        fetch()
    """
    recorded = run(script(tmp_path, program), -signal.SIGKILL, KILL="1")
    replayed = cli("replay", "last", status=4)
    assert replayed.stdout == recorded.stdout
    assert "never closed" in replayed.stderr


@otel_replay.tool(name="fetch")
def fetch(size=8):
    raise AssertionError("a replay ran the tool")


def test_killing_the_program_at_100_random_points_never_spoils_the_store(tmp_path, store):
    program = """
        otel_replay.instrument()
        fetch()
        chance = random.Random(1)
        for number in range(100):
            log = os.open(f"{sys.argv[1]}/{number}.log", os.O_WRONLY | os.O_CREAT)
            started, start = os.pipe()
            if not (child := os.fork()):
                os.write(log, f"{otel_replay.current_trace_id()}\\n".encode())
                for step in range(10**6):
                    os.write(log, fetch(100_000 if step % 7 == 6 else 20)[:16].encode() + b"\\n")
                    if step == 0:
                        os.write(start, b".")
            os.read(started, 1)
            time.sleep(chance.random() / 50)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    """
    run([*script(tmp_path, program), str(tmp_path)])
    assert len(json.loads(cli("list", "--json", "--limit", 200).stdout)) == 101
    try:
        for number in range(100):
            trace, *finished = (tmp_path / f"{number}.log").read_text().split()
            replayed = []
            with pytest.raises(TapeEnded), otel_replay.replay(trace):
                for step in range(10**6):
                    replayed.append(fetch(100_000 if step % 7 == 6 else 20)[:16])
            # The last step may have been stored just before the program could tell of it.
            assert finished in (replayed, replayed[:-1])
    finally:
        otel_replay.uninstrument()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("users", [False, True], ids=["private", "users"])
def test_with_the_collector_down_no_failed_run_is_lost(tmp_path, default_store, protocol, users):
    program = f"""
        if {users}:
            user_provider()
        for number in range(40):
            try:
                with otel_replay.record() as recorded:
                    print(recorded.trace_id)
                    fetch(100_000)
                    assert number % 2
            except AssertionError:
                pass
    """
    down = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{free_addresses(1)[0]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5",
    }
    traces = run(script(tmp_path, program), **down).stdout.split()
    assert [load(trace).outcome.failed for trace in traces[::2]] == [True] * 20
    if not users:  # our own exporter tells what it loses
        assert [load(trace).outcome.failed for trace in traces[1::2]] == [False] * 20


def test_a_collector_that_hangs_holds_up_neither_the_program_nor_its_exit(tmp_path, default_store):
    program = """
        import threading
        from opentelemetry.sdk.trace.export import SpanExporter
        from otel_replay._deliver import worker

        class Hanging(SpanExporter):
            def export(self, spans):
                threading.Event().wait()

        worker.MOST_WAITING = 3_000_000
        user_provider(Hanging(), shutdown_on_exit=False)
        with otel_replay.record() as recorded:
            for _ in range(60):
                fetch(100_000)
        print(recorded.trace_id)
    """
    done = run(script(tmp_path, program))
    assert len(load(done.stdout.strip())) == 60
    assert done.stderr.count("could not be exported") == 1


@ROUTES
def test_forked_workers_record_their_own_runs(tmp_path, receiver, default_store, setup):
    program = f"""
        import multiprocessing
        otel_replay.instrument()
        {setup}

        def work(status):
            fetch()
            print(otel_replay.current_trace_id(), flush=True)
            sys.exit(status)

        with otel_replay.record() as recorded:
            fetch()
            for status in 0, 1:
                worker = multiprocessing.get_context("fork").Process(target=work, args=[status])
                worker.start()
                worker.join()
            fetch()
        print(recorded.trace_id)
    """
    traces = run(script(tmp_path, program), **receiver.env).stdout.split()
    tapes = [load(trace, receiver.folder, tmp_path / "empty") for trace in traces]
    assert [(len(tape), tape.outcome.failed) for tape in tapes] == [(1, False), (1, True), (2, False)]
    assert len(receiver.spans) == 7


@pytest.mark.parametrize(
    "trouble",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))",
        "otel_replay.instrument(store=__file__ + '/below a file')",
    ],
    ids=["full", "unwritable"],
)
def test_a_disk_that_takes_no_more_costs_one_warning(tmp_path, store, trouble):
    program = f"""
        {trouble}
        for _ in range(3):
            with otel_replay.record():
                for _ in range(30):
                    fetch(1000)
        print("done")
    """
    done = run(script(tmp_path, program), PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == "done\n"
    assert done.stderr.startswith("Could not write to the store") and done.stderr.count("\n") == 1
    assert all(0 < len(load(entry.path)) < 30 for entry in Store(store).entries())


def test_the_store_gives_up_old_successful_runs_before_any_failed_one(tmp_path, store):
    program = """
        for number in range(60):
            try:
                with otel_replay.record() as recorded:
                    print(recorded.trace_id)
                    fetch(20_000)
                    assert number >= 5
            except AssertionError:
                pass
    """
    traces = run(script(tmp_path, program), OTEL_REPLAY_STORE_SIZE="500KB").stdout.split()
    left = [entry.trace_id for entry in Store(store).entries()][::-1]
    assert len(left) > 8 and left == traces[:5] + traces[5 - len(left) :]
    assert sum(path.stat().st_size for path in store.iterdir()) <= 500_000


def test_the_store_is_private_and_prunes_only_its_own_files(store):
    for start in 1, 2:
        file = RunFile(Store(store), start, "a" * 32, "b" * 16)
        file.append(b"{}\n")
    (store / "notes.jsonl").write_text("mine")
    Store(store).prune(0)
    assert sorted(os.listdir(store)) == [os.path.basename(file.path), "notes.jsonl"]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (store, file.path)] == [0o700, 0o600]


@pytest.mark.parametrize("keep", ["all", "failures"])
def test_a_process_long_run_stays_bounded_in_memory(tmp_path, receiver, default_store, keep):
    program = """
        import tracemalloc
        from otel_replay._deliver import routes
        otel_replay.instrument()
        fetch()
        tracemalloc.start()
        for _ in range(2):
            for _ in range(300):
                fetch(20_000), uuid.uuid4()
            routes.flush()
            print(tracemalloc.get_traced_memory()[0])
    """
    early, late = map(
        int, run(script(tmp_path, program), OTEL_REPLAY_KEEP=keep, **receiver.env).stdout.split()
    )
    assert late - early < 1_000_000  # of 12 MB more that were recorded


@pytest.mark.full
def test_a_worker_forked_after_an_export_over_grpc_loses_nothing(tmp_path, default_store):
    program = """
        from otel_replay._deliver import routes
        for parent in True, False:
            with otel_replay.record() as recorded:
                fetch()
            print(recorded.trace_id, flush=True)
            routes.flush()
            if parent and (child := os.fork()):
                sys.exit(os.waitpid(child, 0)[1])
    """
    with collector(tmp_path) as otel:
        traces = run(script(tmp_path, program), **otel.exporter_env("grpc")).stdout.split()
    assert [len(load(trace, otel.file, tmp_path / "empty")) for trace in traces] == [1, 1]
