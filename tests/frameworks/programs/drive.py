"""drive.py MODULE FOLDER: record or replay the scenarios named on stdin, each in a process of its own.

Each is recorded twice, cold and then warm. The warm tape is replayed first, so each tape meets a
process unlike the one that made it.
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
from pathlib import Path

from shop import SCENARIOS

import otel_replay


def only_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"A test tried to reach {args[0]}")


def shown(function):
    result = asyncio.run(function()) if inspect.iscoroutinefunction(function) else function()
    return re.sub(r" at 0x[0-9a-f]+", "", repr(result))


def acts():
    log = Path(os.environ["SHOP_LOG"])
    return log.read_text().split() if log.exists() else []


def record(function):
    before = len(acts())
    with otel_replay.record(function.__name__) as run:
        result = shown(function)
    tape = otel_replay.load(run.trace_id)
    assert not any(
        b"only the program knows" in b"".join([step.body, step.changed, *step.parts]) for step in tape
    )
    steps = [(step.label, step.parent, step.read_only) for step in tape]
    return {"trace": run.trace_id, "result": result, "steps": steps, "acts": acts()[before:]}


def replay(function, trace, **options):
    before, found = len(acts()), {"result": None, "error": None}
    try:
        with otel_replay.replay(trace, **options) as player:
            found["result"] = shown(function)
    except Exception:
        found["error"] = traceback.format_exc()
    return found | {"exact": player.report.exact, "report": str(player.report), "acts": acts()[before:]}


def play(name, folder, mode):
    function = SCENARIOS[name]
    os.environ["SHOP_LOG"] = str(folder / f"{name}.log")
    if mode == "record":
        return {"cold": record(function), "warm": record(function)}
    tapes = json.loads((folder / f"{name}.record").read_text())
    if mode == "replay":
        return {which: replay(function, tapes[which]["trace"]) for which in ("warm", "cold")}
    options = json.loads(mode)
    os.environ.update(options.pop("env", {}))
    trace, times = options.pop("trace", tapes["warm"]["trace"]), options.pop("times", 1)
    return [replay(function, trace, **options) for _ in range(times)][-1]


def main():
    sys.addaudithook(only_loopback)
    module, folder = sys.argv[1], Path(sys.argv[2])
    if os.environ.get("INSTRUMENT_FIRST"):
        otel_replay.instrument()
    importlib.import_module(module)
    # Importing a framework takes seconds, so it is done once and each request gets a fork.
    for line in sys.stdin:
        name, mode, output = json.loads(line)
        if os.fork() == 0:
            faulthandler.dump_traceback_later(int(os.environ.get("SHOP_PATIENCE", 120)), exit=True)
            with open(folder / f"{name}.out", "w") as printed:
                os.dup2(printed.fileno(), 1)
                os.dup2(printed.fileno(), 2)
            try:
                otel_replay.instrument()
                Path(output).write_text(json.dumps(play(name, folder, mode)))
            except BaseException:
                traceback.print_exc()
            sys.stdout.flush()
            os._exit(0)
        os.wait()
        print("finished", flush=True)


main()
