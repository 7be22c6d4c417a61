"""Runs each `case_*` function of a program as a run of its own, and prints what it returned.

usage: run_cases.py PROGRAM bare|record|replay
A program's `warm_up` runs before the recordings only, as the earlier requests of a server would.
"""

import asyncio
import importlib
import inspect
import json
import pathlib
import sys
import traceback

import otel_replay

program, mode = importlib.import_module(sys.argv[1]), sys.argv[2]
traces = pathlib.Path("traces.json")
ids = json.loads(traces.read_text()) if mode == "replay" else {}
if mode != "bare":
    otel_replay.instrument()
if mode != "replay":
    getattr(program, "warm_up", lambda: None)()


def call(case):
    return repr(asyncio.run(case()) if inspect.iscoroutinefunction(case) else case())


results = {}
for name, case in list(vars(program).items()):
    if not name.startswith("case_"):
        continue
    try:
        if mode == "bare":
            results[name] = call(case)
        elif mode == "record":
            with otel_replay.record(name) as run:
                results[name] = call(case)
            ids[name] = run.trace_id
        else:
            with otel_replay.replay(ids[name]) as player:
                results[name] = call(case)
            assert player.report.exact or player.report.redacted, player.report
    except Exception:
        results[name] = f"{mode} failed: {traceback.format_exc()}"
if mode == "record":
    traces.write_text(json.dumps(ids))
pathlib.Path(f"{mode}.json").write_text(json.dumps(results))
