"""How a trace and a loaded tape grow with a run's length, however the agent manages its history."""

import json
import tempfile
import tracemalloc
import uuid

import httpx
import workloads
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_replay

POLICY = " ".join(workloads.pages(2))
SIZES = (200, 2000)
HISTORIES = {
    "resent whole": lambda turn, chats: chats[0],
    "system prompt changes every turn": lambda turn, chats: chats[0],
    "trimmed to 40 messages": lambda turn, chats: chats[0][-40:],
    "two conversations interleave": lambda turn, chats: chats[turn % 2],
}


def answer(request):
    call = {"id": f"call_{uuid.uuid1().hex}", "function": {"name": "search", "arguments": "{}"}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return httpx.Response(200, json={"id": call["id"], "model": "gpt-4o", "choices": [{"message": message}]})


def agent(style, turns):
    pages, chats = iter(workloads.pages(turns)), ([], [])
    search = otel_replay.tool(name="search")(lambda: next(pages))
    client = httpx.Client(transport=httpx.MockTransport(answer))
    with otel_replay.record() as run:
        for turn in range(turns):
            prompt = f"{POLICY} This is turn {turn if 'changes' in style else 0}."
            messages = [json.dumps({"role": "system", "content": prompt}), *HISTORIES[style](turn, chats)]
            body = f'{{"model": "gpt-4o", "messages": [{", ".join(messages)}], "temperature": 0}}'
            reply = client.post("http://127.0.0.1/v1/chat/completions", content=body).json()
            found = {"role": "tool", "tool_call_id": reply["id"], "content": search()}
            chats[turn % 2 if "two" in style else 0].extend(
                map(json.dumps, [reply["choices"][0]["message"], found])
            )
    return run.trace_id


def loaded_bytes(trace_id):
    tracemalloc.start()
    tape = otel_replay.load(trace_id)
    assert all(step.body for step in tape)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held


with tempfile.TemporaryDirectory() as store:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel_replay.instrument(tracer_provider=provider, store=store)
    loaded_bytes(agent("resent whole", 2))
    print("| History, 200 / 2,000 turns | OTLP protobuf, KB | loaded tape, MB |\n|---|---|---|")
    for style in HISTORIES:
        sent, held = [], []
        for turns in SIZES:
            exporter.clear()
            trace_id = agent(style, turns)
            sent.append(f"{encode_spans(exporter.get_finished_spans()).ByteSize() / 1e3:,.0f}")
            held.append(f"{loaded_bytes(trace_id) / 1e6:.1f}")
        print(f"| {style} | {' / '.join(sent)} | {' / '.join(held)} |", flush=True)
    otel_replay.uninstrument()
