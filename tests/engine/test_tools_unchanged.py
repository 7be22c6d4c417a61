"""A function under `@tool` or `@record`, or in `wrap`, behaves for the program as it does bare."""

import asyncio
import dataclasses
import functools
import io
import logging
import re
import traceback

import pytest

import otel_replay
from support.programs import Program


@pytest.fixture(autouse=True)
def unpatched():
    yield
    otel_replay.uninstrument()


FUNCTIONS = """
import asyncio, inspect
from otel_replay import record, tool

@tool
def plain(x, *, step=1): return x + step

@tool(name="renamed", read_only=True)
async def coroutine(x): return x + 1

@tool
def generator(x): yield x + 1

@tool
async def async_generator(x): yield x + 1

@tool
def recursive(x): return recursive(x - 1) + 1 if x else 1

@record
def agent(x): return plain(x)

@record("named")
async def async_agent(x): return await coroutine(x)

class Shop:
    @tool
    def method(self, x): return x + 1

    @tool
    @classmethod
    def of_class(cls, x): return x + 1

    @tool
    @staticmethod
    def static(x): return x + 1

    @record
    def serve(self, x): return self.method(x)

def every_sort():
    functions = [plain, coroutine, generator, async_generator, recursive, agent, async_agent]
    return functions + [Shop().method, Shop.of_class, Shop.static, Shop().serve]

def call(function):
    async def first(items):
        return [item async for item in items][0]

    result = function(1)
    if inspect.isasyncgen(result):
        result = first(result)
    if inspect.isgenerator(result):
        [result] = result
    return asyncio.run(result) if inspect.iscoroutine(result) else result
"""

COPYING = """
import copy, pickle
import cloudpickle, joblib, otel_replay

def copies():
    ways = [copy.copy, copy.deepcopy]
    ways += [lambda function, by=by: pickle.loads(by.dumps(function)) for by in (pickle, cloudpickle)]
    assert all(way(plain) is plain for way in ways[:3])
    return {call(way(function)) for way in ways for function in every_sort()}

def in_parallel():
    jobs = [joblib.delayed(call)(function) for function in every_sort()]
    return {result for by in ("processes", "threads") for result in joblib.Parallel(2, prefer=by)(jobs)}

print(copies(), in_parallel())
with otel_replay.record():
    print(copies(), in_parallel())

sent = pickle.loads(cloudpickle.dumps(plain))
with otel_replay.record() as run:
    sent(1, step=5)
with otel_replay.replay(run.trace_id) as player:
    print(plain(x=1, step=5), player.report.exact)
"""


@pytest.mark.parametrize("home", ["script", "module"])
def test_decorated_functions_copy_pickle_and_run_under_joblib(tmp_path, home):
    (tmp_path / "shop.py").write_text(FUNCTIONS)
    program = Program(tmp_path, (FUNCTIONS if home == "script" else "from shop import *") + COPYING)
    done = program.python("agent.py")
    assert done.stdout == "{2} {2}\n{2} {2}\n6 True\n", done.stderr


def dialogue(log):
    try:
        log.append((yield 1))
        try:
            yield 2
        except KeyError as error:
            log.append(error.args)
        yield 3
        return "done"
    finally:
        log.append("closed")


def test_a_wrapped_generator_takes_send_throw_and_close_and_returns_its_value():
    def converse(start):
        whole, left = start(), start()
        seen = [next(whole), whole.send("sent"), whole.throw(KeyError("thrown"))]
        with pytest.raises(StopIteration) as stop:
            next(whole)
        return [*seen, stop.value.value, next(left), left.close()]

    def wrapped(runner, log):
        seen = converse(lambda: runner.wrap("tool", functools.partial(dialogue, log)))
        runner.close()
        return seen

    bare, recorded, replayed = [], [], []
    expected = converse(lambda: dialogue(bare))
    recorder = otel_replay.Recorder()
    assert wrapped(recorder, recorded) == expected and recorded == bare
    player = otel_replay.Player(recorder.trace_id)
    assert wrapped(player, replayed) == expected and replayed == bare and player.report.exact


