import json

import agent
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path
from opentelemetry.instrumentation.django import DjangoInstrumentor

import otel_replay


def ask(request):
    return JsonResponse(agent.ask(json.loads(request.body)["question"]))


def stream(request):
    question = json.loads(request.body)["question"]
    return StreamingHttpResponse(agent.ask(question)["answer"] for _ in range(2))


urlpatterns = [path("ask", ask), path("stream", stream)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], MIDDLEWARE=[])
agent.trace()
DjangoInstrumentor().instrument()
otel_replay.instrument()
app, asgi = get_wsgi_application(), get_asgi_application()
