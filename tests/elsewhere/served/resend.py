"""Replays each MODULE:APP:TRACE on the command line, and prints what became of it."""

import importlib
import json
import sys

import otel_replay
from otel_replay import web

for module, name, trace in (word.split(":") for word in sys.argv[1:]):
    app, player = getattr(importlib.import_module(module), name), otel_replay.replay(trace)
    try:
        body = web.resend(player, app).body.decode()
    except Exception as error:
        body = repr(error)
    print(json.dumps([player.report.exact and not player.report.unused, body]))