def test_a_wrapped_async_generator_takes_asend_athrow_and_aclose():
    log = []

    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        finally:
            log.append("closed")

    async def converse(items):
        return [
            await anext(items),
            await items.asend(2),
            await items.athrow(KeyError()),
            await items.aclose(),
        ]

    recorder = otel_replay.Recorder()
    assert asyncio.run(converse(recorder.wrap("tool", echo))) == ["ready", 2, "caught", None]
    assert log == ["closed"]
    recorder.close()


def test_a_player_does_not_run_a_wrapped_call_that_its_tape_lacks():
    ran = []
    recorder = otel_replay.Recorder()
    recorder.wrap("tool", abs, 1)
    recorder.close()
    with pytest.raises(otel_replay.Diverged):
        otel_replay.Player(recorder.trace_id).wrap("tool", ran.append, 1)
    assert ran == []


def test_an_async_generator_that_is_left_to_its_loop_is_closed_once(caplog):
    log, kept = [], []

    @otel_replay.tool
    async def rows():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    async def main():
        kept.append(rows())
        await anext(kept[-1])

    asyncio.run(main())
    with otel_replay.record():
        asyncio.run(main())
    assert log == ["closed"] * 2 and caplog.messages == []


@pytest.mark.parametrize("decorate", [otel_replay.tool, otel_replay.record])
def test_generators_files_and_iterators_in_arguments_and_results_are_not_consumed(tmp_path, decorate):
    class Countdown:
        def __init__(self):
            self.left = 2

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1
            return self.left

    @decorate
    def hand_back(*sources):
        return sources

    (tmp_path / "rows").write_text("a\nb\n")
    with open(tmp_path / "rows") as file:
        sources = (
            (n for n in [1, 2]),
            iter([1, 2]),
            map(str, [1, 2]),
            Countdown(),
            io.StringIO("a\nb\n"),
            file,
        )
        with otel_replay.record() if decorate is otel_replay.tool else io.StringIO():
            assert hand_back(*sources) == sources
        assert [next(source) for source in sources] == [1, 1, "1", 1, "a\n", "a\n"]


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def raising(kind):
    try:
        raise KeyError("context")
    except KeyError:
        raise kind(1) from OSError("cause")


def calls(kind):
    return raising(kind)


def yields(kind):
    yield raising(kind)


async def awaits(kind):
    return raising(kind)


async def streams(kind):
    yield raising(kind)


def finish(started):
    """Run what a function of any sort returned, none of which waits."""
    if hasattr(started, "asend"):
        started = anext(started)
    started.send(None)


@pytest.mark.parametrize("kind", [ValueError, Frozen])
@pytest.mark.parametrize(
    ("function", "decorate"),
    [
        *((function, otel_replay.tool) for function in (calls, yields, awaits, streams)),
        *((function, otel_replay.record) for function in (calls, awaits)),
        *((function, None) for function in (calls, yields, awaits, streams)),
    ],
)
def test_an_exception_keeps_its_context_cause_and_frames(function, decorate, kind):
    def seen(call):
        try:
            finish(call(kind))
        except kind as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            return repr(
                [error, error.__context__, error.__context__.__context__, error.__cause__, frames[-2:]]
            )

    with otel_replay.record() as run:
        recorded = seen(decorate(function) if decorate else functools.partial(run.wrap, "tool", function))
    assert recorded == seen(function)
    assert "KeyError('context'), None, OSError('cause')" in recorded


def test_asyncio_names_the_programs_task_and_callbacks(caplog):
    def callback(*args):
        pass

    async def crawl():
        loop = asyncio.get_running_loop()
        loop.slow_callback_duration = 0
        handles = [loop.call_soon(each, 1) for each in (callback, functools.partial(callback, 2), [].append)]
        described = [re.sub(" created at .*", "", repr(handle)) for handle in handles]
        await asyncio.sleep(0)
        return described

    bare = asyncio.run(crawl(), debug=True)
    caplog.clear()
    with caplog.at_level(logging.WARNING, "asyncio"), otel_replay.record():
        assert asyncio.run(crawl(), debug=True) == bare
    assert re.match(r"Executing <Task .*crawl\(\)", caplog.messages[0])
    assert not any(re.search("Recording|Counted", message) for message in caplog.messages)
