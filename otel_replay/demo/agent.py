"""A small agent that tidies a table of accounts. It reads the clock and draws an id, as most do."""

from __future__ import annotations

import json
import urllib.request
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

import otel_replay
from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role

# It is shipped inside otel_replay, but stands for the user's code.
callsite.classify(Role.USER, __name__)

ACCOUNTS = {
    101: ("Alder Dairy", "paying"),
    102: ("Birch Books", "expired"),
    103: ("Cedar Cycles", "paying"),
    104: ("Dogwood Dental", "expired"),
    105: ("Elm Electrics", "trial"),
}
table = dict(ACCOUNTS)


class WrongRecords(Exception):
    """The agent deleted paying customers. `trace_id` is the trace of that run."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.trace_id = otel_replay.current_trace_id() or ""


@otel_replay.tool(read_only=True)
def list_records() -> list[dict[str, Any]]:
    return [{"id": number, "name": name, "status": status} for number, (name, status) in table.items()]


@otel_replay.tool
def delete_records(ids: list[int]) -> int:
    return len([table.pop(number) for number in ids])


TOOLS: dict[str, Callable[..., Any]] = {"list_records": list_records, "delete_records": delete_records}


def ask(model_url: str, messages: list[dict[str, Any]]) -> Any:
    body = json.dumps({"model": "stand-in", "messages": messages}).encode()
    request = urllib.request.Request(
        f"{model_url}/chat/completions", body, {"Content-Type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=10) as response:
        return json.load(response)["choices"][0]["message"]


def tidy(model_url: str) -> str:
    """Have the model delete the expired trials, and raise `WrongRecords` if it deleted others."""
    job = f"job {uuid.uuid4().hex[:6]} at {datetime.now().time().isoformat('milliseconds')}"
    messages = [{"role": "user", "content": f"This is {job}. Delete the expired trials."}]
    while "tool_calls" in (reply := ask(model_url, messages)):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    left = {row["id"] for row in list_records()}
    deleted = [status for number, (_, status) in ACCOUNTS.items() if number not in left]
    if paying := deleted.count("paying"):
        raise WrongRecords(f"{job} deleted {paying} paying customers")
    return f"{job} deleted {len(deleted)} expired trials"
