"""Replays the runs named on the command line against MODULE:APP, and prints what became of each."""

import importlib
import json
import sys

import otel_replay
from otel_replay import web

module, _, name = sys.argv[1].partition(":")
app = getattr(importlib.import_module(module), name)
for trace in sys.argv[2:]:
    player = otel_replay.replay(trace)
    try:
        body = web.resend(player, app).body.decode()
    except LookupError as error:
        body = repr(error)
    print(json.dumps([player.report.exact, body]))
