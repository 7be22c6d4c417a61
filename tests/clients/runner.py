"""python -m clients.runner PROGRAM plain|record|replay [FUNCTION...]: see harness.py."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

from clients.programs import tools_run

import otel_replay


def main(program, mode, *names):
    if mode != "plain":
        otel_replay.instrument()
    module = importlib.import_module(f"clients.programs.{program}")
    functions = getattr(module, "STORIES", None) or {
        name: function
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
    }
    recorded = json.loads(Path("record.json").read_text()) if mode == "replay" else {}
    fork = {"fork_at": int(os.environ["FORK_AT"]), "live": ["*"]} if "FORK_AT" in os.environ else {}
    found = {}
    for name in names or functions:
        story = found[name] = {}
        tools_run.clear()
        try:
            run = None
            if mode != "plain":
                run = (
                    otel_replay.replay(recorded[name]["trace"], **fork)
                    if recorded
                    else otel_replay.record(name)
                )
            with run or nullcontext() as run:
                result = functions[name]()
                story["result"] = asyncio.run(result) if inspect.iscoroutine(result) else result
        except Exception:
            story["error"] = traceback.format_exc()
        story["tools_run"] = len(tools_run)
        if mode == "record":
            story["trace"] = run.trace_id
        elif mode == "replay" and "error" not in story:
            story |= {"exact": run.report.exact, "report": str(run.report)}
    Path(f"{mode}.json").write_text(json.dumps(found, default=repr))


main(*sys.argv[1:])
