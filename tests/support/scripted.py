"""Runs written straight to a store, for tests that need given content and given times."""

import json
import secrets

from otel_replay import _codec as codec
from otel_replay import _wire as wire
from otel_replay._data.http import Head
from otel_replay._data.spans import Span
from otel_replay._storage.otlp_json import otlp_line
from otel_replay._storage.store import RunFile, Store
from otel_replay.tape import Failure, Outcome, Step, Tape

START_NS = 1_780_000_000 * 10**9


class Script:
    """Add steps, then `save` the run or `load` its tape. Times are in milliseconds."""

    def __init__(self, name="agent", start_ns=START_NS, **header):
        self.header = Tape(secrets.token_hex(16), secrets.token_hex(8), name, start_ns=start_ns, **header)
        self.trace_id = self.header.trace_id
        self.spans = []
        self.now = 0
        self.count = 0
        self._writer = wire.Writer(self.header, bytes)

    def step(self, kind, name, body, parts, *, target="", took=20, at=None, tokens=None, **fields):
        start = self.now if at is None else at
        self.now, self.count = max(self.now, start + took), self.count + 1
        times = {"start_ns": self._ns(start), "end_ns": self._ns(start + took)}
        step = Step(self.count, kind, name, target, lambda: [body], parts, **times, **fields)
        usage = dict(
            zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens or (), strict=False)
        )
        span = Span(self.trace_id, secrets.token_hex(8), self.header.run_id, name, **times, attributes=usage)
        self._write(wire.Event(step), span)
        return self

    def exchange(
        self, request, response, *, kind="model", name="chat gpt-4o", status=200, headers=(), **fields
    ):
        request, response = (
            x if isinstance(x, bytes) else json.dumps(x).encode() for x in (request, response)
        )
        head = Head(status, list(headers) or [("content-type", "application/json")]).dumps()
        fields = {"target": "POST /v1/chat/completions", "took": 800, "read_only": True} | fields
        return self.step(kind, name, request, [head, response], http=True, **fields)

    def chat(self, messages, answer, settings=(), **fields):
        answer = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
        request = {"model": "gpt-4o", "messages": messages, **dict(settings)}
        response = {"id": secrets.token_hex(4), "choices": [{"index": 0, "message": answer}]}
        return self.exchange(request, response, **fields)

    def tool(self, name, arguments, result=None, *, error=None, **fields):
        if error:
            fields |= {"ending": "error", "error": Failure(type(error).__name__, str(error))}
        return self.step("tool", name, codec.key(arguments), [] if error else [codec.dumps(result)], **fields)

    def conversation(self, messages, settings=()):
        """The steps of an agent whose final history, in OpenAI's form, is `messages`."""
        calls = []
        for at, message in enumerate(messages):
            if message["role"] == "assistant":
                self.chat(messages[:at], message, settings, site="agent.py:41 in answer")
                calls = [call["function"] for call in message.get("tool_calls") or ()]
            elif message["role"] == "tool":
                call = calls.pop(0)
                self.tool(call["name"], json.loads(call["arguments"]), message["content"])
        return self

    def close(self, error=None, **notes):
        failure = error and Failure(type(error).__name__, str(error))
        attributes = {wire.OUTCOME_ATTRIBUTE: "failed" if error else "ok", wire.STEPS_ATTRIBUTE: self.count}
        head, end_ns = self.header, self._ns(self.now + 1)
        span = Span(
            self.trace_id, head.run_id, None, head.name, head.start_ns, end_ns, attributes, bool(error)
        )
        self._write(wire.Event(notes=notes, outcome=Outcome(bool(error), failure), end_ns=end_ns), span)
        return self

    def load(self):
        return wire.runs(self.spans)[0].tape()

    def save(self, store):
        file = RunFile(Store(store), self.header.start_ns, self.trace_id, self.header.run_id)
        state = self.spans[-1].attributes.get(wire.OUTCOME_ATTRIBUTE, "open")
        file.append(b"".join(otlp_line([span]) for span in self.spans), state)
        return self.trace_id

    def _ns(self, milliseconds):
        return self.header.start_ns + int(milliseconds * 10**6)

    def _write(self, event, span):
        pieces = self._writer.write(event, wire.LONGEST_PIECE)
        self.spans += wire.spread(span, pieces, 128, lambda: secrets.token_hex(8))


def calling(name, arguments, call_id="call_1", content=None):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def long_run(turns, size=2000):
    """An agent that resends its whole history, with a model call and a tool call on each turn."""
    messages = [{"role": "system", "content": "Read every page."}, {"role": "user", "content": "Begin."}]
    for turn in range(turns):
        messages.append(calling("read_page", {"page": turn}, f"call_{turn}"))
        page = f"page {turn} holds {secrets.token_hex(size // 2)}"
        messages.append({"role": "tool", "tool_call_id": f"call_{turn}", "content": page})
    return Script("reader").conversation(messages).close()
