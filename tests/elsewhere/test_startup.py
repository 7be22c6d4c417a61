"""What a process did before its first run is replayed before each of its runs, with no service running."""

import json
import os
import sys
import threading
from types import SimpleNamespace

import httpx
import pytest

import otel_replay
from support.programs import Project
from support.provider import Provider, Reply, unique
from support.servers import free_addresses, running

SERVICE = """
import asyncio, contextlib, hashlib, os, subprocess, threading, time, uuid
import httpx, otel_replay
from fastapi import Depends, FastAPI
from opentelemetry.sdk.trace import TracerProvider

def draw():
    return uuid.uuid4().hex

UNRECORDED = draw()
otel_replay.instrument()
tracer = TracerProvider().get_tracer("service")
URL = os.environ["SERVICES"]
BOOT, STARTED = draw(), time.time()
VERSION = subprocess.check_output(["sh", "-c", "echo $$; echo ran >> commands"], text=True)
state = {"region": httpx.get(f"{URL}/region").text, "flags": None, "prices": None}
stop = threading.Event()

def watch_flags():
    while not stop.wait(0.05):
        response = httpx.get(f"{URL}/flags")
        if response.status_code == 200:
            state["flags"] = response.text

threading.Thread(target=watch_flags, daemon=True).start()

async def watch_prices(client, loaded):
    while True:
        await asyncio.sleep(0.05)
        state["prices"] = (await client.get(f"{URL}/prices")).text, time.time()
        loaded.set()

@contextlib.asynccontextmanager
async def lifespan(app):
    async with httpx.AsyncClient() as client:
        with tracer.start_as_current_span("migrate"):
            await client.post(f"{URL}/migrate")
        config, key = await asyncio.gather(client.get(f"{URL}/config"), client.get(f"{URL}/key"))
        state["config"], app.key, app.client = config.text, key.json()["api_key"], client
        loaded = asyncio.Event()
        watcher = asyncio.create_task(watch_prices(client, loaded))
        await loaded.wait()
        yield
        watcher.cancel()
        stop.set()
        await client.post(f"{URL}/deregister")

api = FastAPI(lifespan=lifespan)

@api.get("/ask")
async def ask(question: str):
    before = dict(state)
    messages = [{"role": "user", "content": question}]
    answer = await api.client.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": messages})
    await api.client.post(f"{URL}/audit", content=f"by {api.key if question == 'sign' else 'us'}")
    return [BOOT, STARTED, VERSION, before, answer.json()["id"], state]

def log_in():
    time.sleep(0.15)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(os.getenv("REPLAY_WORK", "1")))  # later rounds must wait

@api.get("/behind", dependencies=[Depends(log_in)])
async def behind():
    return await ask(f"slowly {state['prices'][0]}")

@api.get("/lazy")
async def lazy():
    if "tenants" not in state:
        state["tenants"] = (await api.client.get(f"{URL}/tenants")).text
    return await ask("lazy")
"""


class Services:
    """What the service reads its settings from. Each answer stays the same until `change`."""

    def __init__(self):
        self.answers = {path: unique() for path in ("/region", "/config", "/flags", "/prices", "/tenants")}
        self.key = f"k{unique()}{unique()}"
        self.down = set()
        self.counts = {"/flags": 0, "/prices": 0}
        self.asked = threading.Condition()

    def __call__(self, request):
        if request.path == "/key":
            return {"api_key": self.key}
        if b"slowly" in request.body:
            self.change()
        if request.path.endswith("completions"):
            return None
        with self.asked:
            self.counts[request.path] = self.counts.get(request.path, 0) + 1
            self.asked.notify_all()
            if request.path in self.down:
                return Reply(unique().encode(), 503)
            return Reply(self.answers.get(request.path, "").encode())

    def change(self, paths=("/flags", "/prices")):
        with self.asked:
            self.answers |= {path: unique() for path in paths}
        self.refreshed(paths=paths)

    def refreshed(self, times=2, paths=("/flags", "/prices")):
        with self.asked:
            goals = {path: self.counts[path] + times for path in paths}
            assert self.asked.wait_for(lambda: all(self.counts[path] >= goals[path] for path in goals), 60)


