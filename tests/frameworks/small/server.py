"""An MCP server over stdio, with one tool. It logs that it started, and each message that it gets."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "order", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "ordered"}]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


with open("served.log", "a", buffering=1) as log:
    print("started", file=log)
    for request in map(json.loads, sys.stdin):
        method = request["method"]
        print(method, file=log)
        if method == "tools/call":
            token = request["params"]["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, "progress": 1})
            send(method="notifications/message", params={"level": "info", "data": "packed"})
        if method in RESULTS:
            send(id=request["id"], result=RESULTS[method])
        elif "id" in request:
            send(id=request["id"], error={"code": -32602, "message": "There is no such thing."})
