"""What each application does for a question: ask the model, with a clock and an id, and call a tool."""

import datetime
import os
import uuid

import httpx

import otel_replay

MODEL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"


def trace():
    """What a service's own telemetry module does. `opentelemetry-instrument` does it instead."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@otel_replay.tool
def save(answer):
    assert "REPLAYING" not in os.environ
    return os.urandom(4).hex()


def prompt(question):
    content = f"{question} {datetime.datetime.now()} {uuid.uuid4()}"
    return {"model": "m", "messages": [{"role": "user", "content": content}]}


def conclude(question, response):
    answer = response.json()["choices"][0]["message"]["content"]
    receipt = save(answer)
    if question == "fail":
        raise LookupError("the wrong records")
    return {"answer": answer + os.environ.get("CHANGE", ""), "receipt": receipt, "id": str(uuid.uuid4())}


def ask(question):
    return conclude(question, httpx.post(MODEL, json=prompt(question), timeout=60))
