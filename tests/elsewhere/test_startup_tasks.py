"""The ways in which a start-up's background tasks wait, and the limits of what a tape holds of them."""

import threading

import pytest

import otel_replay
from otel_replay import _wire as wire
from otel_replay import errors
from otel_replay._data.spans import Span
from otel_replay._wire import decoding
from otel_replay.tape import Input, Outcome, Tape
from support.programs import Project
from support.provider import Provider, Reply, unique

WORKER = """
import asyncio, itertools, os, sys
import httpx, otel_replay

otel_replay.instrument()
URL, state, rounds = os.environ["SERVICES"], dict.fromkeys(["timer", "tenth", "poll", "job"]), {}

def get(path):
    return httpx.get(URL + path).text

async def main():
    loop, client, order, jobs = asyncio.get_running_loop(), httpx.AsyncClient(), [], set()
    stop = asyncio.Event()

    def keep(name, value):
        state[name], rounds[name] = value, rounds.get(name, 0) + 1

    async def load(path):
        order.append((await client.get(URL + path)).text)

    async def job():
        keep("job", (await client.get(f"{URL}/job")).text)

    def tick():
        if not stop.is_set():
            keep("timer", get("/timer"))
            jobs.add(asyncio.create_task(job()))
            loop.call_later(0.05, tick)

    async def every_tenth():
        for count in itertools.count():
            await asyncio.sleep(0.002)
            if count % 10 == 9 and not stop.is_set():
                keep("tenth", (await client.get(f"{URL}/tenth")).text)

    async def long_poll():
        for index in itertools.count():
            keep("poll", (await client.get(f"{URL}/poll?index={index}")).text)
            if stop.is_set():
                await asyncio.Event().wait()

    await asyncio.gather(load("/second"), load("/first"))
    tasks = [asyncio.create_task(each()) for each in (every_tenth, long_poll)]
    loop.call_later(0.05, tick)
    if not os.environ.get("REPLAYING"):
        await asyncio.to_thread(otel_replay.record(lambda: None))
        while min(rounds.get(name, 0) for name in state) < 12:
            await asyncio.sleep(0.02)
        stop.set()
        await asyncio.sleep(0.5)
    async with otel_replay.record() as run:
        print(order, state)
        print(run.trace_id, file=sys.stderr)
    await client.aclose()

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.mark.full
def test_timers_counters_and_long_polls_replay_with_what_they_had_last_loaded(tmp_path, store):
    first = threading.Event()

    def answer(request):
        if request.path == "/second":
            first.wait(60)
        if request.path != "/first":
            threading.Event().wait(0.02)
        first.set()
        return Reply(unique().encode())

    with Provider(answer) as provider:
        project = Project(tmp_path, SERVICES=provider.url)
        project.write("worker.py", WORKER)
        recorded = project.python("worker.py")
        provider.requests.clear()
        replayed = project.cli("replay", recorded.trace, REPLAYING=1)
        assert replayed.stdout == recorded.stdout and not provider.requests
        assert "exactly" in replayed.stderr and "Traceback" not in replayed.stderr
    assert len(otel_replay.load(recorded.trace).startup.parts) < 16


def nested(**fields):
    return wire.nest([wire.Writer(Tape("", ""), bytes).pack(wire.Event(**fields))])


def load(*parts):
    """The tape of a run that carries those parts."""
    header = Tape("1" * 32, "2" * 16)
    event = wire.Event(startup=[("", part) for part in parts], outcome=Outcome())
    span = Span(header.trace_id, header.run_id, None, "run", 0, 0)
    return decoding.decode(header.trace_id, header.run_id, [(wire.Writer(header, bytes).pack(event), span)])


def test_the_parts_of_a_start_up_count_together_against_the_loaders_limits(monkeypatch):
    monkeypatch.setattr(decoding, "MOST_TAPE_BYTES", 3 << 20)
    part = nested(inputs=[Input("file", "zeros", bytes(1 << 20))])
    assert len(load(part, part).startup.parts) == 2
    with pytest.raises(errors.LimitExceeded):
        load(part, part, part, part)
    with pytest.raises(errors.LimitExceeded):
        load(*[nested()] * (decoding.MOST_STARTUP_PARTS + 1))


@pytest.mark.parametrize("part", [b"", b"\0\0\0\5hello", nested()[:-3], nested(startup=[("", nested())])])
def test_a_part_that_is_cut_or_holds_a_further_start_up_is_refused(part):
    with pytest.raises(errors.DamagedTape):
        load(part)
