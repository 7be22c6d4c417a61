"""A cached function replays whichever of the recording and the replay is warm."""

import re

import pytest

from support.programs import Project
from support.provider import Provider
from support.warm_and_cold import WarmAndCold

FUNCTOOLS = """
    import functools, os, pickle, threading, time, uuid
    from concurrent.futures import ThreadPoolExecutor
    from functools import cache, cached_property, lru_cache
    from pathlib import Path

    import otel_replay
    from net import fetch

    class Client:
        def __init__(self, greeting=""):
            self.greeting, self.lock = greeting, threading.Lock()

    @lru_cache(maxsize=2)
    def look(topic, *, loud=False):
        return fetch(topic)

    def hit(turn):
        return look("a"), look("a", loud=True), fetch(look("a")), look.cache_info()

    @lru_cache(1)
    def narrow(topic):
        return fetch(topic)

    def eviction(turn):
        return [narrow(topic) for topic in "aaba"]

    @cache
    def cleared():
        return fetch("cleared")

    def clearing(turn):
        first = cleared()
        cleared.cache_clear()
        return first, cleared(), cleared()

    @cache
    def client():
        return Client((fetch("hello"), str(uuid.uuid4()), time.time()))

    @cache
    def plain_client():
        return Client()

    def unstorable(turn):
        return client().greeting, client() is client()

    def only_built(turn):
        return plain_client() is plain_client(), fib(80)

    @cache
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    @cache
    def history(user):
        return []

    def changed(turn):
        history("ann").append(fetch(history("ann")))
        return history("ann")

    @cache
    def inner():
        return [fetch("inner")]

    @cache
    def outer():
        return inner(), fetch("outer")

    def nested(turn):
        return inner() if turn == 0 else (outer(), outer()[0] is inner())

    tries = []

    @cache
    def flaky():
        answer = fetch("flaky")
        if tries[-1] == 0:
            raise ValueError(answer)
        return answer

    def raising(turn):
        tries.append(turn)
        try:
            return flaky() if turn < 2 else "done"
        except ValueError as error:
            return error

    class Shop:
        def __init__(self, name):
            self.name, self.lock = name, threading.Lock()

        @lru_cache
        def price(self, item):
            return fetch((self.name, item))

        @cached_property
        def motto(self):
            return fetch(self.name)

    shops = [Shop("north"), Shop("south")]

    def methods(turn):
        return [(shop.price("tea"), shop.motto, shop.motto) for shop in shops[: turn + 1]]

    def deleted_property(turn):
        shop = Shop("east")
        first = shop.motto
        del shop.motto
        second, shop.motto = shop.motto, "mine"
        return first, second, shop.motto

    @cache
    def shared():
        return fetch("shared")

    def threads(turn):
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda _: shared(), range(6)))

    @cache
    def rate():
        return fetch("rate")

    @otel_replay.tool
    def convert():
        return rate()

    def filled_in_a_tool(turn):
        return convert(), rate()

    @cache
    def early():
        return {"answer": fetch("early")}

    if "REPLAYING" not in os.environ:
        early()

    def filled_before_instrument(turn):
        return early()

    @cache
    def prompt():
        return Path("prompt.txt").read_text()

    def prompted(turn):
        return Path("net.py").read_text()[:9], fetch(prompt())

    @cache
    def saved():
        Path("saved").mkdir(exist_ok=True)
        Path("saved/answer.txt").write_text(fetch("saved"))
        with open("saved/history.txt", "a") as history:
            history.write("miss")
        return Client(Path("saved/answer.txt").read_text())

    def writing(turn):
        greeting = saved().greeting
        with open("saved/history.txt", "a") as history:
            history.write("run")
        return greeting, Path("saved/answer.txt").read_text(), sorted(os.listdir("saved"))

    class Name:
        def __init__(self, text):
            self.text = text

        def __hash__(self):
            return hash(self.text.lower())

        def __eq__(self, other):
            return self.text.lower() == other.text.lower()

    @cache
    def greet(name):
        return fetch(name.text.lower())

    @cache
    def is_known(name):
        return bool(fetch(name.text))

    def own_keys(turn):
        names = [Name(text) for text in ("ann", "bob", "Ann", "bob", str(turn))]
        return [greet(name) for name in names[turn:]], [is_known(Name(text)) for text in "abab"[turn:]]

    def defined_later(turn):
        if "late" not in globals():
            globals()["late"] = functools.cache(lambda: fetch("late"))
        return late()

    def looks_the_same(turn):
        overrides = {original: 1 for original in KEYS}
        return (
            pickle.loads(pickle.dumps(look)) is look,
            isinstance(look, functools._lru_cache_wrapper),
            look.__wrapped__.__name__,
            look.cache_parameters(),
            overrides[look],
        )

    KEYS = {look}
    CASES = [hit, eviction, clearing, unstorable, only_built, changed, nested, raising, methods]
    CASES += [deleted_property, threads, filled_in_a_tool, filled_before_instrument, prompted]
    CASES += [writing, own_keys, defined_later, looks_the_same]

    def state():
        if "REPLAYING" in os.environ:
            return None
        held = [each.cache_info() for each in (look, narrow, client, inner, outer)]
        return repr((held, history("ann"), cleared(), [vars(shop)["motto"] for shop in shops]))
    """

