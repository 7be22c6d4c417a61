"""examine.py MODULE: find out whether recording disturbs the small program in MODULE.

The module has `main()`, which gives the same result each time, and `things()` that a user might copy.
`PACKAGES` are its framework's. `PRIVATE` is an object of theirs and one of its names that we rely on.
Importing a framework takes seconds, so it is done once, and each examination gets a fork.
"""

import asyncio
import copy
import importlib
import inspect
import json
import logging
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import cloudpickle
from counter import ACTS

import otel_replay
from support.injection import check

program = importlib.import_module(sys.argv[1])
OURS = tuple(f"otel_replay._instrumentors.{name}" for name in ("frameworks", "common.tool_", "common.seams"))


def bare():
    ACTS.clear()
    result = program.main()
    return repr(asyncio.run(result) if inspect.iscoroutine(result) else result), sorted(ACTS)


def recorded():
    with otel_replay.record("small"):
        return bare()


def steps():
    with otel_replay.record("small") as run:
        bare()
    return sorted(step.label for step in otel_replay.load(run.trace_id))


def outcomes():
    """The program's result and side effects: without us, recorded, and replayed."""
    found = {"bare": bare()}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="otel_replay")
        with otel_replay.record("small") as run:
            found["recorded"] = bare()
    with otel_replay.replay(run.trace_id) as player:
        found["replayed"] = bare()
    return found | {"exact": player.report.exact, "report": str(player.report)}


def copies():
    """How each way of copying each thing ends, without us and with us."""

    def through(module):
        def round_trip(thing):
            data = module.dumps(thing)
            assert b"otel_replay" not in data
            return pickle.loads(data)

        return round_trip

    def try_all():
        found = {}
        ways = {"deepcopy": copy.deepcopy, "pickle": through(pickle), "cloudpickle": through(cloudpickle)}
        for name, thing in program.things().items():
            for label, way in ways.items():
                try:
                    found[f"{label} {name}"] = f"a {way(thing).__class__.__name__}"
                except Exception as error:
                    found[f"{label} {name}"] = f"raised {type(error).__name__}"
        return found

    bare()
    by_reference = try_all()
    cloudpickle.register_pickle_by_value(program)  # as a script's classes and functions are sent
    found = {"bare": [by_reference, try_all()], "steps": steps()}
    cloudpickle.unregister_pickle_by_value(program)
    with otel_replay.record("copies"):
        by_reference = try_all()
        cloudpickle.register_pickle_by_value(program)
        found["recorded"] = [by_reference, try_all()]
    return found | {"steps after": steps()}


def _code():
    """Each function and descriptor of the framework and the program, with its code and closure."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.startswith((*program.PACKAGES, program.__name__)):
            classes = [value for value in vars(module).values() if issubclass(type(value), type)]
            for owner in (module, *(cls for cls in classes if cls.__module__ == name)):
                for key, value in list(vars(owner).items()):
                    if hasattr(type(value), "__get__"):
                        parts = [value]
                        if type(value) is type(_code):
                            parts += [value.__code__, *inspect.getclosurevars(value).nonlocals.values()]
                        found[f"{name} {owner.__name__}.{key}"] = parts
    return found


def leftovers():
    """What differs from the untouched framework, while we are on and after `uninstrument()`."""

    def changed():
        now = _code()
        return [
            name for name, parts in now.items() if list(map(id, parts)) != list(map(id, before.get(name, ())))
        ]

    bare()
    before = _code()
    found = {"steps": steps(), "on": changed()}
    otel_replay.uninstrument()
    found["off"] = changed()
    otel_replay.instrument()
    return found | {"steps after": steps()}


def moved():
    """What happens if a private name is missing when the instrumentor is installed."""
    said = []
    handler = logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("otel_replay").addHandler(handler)
    owner, name = program.PRIVATE
    value = vars(owner)[name]
    delattr(owner, name)
    otel_replay.instrument()
    setattr(owner, name, value)
    return {"said": said, "steps": steps(), "recorded": recorded()}


for examination in (outcomes, copies, leftovers, moved):
    if os.fork() == 0:
        try:
            Path(f"{examination.__name__}.json").write_text(json.dumps(examination()))
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
check(recorded, only=OURS)
