"""Answers in the forms of Gemini, Cohere, Ollama and Bedrock, and public recordings of real providers."""

import base64
import gzip
import json
import os
import struct
import zlib
from functools import cache
from pathlib import Path

from support.provider import Reply, event, pieces, unique

DATA = os.environ.get("OTEL_REPLAY_TEST_DATA")
NO_DATA = "needs the public data, whose folder is named by OTEL_REPLAY_TEST_DATA"


@cache
def public(name):
    with gzip.open(Path(DATA) / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


@cache
def exchanges():
    return [exchange for recording in public("provider-traffic") for exchange in recording["exchanges"]]


def real_reply(exchange):
    body = base64.b64decode(exchange["response_base64"])
    if not exchange["headers"].get("content-type", "").startswith("application/json"):
        body = iter([body[start : start + 700] for start in range(0, len(body), 700)])
    return Reply(body, exchange["status"], dict(exchange["headers"]))


class Dialects:
    """A handler. After `GET /serve/N` its next answer is the Nth real one."""

    upcoming = None

    def __call__(self, request):
        path = request.path.partition("?")[0]
        if path.startswith("/serve/"):
            self.upcoming = exchanges()[int(path.removeprefix("/serve/"))]
            return {}
        if self.upcoming:
            exchange, self.upcoming = self.upcoming, None
            return real_reply(exchange)
        # The agents' tool is the only source of this word.
        text, city = f"The answer is {unique()}." if b"drops" in request.body else None, {"city": unique()}
        if "enerateContent" in path:
            return _gemini(text, city, "stream" in path)
        if "/converse" in path:
            return _bedrock(text, city, "stream" in path)
        if path.startswith("/api/models/"):
            live = {"status": "live", "providerId": "org/small", "task": "text-classification"}
            mapping = {"hf-inference": live}
            return {"id": "org/small", "pipeline_tag": live["task"], "inferenceProviderMapping": mapping}
        if path.startswith("/hf-inference/"):
            return [[{"label": unique(), "score": 1.0}]]
        dialect = {"/v2/chat": _cohere, "/api/chat": _ollama}.get(path)
        return dialect and dialect(text, city, request.json.get("stream"))


def _events(events):
    return Reply(map(event, events), headers={"content-type": "text/event-stream"})


def _gemini(text, city, stream):
    def whole(part):
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 11, "candidatesTokenCount": 7}
        return {"candidates": [candidate], "usageMetadata": usage, "responseId": unique()}

    call = {"functionCall": {"name": "look_outside", "args": city}}
    if stream:
        return _events([whole({"text": piece}) for piece in pieces(text)] or [whole(call)])
    return whole({"text": text} if text else call)


def _cohere(text, city, stream):
    call = {
        "id": unique(),
        "type": "function",
        "function": {"name": "weather", "arguments": json.dumps(city)},
    }
    end = {"finish_reason": "COMPLETE", "usage": {"billed_units": {"input_tokens": 11, "output_tokens": 7}}}
    if not stream:
        message = {"content": [{"type": "text", "text": text}]} if text else {"tool_calls": [call]}
        return {"id": unique(), "message": {"role": "assistant", **message}, **end}
    middle = [("content-delta", {"content": {"text": piece}}) for piece in pieces(text)]
    return _events(
        [
            {"type": "message-start", "id": unique(), "delta": {"message": {"role": "assistant"}}},
            *(
                {"type": kind, "index": 0, "delta": {"message": message}}
                for kind, message in middle or [("tool-call-start", {"tool_calls": call})]
            ),
            {"type": "message-end", "delta": end},
        ]
    )


def _ollama(text, city, stream):
    def line(**message):
        return {"model": "small", "message": {"role": "assistant", "content": "", **message}, "done": False}

    calls = [{"function": {"name": "weather", "arguments": city}}]
    end = {"done": True, "prompt_eval_count": 11, "eval_count": 7}
    if not stream:
        return (line(content=text) if text else line(tool_calls=calls)) | end
    lines = [line(content=piece) for piece in pieces(text)] or [line(tool_calls=calls)]
    return Reply(json.dumps(each).encode() + b"\n" for each in [*lines, line() | end])


def _bedrock(text, city, stream):
    use, usage = {"toolUseId": unique(), "name": "weather"}, {"inputTokens": 11, "outputTokens": 7}
    if not stream:
        content = [{"text": text} if text else {"toolUse": use | {"input": city}}]
        return {"output": {"message": {"role": "assistant", "content": content}}, "usage": usage}
    deltas = [{"text": piece} for piece in pieces(text)] or [{"toolUse": {"input": json.dumps(city)}}]
    events = [
        ("messageStart", {"role": "assistant"}),
        *([] if text else [("contentBlockStart", {"start": {"toolUse": use}, "contentBlockIndex": 0})]),
        *(("contentBlockDelta", {"delta": delta, "contentBlockIndex": 0}) for delta in deltas),
        ("metadata", {"usage": usage}),
    ]
    return Reply(
        (_frame(*each) for each in events), headers={"content-type": "application/vnd.amazon.eventstream"}
    )


def _frame(kind, data):
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    payload = json.dumps(data).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)
