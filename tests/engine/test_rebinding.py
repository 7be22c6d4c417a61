"""Built-in functions that the program took hold of before `instrument()`."""

import sys
import textwrap

import pytest

from support.programs import Program

HOLDERS = """
import collections, functools, gc, os, random, threading, time, timeit, types
from time import monotonic

class Strict(type):
    def __setattr__(cls, name, value):
        raise SystemExit("the metaclass's __setattr__ ran")

class Guarded(metaclass=Strict):
    clock = time.monotonic
    static = staticmethod(time.perf_counter)

    def __init__(self):
        object.__setattr__(self, "draw", random.random)

    def __setattr__(self, name, value):
        raise SystemExit("__setattr__ ran")

    @property
    def __class__(self):
        raise SystemExit("a property ran")

class Slotted:
    __slots__ = ("__clock", "unset")

    def __init__(self):
        self.__clock = time.monotonic_ns

    def read(self):
        return self.__clock()

class Registry(dict):
    def __setitem__(self, key, value):
        raise SystemExit("__setitem__ ran")

def defaults(clock=time.monotonic, *, draw=random.random):
    return clock(), draw()

def closure(clock):
    return lambda: clock()

guarded, opened, slotted, closed = Guarded(), Guarded(), Slotted(), closure(time.process_time)
vars(opened)
registry, listed = Registry(clock=time.monotonic), [time.perf_counter]
nested = (1, (time.monotonic, random.random), time.monotonic)
named = collections.namedtuple("Named", "clock")(time.monotonic)
bits = functools.partial(random.getrandbits, 40)
passed = functools.partial(defaults, time.perf_counter, draw=random.random)
stamps = collections.defaultdict(time.monotonic)
spaced, local = types.SimpleNamespace(clock=time.monotonic), threading.local()
local.clock = time.monotonic
own = random.Random().random
by_function = {time.monotonic: "found"}

def main():
    assert by_function[time.monotonic] == "found"
    return (
        Guarded.clock(), Guarded.static(), guarded.draw(), opened.draw(), slotted.read(), *defaults(),
        closed(), registry["clock"](), listed[0](), nested[1][0](), nested[1][1](), nested[2](),
        named.clock(), bits(), *passed(), stamps[len(stamps)], spaced.clock(), local.clock(), own(),
        monotonic(), timeit.default_timer(),
    )

for _ in range(100):  # so that the interpreter caches each look-up
    main()
if os.environ.get("FREEZE"):
    gc.freeze()
"""


def run(folder, source):
    done = Program(folder, source).python("-W", "error", "agent.py")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@pytest.mark.parametrize("freeze", ["", "1"])
def test_a_clock_or_draw_replays_wherever_it_was_held(tmp_path, freeze):
    agent = Program(tmp_path, HOLDERS)
    recorded = agent.record(FREEZE=freeze)
    assert agent.replay(FREEZE=freeze) == recorded


@pytest.mark.parametrize("freeze", ["", "gc.freeze()"])
def test_uninstrument_gives_each_holder_its_builtin_back(tmp_path, freeze):
    source = f"""
        import otel_replay
        from otel_replay._boundary import Replacement

        for _ in range(2):
            with otel_replay.record():
                main()
            {freeze}
            otel_replay.uninstrument()
            gc.collect()
            main()
            held = Guarded.clock, Guarded.static, guarded.draw, nested[1][0], bits.func, passed.args[0], own
            print({{type(each).__name__ for each in (*held, *defaults.__defaults__, time.monotonic)}})
        """
    assert run(tmp_path, HOLDERS + textwrap.dedent(source)) == "{'builtin_function_or_method'}\n" * 2


def test_what_was_frozen_stays_frozen_and_newer_garbage_is_still_collected(tmp_path):
    source = """
        import gc, weakref
        import otel_replay

        class Node:
            pass

        old = Node()
        gc.freeze()
        new = Node()
        old.me, new.me = old, new
        otel_replay.instrument()
        watched = weakref.ref(old), weakref.ref(new)
        del old, new
        gc.collect()
        print([each() is None for each in watched])
        """
    assert run(tmp_path, source) == "[False, True]\n"


@pytest.mark.parametrize(
    ("holder", "source"),
    [
        ("a callable_iterator", "main = functools.partial(next, iter(random.random, None))"),
        (
            "SchemaValidator",
            "import pydantic\nclass main(pydantic.BaseModel):\n"
            "    at: float = pydantic.Field(default_factory=time.monotonic)",
        ),
    ],
)
def test_a_holder_that_cannot_be_changed_keeps_a_replay_from_being_called_exact(tmp_path, holder, source):
    agent = Program(tmp_path, f"import functools, random, time\n{source}")
    agent.record()
    agent.replay(exact=False)
    assert f"{holder} has held it since before instrument()" in agent.stderr


def test_a_running_function_s_variable_replays_or_is_named(tmp_path):
    source = """
        import time, weakref
        import otel_replay

        class Large:
            pass

        def main(clock=time.monotonic):
            large = Large()
            with otel_replay.record() as run:
                first = clock()
            watched = weakref.ref(large)
            del large
            assert watched() is None
            with otel_replay.replay(run.trace_id) as player:
                again = clock()
            print(first == again, player.report.exact)

        main()
        """
    done = Program(tmp_path, source).python("agent.py")
    can_be_set = sys.version_info >= (3, 13)
    assert done.stdout == f"{can_be_set} {can_be_set}\n", done.stderr
    assert ("the variable clock of main" in done.stderr) != can_be_set


def test_replacements_and_the_originals_copy_and_pickle_as_without_us(tmp_path):
    source = """
        import copy, copyreg, inspect, os, pickle, posix, random, time
        import cloudpickle, numpy.random
        import otel_replay

        def behaviour():
            random.seed(1), numpy.random.seed(1)
            found = [pickle.loads(pickle.dumps(len)), inspect.signature(random.getrandbits)]
            for clone in copy.copy, copy.deepcopy, *(
                lambda thing, by=by: pickle.loads(by.dumps(thing)) for by in (pickle, cloudpickle)
            ):
                named = time.monotonic, time.sleep, input, os.system, numpy.random.default_rng
                found += [clone(each) is each for each in named]
                found += [clone(draw)() for draw in (random.random, numpy.random.rand) for _ in range(2)]
                found += [type(clone(numpy.random.default_rng().random)()), clone(posix.system) == os.system]
                found += [clone(key) == time.monotonic for key in keys]
            return found

        keys, table = {time.monotonic}, dict(copyreg.dispatch_table)
        bare = behaviour()
        with otel_replay.record():
            assert behaviour() == bare, (behaviour(), bare)
        kept = {time.perf_counter}
        otel_replay.uninstrument()
        assert pickle.loads(pickle.dumps(kept.pop())) is time.perf_counter
        print(behaviour() == bare, copyreg.dispatch_table == table)
        """
    assert run(tmp_path, source) == "True True\n"


def test_one_pass_searches_the_memory_once_and_leaves_out_what_was_undone(tmp_path):
    source = """
        import math, sys
        from otel_replay._boundary import Patcher, Replacement
        from otel_replay._boundary.rebinding import one_pass

        searches = []
        sys.addaudithook(lambda event, _: event == "gc.get_referrers" and searches.append(event))
        with one_pass():
            for name in "sin", "cos", "tan":
                patch = Patcher(name)
                patch.rebind(Replacement(getattr(math, name), "math"))
            patch.undo()
        print([isinstance(each, Replacement) for each in (math.sin, math.cos, math.tan)], len(searches))
        """
    assert run(tmp_path, source) == "[True, True, False] 1\n"
