"""Model calls: known by path and shape, since users run gateways, and described in GenAI's conventions."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import orjson

from otel_replay._data.aws_events import frames

# How a path ends, the operation, the provider whose API it is, and a field that the body must have.
# A wrong "model" would let a replay repeat a side effect, so the body must also name its model, unless
# the path does or the field is None: then no other API has such a path.
_ROUTES = (
    (r"/chat/completions", "chat", "openai", None),
    (r"/completions", "text_completion", "openai", "prompt"),
    (r"/responses(/compact)?", "chat", "openai", "input"),
    (r"/embeddings", "embeddings", "openai", "input"),
    (r"/moderations", "moderation", "openai", "input"),
    (r"/images/(generations|edits)", "generate_content", "openai", "prompt"),
    (r"/audio/(speech|transcriptions|translations)", "generate_content", "openai", None),
    (r"/messages", "chat", "anthropic", "messages"),
    (r"/messages/count_tokens", "count_tokens", "anthropic", "messages"),
    (r"/complete", "text_completion", "anthropic", "prompt"),
    (r"/api/chat", "chat", "ollama", "messages"),
    (r"/api/generate", "text_completion", "ollama", "prompt"),
    (r"/api/embed(dings)?", "embeddings", "ollama", "input|prompt"),
    (r"/v[12]/chat", "chat", "cohere", "messages?"),
    (r"/v1/generate", "text_completion", "cohere", "prompt"),
    (r"/v[12]/embed", "embeddings", "cohere", "texts|images|inputs"),
    (r"/rerank", "rerank", "cohere", "documents"),
    (r"/(?P<model>[^/]+):(streamG|g)enerateContent", "generate_content", "gcp.gemini", None),
    (r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)", "embeddings", "gcp.gemini", None),
    (r"/(?P<model>[^/]+):countTokens", "count_tokens", "gcp.gemini", None),
    (r"/models/(?P<model>[^/]+):predict", "generate_content", "gcp.vertex_ai", None),
    (r"/models/(?P<model>[^/]+):(streamR|r)awPredict", "chat", "gcp.vertex_ai", None),
    (r"/model/(?P<model>.+)/converse(-stream)?", "chat", "aws.bedrock", None),
    (r"/model/(?P<model>.+)/invoke(-with-response-stream)?", "generate_content", "aws.bedrock", None),
    (r"/models/(?P<model>.+)/pipeline/feature-extraction", "embeddings", "huggingface", None),
    (r"/hf-inference/models/(?P<model>[^/]+(/[^/]+)?)", "generate_content", "huggingface", None),
)
_HOSTS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "api.anthropic.com": "anthropic",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.cohere.com": "cohere",
    "api.cohere.ai": "cohere",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "router.huggingface.co": "huggingface",
}
_MODEL = re.compile(rb'"model"\s*:\s*"[^"]*"')
_MODEL_PART = re.compile(rb'; name="model"\r\n(?:.+\r\n)*\r\n(.{1,200})\r\n')

# Where responses keep their facts, and what each provider calls them.
_NESTS = {
    *("response", "message", "delta", "choices", "candidates", "x_groq", "usage", "usageMetadata"),
    *("meta", "billed_units", "amazon-bedrock-invocationMetrics"),
}
_FACTS = {
    "gen_ai.response.id": "responseId id",
    "gen_ai.response.model": "modelVersion model",
    "gen_ai.response.finish_reasons": "done_reason finishReason stopReason stop_reason finish_reason",
    "gen_ai.usage.input_tokens": """prompt_eval_count promptTokenCount inputTokenCount inputTextTokenCount
        inputTokens prompt_tokens input_tokens""",
    "gen_ai.usage.output_tokens": """eval_count candidatesTokenCount outputTokenCount outputTokens
        completion_tokens output_tokens""",
    "gen_ai.usage.cache_read.input_tokens": "cacheReadInputTokens cache_read_input_tokens",
    "gen_ai.usage.cache_creation.input_tokens": "cacheWriteInputTokens cache_creation_input_tokens",
}
_FIELDS = {field: attribute for attribute, fields in _FACTS.items() for field in fields.split()}
_FIELDS |= dict.fromkeys(_NESTS, "")
_COUNTS = {attribute for attribute in _FACTS if "usage" in attribute}
_CACHED = ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens")
_LAST_EVENTS = 3


@dataclass(slots=True, frozen=True, eq=False)
class Route:
    """A path at which a model may be called.

    Unless it is `certain`, a request's body must name a model and match `field` too.
    """

    attributes: dict[str, Any]
    field: re.Pattern[bytes]
    certain: bool

    def request(self, body: bytes | None) -> tuple[str, dict[str, Any]] | None:
        """Return the call's name and attributes, or None if the body shows that it is no model call."""
        if "gen_ai.request.model" in self.attributes:
            return _named(self, None)
        model = _model(body) if body else None
        if self.certain or (body and model is not None and self.field.search(body)):
            return _named(self, model)
        return None