def get(address, path):
    """The trace id of a request, and its answer."""
    trace = os.urandom(16).hex()
    headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    response = httpx.get(f"http://{address}{path}", headers=headers, timeout=60)
    return SimpleNamespace(trace=trace, answer=response.raise_for_status().json())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Requests to one process of the service, each after something has happened to its settings."""
    folder, services = tmp_path_factory.mktemp("service"), Services()
    [address] = free_addresses(1)
    with Provider(services) as provider:
        project = Project(folder, SERVICES=provider.url, OTEL_REPLAY_STORE=folder / "store")
        project.write("service.py", SERVICE)
        command = [sys.executable, "-m", "uvicorn", "service:api", "--port", address.partition(":")[2]]
        with running(command, folder, [address], project.environ()):
            runs = {"first": get(address, "/ask?question=sign")}
            services.change()
            runs["changed"] = get(address, "/ask?question=why")
            runs["during"] = get(address, "/ask?question=slowly")
            runs["behind"] = get(address, "/behind")
            services.down.add("/flags")
            services.refreshed(12)
            runs["down"] = get(address, "/ask?question=why")
            get(address, "/lazy")
            runs["lazy"] = get(address, "/lazy")
        provider.requests.clear()
        yield SimpleNamespace(project=project, provider=provider, services=services, **runs)
        assert not provider.requests and (folder / "commands").read_text() == "ran\n"


def replay(served, run, *options, status=0):
    return served.project.cli("replay", run.trace, "--entry", "service:api", *options, status=status).stderr


def tape_of(served, run):
    return otel_replay.load(run.trace, source=served.project.folder / "store")


@pytest.mark.parametrize("when", ["during", "down"])
def test_a_request_replays_with_what_imports_lifespan_and_refreshers_had_loaded(served, when):
    said = replay(served, getattr(served, when))
    assert "exactly: 2 of 2 steps" in said and "Traceback" not in said, said


def test_the_rounds_during_a_sync_dependency_and_those_after_it_each_keep_their_place(served):
    done = served.project.cli("replay", served.behind.trace, "--entry", "service:api", REPLAY_WORK=2**21)
    assert "exactly: 2 of 2 steps" in done.stderr


def test_a_run_carries_a_few_rounds_however_many_there_were_and_its_steps_keep_their_numbers(served):
    tape = tape_of(served, served.down)
    assert [step.number for step in tape] == [1, 2]
    assert 2 <= sum(not part.job for part in tape.startup.parts[1:]) <= 5
    assert str(tape.startup).startswith("5 steps (")


def test_a_secret_that_the_start_up_fetched_is_nowhere_on_the_tape(served):
    tape = tape_of(served, served.first)
    steps = [*tape, *(step for part in tape.startup.parts for step in part.tape)]
    assert served.services.key.encode() not in b"".join(step.body + b"".join(step.parts) for step in steps)


def test_a_call_that_the_start_up_lacks_diverges_and_says_that_it_is_in_the_start_up(served):
    served.project.write("edited.py", SERVICE.replace("/migrate", "/drop"))
    said = served.project.cli("replay", served.first.trace, "--entry", "edited:api", status=3).stderr
    assert "Replay diverged in the start-up: POST" in said and "/drop" in said, said


def test_a_lazy_singleton_of_an_earlier_request_is_named_as_the_likely_cause(served):
    said = replay(served, served.lazy, status=3)
    assert "An earlier run of the process may have made this call" in said and "functools.cache" in said


@pytest.mark.full
def test_a_fork_repeats_nothing_of_the_start_up_and_its_own_tape_replays(served):
    options = ("--entry", "service:api", "--fork-at", "1", "--live", "*")
    fork = served.project.cli("replay", served.changed.trace, *options)
    assert [request.path for request in served.provider.requests] == ["/v1/chat/completions", "/audit"]
    served.provider.requests.clear()
    assert "exactly" in replay(served, fork)


@pytest.mark.full
def test_a_test_sends_two_requests_to_an_application_that_it_imports_once(served):
    test = """if 1:
        import sys, time, otel_replay
        from otel_replay import web

        for _ in range(2):
            player = otel_replay.replay(sys.argv[1])
            with player.background():
                import service
            web.resend(player, service.api)
            print(player.report.exact)
        time.sleep(0.2)  # in which a refresher that had outlived the replay would call for real
    """
    done = served.project.python("-c", test, served.changed.trace)
    assert done.stdout.split() == ["True", "True"] and not done.stderr


WORKER = """
import asyncio, os, random, sys, threading, time, uuid
import httpx, otel_replay

otel_replay.instrument()
URL = os.environ["SERVICES"]
BOOT, settings, stop = uuid.uuid4().hex, {"region": httpx.get(f"{URL}/region").text}, threading.Event()

def refresh():
    settings["flags"] = httpx.get(f"{URL}/flags").text
    timer = threading.Timer(0.02, refresh)
    timer.daemon = True
    timer.start()

refresh()

@otel_replay.record
def handle(job):
    request = {"model": "m", "messages": [{"role": "user", "content": f"{job} {BOOT} {settings}"}]}
    print(otel_replay.current_trace_id(), file=sys.stderr)
    return httpx.post(f"{URL}/v1/chat/completions", json=request).json()["id"]

async def watch_prices(client, prices):
    while True:
        await asyncio.sleep(0.02)
        prices[:] = [(await client.get(f"{URL}/prices")).text]

