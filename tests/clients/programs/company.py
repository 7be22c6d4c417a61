"""A program whose clients are also traced or mocked by other libraries."""

import httpx
import openai
import requests
import respx
from clients.programs import QUESTION, URL
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

_spans, _provider = InMemorySpanExporter(), TracerProvider()
_provider.add_span_processor(SimpleSpanProcessor(_spans))
for _instrumentor in (HTTPXClientInstrumentor, OpenAIInstrumentor, RequestsInstrumentor):
    _instrumentor().instrument(tracer_provider=_provider)


def _ask(**settings):
    client = openai.OpenAI(base_url=URL, api_key="any")
    return client.chat.completions.create(model="any", messages=[QUESTION], **settings)


def traced():
    seen = [_ask(), list(_ask(stream=True)), requests.get(URL).json(), httpx.get(URL).json()]
    # A replayed request never reaches httpx's transport, where its span would start.
    scopes = [span.instrumentation_scope.name for span in _spans.get_finished_spans()]
    return [seen, len([scope for scope in scopes if "httpx" not in scope])]


def untraced():
    with suppress_instrumentation():
        return [_ask(), httpx.post(URL).json()]


def mocked():
    with respx.mock(assert_all_called=False) as router:
        router.get(f"{URL}/mocked").respond(json={"mocked": True})
        router.get(f"{URL}/real").pass_through()
        seen = [httpx.get(f"{URL}/{path}").json() for path in ("mocked", "real")]
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(201, text="made up"))) as client:
        return [*seen, client.post(URL, content=iter([b"streamed"])).text]


def calls_its_own_application():
    def application(environ, start_response):
        start_response("200 OK", [])
        return [_ask().id.encode()]

    with httpx.Client(transport=httpx.WSGITransport(application)) as client:
        return client.get("http://application/").text
