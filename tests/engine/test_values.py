import textwrap

from support.programs import Program


def test_names_bound_before_instrument_replay(tmp_path):
    agent = Program(
        tmp_path,
        """
        import copy, dataclasses, pickle, random as module, time as clock, uuid
        from datetime import UTC, date, datetime
        from random import Random, choice, gauss, getrandbits, randint, random, sample, shuffle
        from time import monotonic, perf_counter, perf_counter_ns, time, time_ns
        from uuid import UUID, uuid1, uuid4
        from pydantic import BaseModel, Field

        now, shared = datetime.now, Random()

        class Event(BaseModel):
            at: datetime = Field(default_factory=datetime.now)
            id: UUID = Field(default_factory=uuid4)
            seconds: float = Field(default_factory=time)

        @dataclasses.dataclass
        class Span:
            start: float = dataclasses.field(default_factory=perf_counter)

        def elapsed(since=monotonic):
            return since()

        class Budget:
            read = clock.monotonic

        def main():
            cards = list(range(20))
            shuffle(cards)
            event = Event()
            assert type(now()) is datetime and isinstance(event.at, date)
            assert copy.deepcopy(event) == pickle.loads(pickle.dumps(event)) == event
            for function in (uuid.uuid4, clock.time, clock.monotonic, Random.random, module.choice.__func__):
                assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
            return (
                now(), datetime.now(UTC), date.today(), time(), time_ns(), clock.gmtime(), monotonic(),
                perf_counter_ns(), elapsed(), Budget().read(), Span(), event, uuid4(), uuid1(), random(),
                getrandbits(200), choice(cards), randint(0, 10**6), sample(cards, 3), gauss(5, 2), cards,
                module.randbytes(9), shared.random(), Random().uniform(0, 1), Random().choices(cards, k=4),
            )
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded != agent.record()


def test_a_replay_is_in_the_recorded_time_zone(tmp_path):
    agent = Program(
        tmp_path,
        """
        import time
        from datetime import date, datetime

        def main():
            local = datetime.now().astimezone()
            return datetime.now(), date.today(), time.localtime(), local, time.strftime("%c %Z")
        """,
    )
    for zone in ("Pacific/Kiritimati", "XST-5:45"):
        recorded = agent.record(TZ=zone)
        assert agent.replay(TZ="America/Los_Angeles") == recorded


def test_a_time_budget_that_the_agent_measures_replays(tmp_path):
    agent = Program(
        tmp_path,
        """
        import asyncio, time
        import otel_replay

        @otel_replay.tool
        async def think():
            await asyncio.sleep(0.003)

        async def main():
            loop, deadline, rounds = asyncio.get_running_loop(), time.monotonic() + 0.05, 0
            start = loop.time()
            while time.monotonic() < deadline:
                await asyncio.wait_for(think(), 30)
                await asyncio.sleep(0.001)
                rounds += 1
            return rounds, loop.time() - start
        """,
    )
    recorded = agent.record()
    assert agent.replay() == recorded


def test_a_seeded_sequence_is_that_of_an_unpatched_run_and_trace_ids_still_differ(tmp_path):
    agent = Program(
        tmp_path,
        """
        import random
        import otel_replay

        @otel_replay.tool
        def roll():
            return random.randint(1, 6)

        def main():
            random.seed(0)
            return [(random.random(), roll(), random.gauss(1, 3), random.getrandbits(90)) for _ in range(5)]
        """,
    )
    unpatched = agent.python("-c", "import agent; print(agent.main())").stdout.strip()
    assert agent.record() == unpatched
    first = agent.trace_id
    assert agent.replay() == agent.record() == unpatched
    assert agent.trace_id != first


AGENT = """
import logging, time, uuid
from datetime import datetime
from opentelemetry.sdk.trace import TracerProvider
import otel_replay

tracer = TracerProvider().get_tracer("agent")

@otel_replay.tool
def save(key):
    return key

def stamp():
    return datetime.now(), uuid.uuid4()

def label():
    return f"{time.time()}"

def main():
    results = []
    for _ in range(3):
        pass
        results.append(save((stamp(), label())))
    return results
"""


def test_logging_and_spans_added_at_replay_change_nothing(tmp_path):
    agent = Program(tmp_path, AGENT)
    recorded = agent.record()
    agent.write(AGENT.replace("pass", "logging.warning('turn'); tracer.start_span('turn').end()"))
    assert agent.replay() == recorded


def test_a_read_added_in_another_function_shifts_nothing_and_is_not_exact(tmp_path):
    agent = Program(tmp_path, AGENT)
    recorded = agent.record()
    helper = "def helper():\n    print(time.time(), uuid.uuid4(), file=__import__('sys').stderr)\n"
    agent.write(AGENT.replace("pass", "helper()") + helper)
    assert agent.replay(exact=False) == recorded
    first = agent.stderr
    assert "agent:helper had no recorded value" in first
    agent.replay(exact=False)
    assert agent.stderr == first  # stand-ins repeat


def test_renamed_functions_get_their_values_even_beside_a_new_reader(tmp_path):
    agent = Program(tmp_path, AGENT)
    recorded = agent.record()
    changed = AGENT.replace("stamp", "mark").replace("label", "title").replace("pass", "helper()")
    agent.write(changed + "def helper():\n    time.time()\n")
    assert agent.replay(exact=False) == recorded
    assert "agent:mark was given the values of agent:stamp" in agent.stderr


def test_unused_values_are_reported(tmp_path):
    agent = Program(tmp_path, AGENT.replace("pass", "time.monotonic()"))
    recorded = agent.record()
    agent.write(AGENT)
    assert agent.replay(exact=False) == recorded
    assert "3 reads" in agent.stderr and "went unused" in agent.stderr


def test_keys_stay_off_the_tape(tmp_path):
    agent = Program(
        tmp_path,
        """
        import os, random, secrets

        def main():
            return secrets.token_hex(), secrets.randbelow(10**20), random.SystemRandom().random()
        """,
    )
    assert agent.record() != agent.replay()


def test_recording_works_beside_time_machine_and_freezegun(tmp_path):
    agent = Program(
        tmp_path,
        """
        import datetime, time
        import freezegun

        def main():
            assert "pytest" not in __import__("sys").modules
            import time_machine
            assert not time_machine.escape_hatch.is_travelling()
            with time_machine.travel(datetime.datetime(2001, 2, 3, 12), tick=True):
                time.time()
                travelled = datetime.datetime.now()
                assert time_machine.escape_hatch.is_travelling()
            with freezegun.freeze_time("2004-05-06"):
                frozen = datetime.datetime.now().isoformat(), time.time(), time.monotonic()
            return travelled, frozen, datetime.datetime.now()
        """,
    )
    recorded = agent.record()
    assert "2001, 2, 3" in recorded and "2004-05-06" in recorded
    assert agent.replay() == recorded


def test_uninstrument_restores_everything(tmp_path):
    source = """
        import asyncio, concurrent.futures.thread, queue, random, sys, threading, time, uuid, httpx
        from time import sleep
        import otel_replay

        def state():
            modules = [asyncio.base_events, concurrent.futures._base, concurrent.futures.thread, queue]
            modules += [random, threading, time, uuid, httpx, asyncio.tasks, sys.modules[__name__]]
            found = {}
            for module in modules:
                for name, value in list(vars(module).items()):
                    if callable(value):
                        found[module.__name__, name] = id(value), id(getattr(value, "__code__", None))
                    if isinstance(value, type):
                        found |= {(value, k): id(item) for k, item in vars(value).items() if callable(item)}
            return found

        before = state()
        for _ in range(2):
            otel_replay.instrument()
            assert state() != before and otel_replay.current_trace_id()
            otel_replay.uninstrument()
            assert state() == before, state().items() - before.items()
            assert otel_replay.current_trace_id() is None
        """
    done = Program(tmp_path, textwrap.dedent(source)).python("agent.py")
    assert done.returncode == 0, done.stderr