async def main():
    async with httpx.AsyncClient() as client:
        prices, luck = [], random.random()
        watcher = asyncio.create_task(watch_prices(client, prices))
        job = (await client.get(f"{URL}/job")).text
        async with otel_replay.record("job"):
            print(handle(f"{job} {luck} {prices}"))
        watcher.cancel()

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.fixture
def worker(tmp_path):
    """A worker whose settings change while it waits for its job."""
    services = Services()

    def handler(request):
        if request.path == "/job":
            services.change()
        if request.path == "/wait":
            services.change(["/flags"])
        return services(request)

    with Provider(handler) as provider:
        project = Project(tmp_path, SERVICES=provider.url)
        project.write("worker.py", WORKER)
        project.provider = provider
        yield project


@pytest.mark.full
def test_a_workers_main_replays_under_its_own_command_and_under_another(worker):
    recorded = worker.python("worker.py")
    worker.provider.requests.clear()
    for arguments in ([], ["--verbose"]):
        done = worker.cli("replay", recorded.trace, "--", sys.executable, "worker.py", *arguments)
        assert done.stdout == recorded.stdout and "exactly" in done.stderr, done.stderr
    assert not worker.provider.requests


def test_a_function_replays_by_its_entry_and_in_a_test_that_imports_it_within_the_replay(worker):
    run = "import httpx, worker; httpx.get(worker.URL + '/wait'); print(worker.handle('a'))"
    recorded = worker.python("-c", run)
    worker.provider.requests.clear()
    assert "exactly" in worker.cli("replay", recorded.trace, "--entry", "worker:handle").stderr
    test = """if 1:
        import sys, otel_replay
        for _ in range(2):
            with otel_replay.replay(sys.argv[1]) as player:
                import worker
                print(worker.handle("a"))
            assert player.report.exact
    """
    assert worker.python("-c", test, recorded.trace).stdout == recorded.stdout * 2
    assert not worker.provider.requests


@pytest.mark.full
def test_a_start_up_past_the_limit_is_warned_of_and_its_replay_says_why_it_stops(tmp_path):
    source = """
        import os, sys, httpx, otel_replay
        otel_replay.instrument()
        INDEX = httpx.get(os.environ["SERVICES"]).content

        @otel_replay.record
        def main():
            print(otel_replay.current_trace_id(), file=sys.stderr)
    """
    with Provider(lambda _: Reply(os.urandom(300_000))) as provider:
        project = Project(tmp_path, SERVICES=provider.url)
        project.write("agent.py", source)
        recorded = project.python("-c", "import agent; agent.main()")
    assert "the start-up is over 256 KiB" in recorded.stderr
    said = project.cli("replay", recorded.trace, "--entry", "agent:main", status=3).stderr
    assert "in the start-up" in said and "the start-up is over 256 KiB" in said


def test_a_lifespan_replays_inside_a_tests_replay_and_may_call_instrument_itself(tmp_path):
    source = """
        import asyncio, contextlib, os, sys, uuid
        import httpx, otel_replay

        def draw():
            return uuid.uuid4().hex

        async def load(name):
            async with httpx.AsyncClient() as client:
                return (await client.get(f"{os.environ['SERVICES']}/{name}")).text, draw()

        @contextlib.asynccontextmanager
        async def lifespan():
            draw()
            otel_replay.instrument()
            yield draw(), await asyncio.gather(load("a"), load("b"))

        async def main():
            async with lifespan() as state, otel_replay.record() as run:
                print(state, await load("a"))
                print(run.trace_id, file=sys.stderr)

        with otel_replay.replay(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
            asyncio.run(main())
    """
    with Provider(lambda _: Reply(unique().encode())) as provider:
        project = Project(tmp_path, SERVICES=provider.url)
        project.write("agent.py", source)
        recorded = project.python("agent.py")
    replayed = project.python("agent.py", recorded.trace)
    assert replayed.stdout == recorded.stdout and "not exact" not in replayed.stderr


def test_a_failed_run_carries_the_start_up_where_only_failures_are_kept(tmp_path):
    source = """
        import os, httpx, otel_replay
        otel_replay.instrument(keep="failures")
        LIMIT = httpx.get(os.environ["SERVICES"] + "/limit").json()["limit"]

        @otel_replay.tool
        def look_up(order):
            return order

        @otel_replay.record
        def refund(order):
            if look_up(order) > LIMIT:
                raise ValueError(f"over {LIMIT}")

        if __name__ == "__main__":
            refund(1), refund(2), refund(9)
    """
    project = Project(tmp_path)
    project.write("shop.py", source)
    with Provider(lambda _: {"limit": 5}) as provider:
        failed = project.python("shop.py", status=1, SERVICES=provider.url)
        said = project.cli("replay", failed.trace, "--entry", "shop:refund", status=None).stderr
        assert "exactly" in said and "over 5" in said and len(provider.requests) == 1, said
    assert len(json.loads(project.cli("list", "--json").stdout)) == 1
