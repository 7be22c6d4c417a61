"""The child's side of `support.scenarios`: python -m support.drive MODULE early|late [REQUEST].

The second argument says whether `instrument()` comes before or after the module's import. With no
request, it reads one from each line of stdin, and answers each in a fork.
"""

import asyncio
import faulthandler
import importlib
import inspect
import json
import os
import re
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

import otel_replay


def scenarios_of(module):
    return getattr(module, "SCENARIOS", None) or {
        name: function
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
    }


def effects():
    log = Path(os.environ["EFFECTS_LOG"])
    return log.read_text().splitlines() if log.exists() else []


def outcome(function, opened, as_text):
    """Call `function` inside the run that `opened()` gives, and say how it went."""
    before, run, found = len(effects()), None, {"result": None, "error": None}
    try:
        with opened() as run:
            result = function()
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            found["result"] = re.sub(r" at 0x[0-9a-f]+", "", repr(result)) if as_text else result
    except Exception:
        found["error"] = traceback.format_exc()
    if isinstance(run, otel_replay.Player):
        found |= {"exact": run.report.exact, "redacted": bool(run.report.redacted), "report": str(run.report)}
    elif run is not None:
        found["trace"] = run.trace_id
    return found | {"effects": effects()[before:]}


def answer(module, mode, runs, options, env, as_text):
    os.environ.update(env)
    if mode != "bare":
        otel_replay.instrument()
    if mode != "replay" and hasattr(module, "warm_up"):
        module.warm_up()
    functions, found = scenarios_of(module), []
    for name, trace in runs or [(name, None) for name in functions]:
        opened = {
            "bare": nullcontext,
            "record": lambda name=name: otel_replay.record(name),
            "replay": lambda trace=trace: otel_replay.replay(trace, **options),
        }[mode]
        found.append({"name": name} | outcome(functions[name], opened, as_text))
    Path("outcomes.json").write_text(json.dumps(found, default=repr))


def only_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"A test tried to reach {args[0]}")


def answer_in_a_fork(module, request):
    if os.fork() == 0:
        faulthandler.dump_traceback_later(120, exit=True)
        with open("printed.txt", "w") as printed:
            os.dup2(printed.fileno(), 1)
            os.dup2(printed.fileno(), 2)
        try:
            answer(module, **request)
        except BaseException:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    print("finished", flush=True)


def main(name, when, request=None):
    if not request:
        sys.addaudithook(only_loopback)
    if when == "early":
        otel_replay.instrument()
    module = importlib.import_module(name)
    if request:
        answer(module, **json.loads(Path(request).read_text()))
    else:
        for line in sys.stdin:
            answer_in_a_fork(module, json.loads(line))


main(*sys.argv[1:])
