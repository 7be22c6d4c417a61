"""A stand-in for a model: a script behind OpenAI's chat API on loopback. Now and then it slips."""

from __future__ import annotations

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

_SLIPS_ONE_IN = 5
_FIRST_SLIP, _LAST_SLIP = 3, 9  # so that the demo is neither over at once nor long


class StandInModel(TCPServer):
    """A scripted model that serves on loopback while its `with` block lasts."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.conversations = 0

    def __enter__(self) -> StandInModel:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()

    def reply(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the next message: list the records, then delete some, then say so."""
        results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
        if not results:
            self.conversations += 1
            return _call("list_records")
        if len(results) == 1:
            wanted = "paying" if self._slips() else "expired"
            return _call("delete_records", ids=[row["id"] for row in results[0] if row["status"] == wanted])
        return {"role": "assistant", "content": f"I deleted the {results[1]} expired trials."}

    def _slips(self) -> bool:
        by_chance = self.conversations >= _FIRST_SLIP and not secrets.randbelow(_SLIPS_ONE_IN)
        return by_chance or self.conversations >= _LAST_SLIP


def _call(name: str, **arguments: Any) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(6)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class _Handler(BaseHTTPRequestHandler):
    """Answers every POST as OpenAI's chat completions do."""

    server: StandInModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = self.server.reply(request["messages"])
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        body = json.dumps({"object": "chat.completion", "model": request["model"], "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