LIBRARIES = """
    import asyncio, copy, dataclasses, os, threading, time
    import cachetools, cachetools.func
    from async_lru import alru_cache
    import otel_replay
    from net import fetch

    prices = cachetools.LRUCache(2)

    @cachetools.cached(prices, lock=threading.Lock())
    def price(item):
        return fetch(item)

    def cached(turn):
        return [price(item) for item in ("tea", "tea", turn, "tea")]

    @cachetools.func.ttl_cache(ttl=0.3)
    def brief():
        return fetch("brief")

    def expiry(turn):
        first = brief(), brief()
        time.sleep(0.35 if turn == 1 else 0)
        return first, brief()

    class Shop:
        def __init__(self):
            self.cache = cachetools.TTLCache(9, 600)

        @cachetools.cachedmethod(lambda self: self.cache)
        def stock(self, item):
            return fetch(item)

        @alru_cache(ttl=600)
        async def motto(self):
            return await ask("motto")

    shops = [Shop(), Shop()]

    def cachedmethod(turn):
        return [shop.stock("tea") for shop in shops]

    async def ask(topic):
        await asyncio.sleep(0.02)
        return await asyncio.to_thread(fetch, topic)

    @alru_cache(maxsize=8)
    async def profile(user):
        return [await ask(user)]

    loop = asyncio.new_event_loop()

    def awaited(turn):
        async def main():
            first, second, motto = await asyncio.gather(profile("ann"), profile("ann"), shops[0].motto())
            return first, first is second, motto, await ask(first)
        return loop.run_until_complete(main())

    def invalidated(turn):
        async def main():
            first = await profile("bob")
            profile.cache_invalidate("bob")
            return first, await profile("bob")
        return loop.run_until_complete(main())

    notes, clients = cachetools.TTLCache(2, 600), cachetools.LFUCache(9)

    def as_a_dict(turn):
        for topic in ("tea", turn, "tea"):
            if topic not in notes:
                notes[topic] = fetch(topic)
        if clients.get("one") is None:
            clients["one"] = threading.Lock()
        return notes["tea"], notes.get(turn), len(notes), clients["one"].locked()

    @dataclasses.dataclass(frozen=True)
    class Topic:
        name: str

    topics = cachetools.LRUCache(9)

    @alru_cache(key=lambda topic, turn: topic)
    async def summary(topic, turn):
        return await ask(topic.name)

    def own_keys(turn):
        for name in "aba":
            if Topic(name) not in topics:
                topics[Topic(name)] = fetch(name)
        return topics[Topic("a")], price(Topic("b")), loop.run_until_complete(summary(Topic("c"), turn))

    def counted(turn):
        return brief.cache_info(), profile.cache_info()

    CASES = [cached, expiry, cachedmethod, awaited, invalidated, as_a_dict, own_keys, counted]

    def state():
        order = list(prices._LRUCache__order)
        held = [dict(copy.copy(each)) for each in (prices, notes, *(shop.cache for shop in shops))]
        return repr((held, order, profile.cache_info().currsize))
    """

IN_FLIGHT = """
    import asyncio, sys
    import otel_replay
    import agent

    async def request(trace=None):
        with otel_replay.replay(trace) if trace else otel_replay.record() as run:
            answer = await agent.ask(await agent.profile("eve"))
        return f"{run.report.exact if trace else run.trace_id} {answer}"

    async def main(traces):
        if traces:
            return [await request(trace) for trace in traces]
        return await asyncio.gather(request(), request(), request())

    print("\\n".join(asyncio.run(main(sys.argv[1:]))))
    """


def cases(source):
    return re.findall(r"\w+", "".join(re.findall(r"CASES \+?= (\[.*\])", source)))


@pytest.fixture(scope="module")
def functools_(tmp_path_factory):
    return WarmAndCold(tmp_path_factory.mktemp("functools"), FUNCTOOLS, files={"prompt.txt": "Be brief."})


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return WarmAndCold(tmp_path_factory.mktemp("libraries"), LIBRARIES, "caches")


@pytest.mark.parametrize("case", cases(FUNCTOOLS))
def test_a_cache_of_functools_replays_exactly_warm_and_cold(functools_, case):
    assert functools_.cold[case] == functools_.recorded[case]
    assert functools_.warm[case] == functools_.recorded[case]


def test_a_replay_makes_no_request_and_leaves_the_real_caches_as_they_were(functools_):
    assert (functools_.repeated, functools_.after) == (0, functools_.before)


def test_a_client_and_a_pure_function_cost_a_warm_tape_nothing(functools_):
    assert functools_.inputs("only_built", 2) == ""


