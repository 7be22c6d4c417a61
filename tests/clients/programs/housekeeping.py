"""A server that does one-time work on its first request, and a program that sends telemetry."""

import json
import urllib.request

import httpx
import requests
from clients.programs import QUESTION, URL

_warm = {}


def _request():
    """The client's import, its look at the platform and a token are all paid for once."""
    import openai

    if not _warm:
        grant = {"grant_type": "client_credentials", "client_secret": "hunter2hunter2"}
        token = requests.post(f"{URL}/oauth/token", data=grant).json()["access_token"]
        httpx.get(f"{URL}/computeMetadata/v1/instance/service-accounts/default/token").json()["access_token"]
        _warm["client"] = openai.OpenAI(base_url=URL, api_key=token)
    return _warm["client"].chat.completions.create(model="any", messages=[QUESTION])


def _telemetry():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

    class Homemade(SpanExporter):
        def export(self, spans):
            urllib.request.urlopen(f"{URL}/homemade", spans[0].to_json().encode()).close()

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
    provider.add_span_processor(SimpleSpanProcessor(Homemade()))
    provider.get_tracer("program").start_span("work").end()
    sent = [
        requests.post(
            f"{URL}/api/7/envelope/", b"{}", headers={"content-type": "application/x-sentry-envelope"}
        ),
        requests.post(f"{URL}/runs/batch", json={}, headers={"user-agent": "langsmith-py/0.1"}),
        httpx.post(f"{URL}/v1/traces/ingest", json={"data": []}),
    ]
    return [[each.status_code for each in sent], httpx.get(f"{URL}/work").json()]


def _lookalikes():
    """The program's own calls, at paths that telemetry and models use too."""
    calls = {
        "/v1/logs": {"line": 1},
        "/runs": {"job": "langsmith"},
        "/clients": {"grant_type": "client_credentials"},
        "/v1/messages": {"to": "a@example.com", "text": "Hi"},
    }
    return [httpx.post(URL + path, content=json.dumps(body)).json() for path, body in calls.items()]


SCENARIOS = {"first": _request, "second": _request, "third": _request}
SCENARIOS |= {"telemetry": _telemetry, "lookalikes": _lookalikes}
