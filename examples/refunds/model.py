"""A scripted stand-in for a model, so that the tutorial needs no key: python model.py [PORT]

It takes the number that it is shown for dollars, as a real model may.
"""

import json
import re
import secrets
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call_{secrets.token_hex(6)}", "type": "function", "function": function}]}


def reply(messages):
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return call("look_up", order_id="A-17")
    dollars = json.loads(re.search(r"\d[\d.]*", results[0])[0])
    if len(results) == 1:
        return call("refund", order_id="A-17", dollars=dollars)
    return {"content": f"Sorry about the teapot. I have refunded ${dollars}."}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **reply(request["messages"])}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": request["model"], "choices": [choice]}).encode())

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8017), Handler)
    print(f"A stand-in model is at http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