def test_a_hit_is_captioned_and_carries_no_key(functools_):
    inputs = functools_.inputs("hit", 2)
    assert "cache hit look()" in inputs
    assert functools_.project.settings["OPENAI_API_KEY"] not in inputs


def test_an_edit_to_a_cached_function_or_its_prompt_shows_though_the_recording_was_warm(functools_):
    functools_.project.edit("agent.py", 'fetch("hello")', 'fetch("howdy")')
    functools_.project.write("prompt.txt", "Be thorough.")
    replayed = functools_.replay()
    assert "diverged" in replayed["unstorable"][2]
    assert "Be thorough." in replayed["prompted"][2]


def test_a_hit_carries_the_file_that_its_miss_read(functools_):
    (functools_.project.folder / "prompt.txt").unlink()
    assert functools_.replay()["prompted"] == functools_.recorded["prompted"]


@pytest.mark.full
@pytest.mark.parametrize("case", cases(LIBRARIES))
def test_cachetools_and_async_lru_replay_exactly_warm_and_cold(libraries, case):
    assert libraries.cold[case] == libraries.recorded[case]
    assert libraries.warm[case] == libraries.recorded[case]
    assert (libraries.repeated, libraries.after) == (0, libraries.before)


@pytest.mark.full
def test_each_of_the_runs_that_share_a_call_in_flight_replays_alone(libraries):
    project = libraries.project
    project.write("in_flight.py", IN_FLIGHT)
    with Provider() as provider:
        recorded = [
            line.split(" ", 1) for line in project.python("in_flight.py", **provider.env).stdout.splitlines()
        ]
        replayed = project.python("in_flight.py", *(trace for trace, _ in recorded), **provider.env)
        assert len(provider.requests) == 4
    assert replayed.stdout.splitlines() == [f"True {answer}" for _, answer in recorded]


STARTED = """
    import functools, uuid
    import otel_replay

    otel_replay.instrument()
    loads = []

    @otel_replay.tool
    def look(topic):
        return f"{topic} {uuid.uuid4()}"

    @functools.cache
    def config():
        loads.append("config")
        return {"model": look("model")}

    CONFIG = config()

    @otel_replay.record
    def handle():
        return look((config(), config() is CONFIG, loads))
    """


def test_an_entry_from_the_start_up_is_the_same_object_and_its_body_runs_once(tmp_path):
    project = Project(tmp_path)
    project.write("app.py", STARTED)
    project.python("-c", "import app; app.handle()")
    assert "exactly" in project.cli("replay", "last", "--entry", "app:handle").stderr


COUNTED = """
    import asyncio, contextlib, functools
    import cachetools, otel_replay
    from async_lru import alru_cache

    def noted(name, function):
        return lambda *args: calls.append(name) or function(*args)

    class Key:
        def __init__(self, number):
            self.number = number

        __hash__ = noted("hash", lambda self: self.number)
        __eq__ = noted("eq", lambda self, other: self.number == other.number)

    class Lock:
        __enter__, __exit__ = noted("lock", id), noted("unlock", lambda *_: None)

    class Filling(cachetools.LRUCache):
        __missing__ = noted("missing", lambda self, key: 0)

    def timed():
        return cachetools.TTLCache(2, 9, noted("timer", calls.__len__), noted("size", bool))

    async def main(recorded):
        @alru_cache(2, key=noted("key", lambda key: key))
        async def keyed(key):
            return 1

        @alru_cache(2)
        async def plain(key):
            return 1

        class Shop:
            cache, lock = timed(), Lock()

            @cachetools.cachedmethod(noted("cache", lambda s: s.cache), lock=noted("its", lambda s: s.lock))
            def price(self, key):
                return 1

        cached = cachetools.cached(timed(), noted("key", lambda key: key), Lock(), info=True)(lambda key: 1)
        filled = cachetools.cached(Filling(2))(lambda key: 1)
        native, table, shop = functools.lru_cache(2)(lambda key: [1]), timed(), Shop()
        for _ in range(2):
            with otel_replay.record() if recorded else contextlib.nullcontext():
                for key in map(Key, (1, 1, 2, 1, 3, 2)):
                    cached(key), filled(key), native(key), shop.price(key), await keyed(key), await plain(key)
                    for each in (key, Key(9)):
                        calls.append((table.get(each), table.setdefault(each, 1), each in table))
                        calls.append(table.pop(each, 0))
                        table[each] = 2
        print(calls, [each.cache_info() for each in (cached, native, keyed, plain)])

    calls = []
    asyncio.run(main(False))
    otel_replay.instrument()
    calls = []
    asyncio.run(main(True))
    """


@pytest.mark.full
def test_a_recording_calls_the_programs_functions_as_often_and_in_the_same_order(tmp_path):
    project = Project(tmp_path, "caches")
    project.write("counted.py", COUNTED)
    done = project.python("counted.py")
    bare, recorded = done.stdout.splitlines()
    assert (recorded, done.stderr) == (bare, "")
