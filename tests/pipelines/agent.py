"""A support agent with a tool that leaves a mark. Usage: agent.py openai|anthropic [fail]"""

import json
import os
import random
import sys
import uuid
from datetime import datetime

import otel_replay

if endpoint := os.environ.get("ZIPKIN_ENDPOINT"):
    from opentelemetry.exporter.zipkin.json import ZipkinExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ZipkinExporter(endpoint=endpoint)))
    otel_replay.instrument(tracer_provider=provider)

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


@otel_replay.tool
def refund(order):
    with open("refunds.log", "a") as log:
        print(order, file=log)
    return {"order": order, "receipt": os.urandom(6000).hex(), "note": "remboursé ✓"}


def with_openai(messages):
    import openai

    client = openai.OpenAI()
    tools = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
    while True:
        reply = (
            client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        )
        messages.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return
        for call in reply.tool_calls:
            result = json.dumps(refund(**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def with_anthropic(messages):
    import anthropic

    client = anthropic.Anthropic()
    tools = [{"name": "refund", "input_schema": SCHEMA}]
    while True:
        reply = client.messages.create(model="claude", max_tokens=99, messages=messages, tools=tools)
        messages.append({"role": "assistant", "content": reply.model_dump(exclude_none=True)["content"]})
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(refund(**call.input))}
            for call in reply.content
            if call.type == "tool_use"
        ]
        if not results:
            return
        messages.append({"role": "user", "content": results})


with otel_replay.record("Support") as run:
    print("trace", run.trace_id, file=sys.stderr)
    messages = [{"role": "user", "content": f"At {datetime.now()}, ticket {uuid.uuid4()}: {random.random()}"}]
    {"openai": with_openai, "anthropic": with_anthropic}[sys.argv[1]](messages)
    print(json.dumps(messages))
    if "fail" in sys.argv:
        raise ValueError("refunded the wrong order")