@lru_cache(maxsize=256)
def _named(route: Route, model: str | None) -> tuple[str, dict[str, Any]]:
    attributes = route.attributes if model is None else route.attributes | {"gen_ai.request.model": model}
    name = f"{attributes['gen_ai.operation.name']} {attributes.get('gen_ai.request.model', '')}"
    return name.strip(), attributes


def route(host: str, path: str) -> Route | None:
    """Return the route that a POST to `path` may be. Where several fit, the longest ending wins."""
    found = [(match, *rest) for end, *rest in _ROUTES if (match := re.search(f"(?:{end})/?$", path))]
    if not found:
        return None
    match, operation, dialect, field = min(found, key=lambda each: each[0].start())
    provider = next((name for end, name in _HOSTS.items() if host.endswith(end)), None)
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider or dialect,
        "server.address": host,
    }
    if "model" in match.groupdict():
        attributes["gen_ai.request.model"] = unquote(match["model"])
    elif deployment := re.search(r"/openai/deployments/([^/]+)$", path[: match.start()]):
        attributes["gen_ai.provider.name"] = "azure.ai.openai"
        attributes["gen_ai.request.model"] = unquote(deployment[1])
    return Route(attributes, re.compile(f'"({field})"'.encode()), field is None)


def _model(body: bytes) -> str | None:
    """Return the model that a body names, if possible without parsing the conversation, which may be huge."""
    if body.startswith(b"--"):
        part = _MODEL_PART.search(body)
        return part[1].decode(errors="replace") if part else None
    # A piece that parses once it has its missing brace holds top-level fields, and no tool's "model".
    first = _MODEL.search(body, 0, 200)
    if first and (found := _top_level(body[: first.end()] + b"}")):
        return found
    last = body.rfind(b'"model"', -200_000)
    if last > 0 and (found := _top_level(b"{" + body[last:])):
        return found
    return _top_level.__wrapped__(body)


@lru_cache(maxsize=16)  # an agent sends the same tools on every turn
def _top_level(text: bytes) -> str | None:
    """Return the top-level "model" of a JSON object, if `text` is one and has it."""
    data = _parse(text)
    model = data.get("model") if type(data) is dict else None
    return model[:200] if type(model) is str else None


def _parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        return None


def response(body: bytes) -> dict[str, Any]:
    """Return the span attributes of a model's answer, be it whole or streamed."""
    found: dict[str, Any] = {}
    for event in _events(body):
        _collect(event, found)
    if reason := found.get("gen_ai.response.finish_reasons"):
        found["gen_ai.response.finish_reasons"] = (reason,)
    for cached in _CACHED:  # Anthropic and Bedrock leave these out
        if cached in found and "gen_ai.usage.input_tokens" in found:
            found["gen_ai.usage.input_tokens"] += found[cached]
    return found


def _collect(data: Any, found: dict[str, Any], depth: int = 0) -> None:
    """Add to `found` the facts in one event. The last count wins, and the first of any other fact."""
    if type(data) is list and data:
        data = data[0]
    if type(data) is not dict or depth > 4:
        return
    for key, value in data.items():
        if key not in _FIELDS:
            continue
        attribute, kind = _FIELDS[key], type(value)
        if not attribute:
            _collect(value, found, depth + 1)
        elif attribute in _COUNTS:
            if kind is int or kind is float:
                found[attribute] = int(value)
        elif kind is str and value and attribute not in found:
            found[attribute] = value[:200]


def _events(body: bytes) -> list[Any]:
    """Return the whole answer parsed, or else a stream's first event and its last ones."""
    if body.startswith(b"\0"):
        return [_parse(frame.event) for frame in _ends(list(frames(body)))]
    if not body.startswith((b"data:", b"event:")) and (whole := _parse(body)) is not None:
        return _ends(whole) if type(whole) is list else [whole]
    # An event is up to three lines: its name, its data and a blank.
    lines = (*body.split(b"\n", 3)[:3], *body.rsplit(b"\n", 3 * _LAST_EVENTS + 1)[1:])
    return [_parse(line.removeprefix(b"data:")) for line in lines if line.startswith((b"data:", b"{"))]


def _ends(events: list[Any]) -> list[Any]:
    return events[:1] + events[-_LAST_EVENTS:]
