"""Secrets in streamed responses, and what secret managers return."""

import base64
import json
import struct
from zlib import crc32

import pytest

from otel_replay._redaction import Redactor, Rules

KEY = "sk-" + "q7Zr2LmX9vB4nT6yK1pW8dF3hJ5sC0aG"
SAID = f'Here:\n{KEY} and {{"password": "pä\\"ss"}}, from the-shop-token-1. Bye'
REDACTED = (
    'Here:\n__REDACTED_API_KEY__ and {"password": "__REDACTED_PASSWORD__"}, from __REDACTED_SHOP_TOKEN__. Bye'
)


def redactor(extra=None):
    return Redactor(Rules(extra, {"SHOP_TOKEN": "the-shop-token-1"}))


def cut(whole, size):
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def at_path(event, path):
    for key in path:
        event = event[key]
    return event


def sse(events):
    return b"".join(b"event: e\r\ndata: %b\r\n\r\n" % json.dumps(event).encode() for event in events)


def from_sse(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: ")]


def ndjson(events):
    return b"".join(json.dumps(event, separators=(",", ":")).encode() + b"\n" for event in events)


def from_ndjson(body):
    return [json.loads(line) for line in body.splitlines()]


def frames(events):
    body = b""
    headers = b"\x0b:event-type\x07\x00\x05chunk"
    for payload in ndjson(events).splitlines():
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", crc32(frame)) + headers + payload
        body += frame + struct.pack(">I", crc32(frame))
    return body


def from_frames(body):
    events = []
    while body:
        length, headers, check = struct.unpack_from(">III", body)
        assert check == crc32(body[:8])
        assert body[length - 4 : length] == struct.pack(">I", crc32(body[: length - 4]))
        events.append(json.loads(body[12 + headers : length - 4]))
        body = body[length:]
    return events


def wrapped_frames(events):
    return frames(
        {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "ab"} for event in events
    )


def from_wrapped_frames(body):
    return [json.loads(base64.b64decode(event["bytes"])) for event in from_frames(body)]


STREAMS = {
    "openai": (sse, from_sse, ["choices", 0, "delta", "content"]),
    "openai tool call": (sse, from_sse, ["choices", 0, "delta", "tool_calls", 0, "function", "arguments"]),
    "openai responses": (sse, from_sse, ["delta"]),
    "anthropic tool call": (sse, from_sse, ["delta", "partial_json"]),
    "gemini": (sse, from_sse, ["candidates", 0, "content", "parts", 0, "text"]),
    "gemini array": (
        lambda events: b"[%b]" % ",\r\n".join(json.dumps(event, indent=2) for event in events).encode(),
        json.loads,
        ["candidates", 0, "content", "parts", 0, "text"],
    ),
    "ollama": (ndjson, from_ndjson, ["message", "content"]),
    "bedrock converse": (frames, from_frames, ["delta", "text"]),
    "bedrock invoke": (wrapped_frames, from_wrapped_frames, ["delta", "text"]),
    "an unknown provider": (sse, from_sse, ["piece"]),
}


def event_of(path, text):
    for key in reversed(path):
        text = [text] if key == 0 else {key: text}
    return {**text, "id": "reply-1"}


@pytest.mark.parametrize("provider", STREAMS)
def test_a_secret_split_over_deltas_and_chunks_is_removed(provider):
    write, read, path = STREAMS[provider]
    for delta_size, chunk_size in [(1, 7), (4, 100_000), (11, 64), (36, 1)]:
        if provider == "an unknown provider" and delta_size > 20:
            continue
        parts = cut(write([event_of(path, text) for text in cut(SAID, delta_size)]), chunk_size)
        redacted = redactor().chunks(parts)
        events = read(b"".join(redacted))
        assert len(redacted) == len(parts)
        assert len(events) == len(cut(SAID, delta_size))
        assert "".join(at_path(event, path) for event in events) == REDACTED
        assert redactor().chunks(redacted) == redacted


@pytest.mark.parametrize("provider", STREAMS)
def test_a_clean_stream_comes_back_as_it_is(provider):
    write, _, path = STREAMS[provider]
    parts = cut(write([event_of(path, text) for text in cut("The task-force has no password.", 3)]), 50)
    assert redactor().chunks(parts) is parts


def test_interleaved_choices_are_each_put_together():
    events = [{"delta": {"content": text}, "index": index} for text in cut(SAID, 5) for index in (0, 1)]
    redacted = from_sse(redactor().chunks([sse(events)])[0])
    for index in (0, 1):
        assert "".join(event["delta"]["content"] for event in redacted[index::2]) == REDACTED


def test_events_that_repeat_the_whole_text_are_not_run_together():
    text = f"Use {KEY}"
    events = [{"type": "response.output_text.delta", "delta": piece} for piece in cut(text, 4)]
    events += [{"type": f"response.{what}.done", "text": text} for what in ("output_text", "content_part")]
    redacted = from_sse(redactor().chunks([sse(events)])[0])
    assert [event["text"] for event in redacted[-2:]] == ["Use __REDACTED_API_KEY__"] * 2


def test_plain_text_events_are_put_together():
    body = b"".join(b"data: %b\n\n" % piece.encode() for piece in cut(f"a {KEY} b", 4))
    redacted = redactor().chunks([body])[0]
    assert redacted.replace(b"data: ", b"").replace(b"\n", b"") == b"a __REDACTED_API_KEY__ b"


@pytest.mark.parametrize("extra", [r"ann@\w+", lambda text: text.replace("ann@home", "__REDACTED_CUSTOM__")])
def test_the_users_own_rules_see_a_streamed_text_whole(extra):
    body = sse({"content": piece} for piece in cut("é to ann@home\n", 3))
    redacted = from_sse(redactor(extra).chunks([body])[0])
    assert "".join(event["content"] for event in redacted) == "é to __REDACTED_CUSTOM__\n"


def test_a_frame_that_was_cut_short_gives_nothing_away():
    body = frames([{"text": "Hello "}, {"text": KEY}])[:-8]
    assert KEY[:12].encode() not in redactor().chunks([body])[0]


def b64(text):
    return base64.b64encode(text.encode()).decode()


HIDDEN = "__REDACTED_SECRET__"
AWS = "POST secretsmanager.eu-west-1.amazonaws.com/"
MANAGERS = {
    "secrets manager": (AWS, "secretsmanager.GetSecretValue", lambda v: {"Name": "db", "SecretString": v}),
    "structured": (
        AWS,
        "secretsmanager.GetSecretValue",
        lambda v: {"SecretString": json.dumps({"login": v, "host": "db.test", "port": 5432})},
    ),
    "binary": (
        AWS,
        "secretsmanager.BatchGetSecretValue",
        lambda v: {"SecretValues": [{"SecretBinary": b64(v)}]},
    ),
    "parameter store": (
        "POST localhost/",
        "AmazonSSM.GetParameters",
        lambda v: {"Parameters": [{"Type": "SecureString", "Value": v}, {"Type": "String", "Value": "eu"}]},
    ),
    "vault": (
        "GET vault.test/v1/kv/data/db",
        "",
        lambda v: {"lease_duration": 0, "data": {"data": {"x": v}, "metadata": {"created_time": "2026"}}},
    ),
    "azure": ("GET shop.vault.azure.net/secrets/db/", "", lambda v: {"value": v, "id": "db"}),
    "google": (
        "GET secretmanager.googleapis.com/v1/projects/p/secrets/db/versions/latest:access",
        "",
        lambda v: {"name": "db", "payload": {"data": b64(v)}},
    ),
    "kubernetes": ("GET k8s.test/api/v1/namespaces/a/secrets/db", "", lambda v: {"data": {"x": b64(v)}}),
}


@pytest.mark.parametrize("manager", MANAGERS)
def test_what_a_secret_manager_returns_is_removed_and_remembered(manager):
    target, operation, reply = MANAGERS[manager]
    run, headers = redactor(), [("X-Amz-Target", operation)]
    parts = run.response(cut(json.dumps(reply("open sesame, friend")).encode(), 30), target, headers)
    assert json.loads(b"".join(parts)) == reply(HIDDEN)
    assert run.text("say open sesame, friend") == f"say {HIDDEN}"
    assert redactor().response(parts, target, headers) == parts


def test_googles_checksum_is_that_of_the_placeholder():
    reply = {"payload": {"data": b64("123456789"), "dataCrc32c": str(0xE3069283)}}
    [body] = redactor().response([json.dumps(reply).encode()], MANAGERS["google"][0])
    assert json.loads(body)["payload"] == {"data": b64(HIDDEN), "dataCrc32c": "1107451237"}


def test_the_same_reply_from_another_service_is_ordinary():
    parts = [b'{"value": "open sesame, friend", "data": {"x": "eA=="}}']
    assert redactor().response(parts, "GET shop.test/v1/secrets/db") is parts


def test_text_that_a_generator_yields_in_pieces_is_seen_whole():
    parts = redactor().items([json.dumps(piece).encode() for piece in cut(SAID, 6)])
    assert "".join(map(json.loads, parts)) == REDACTED


def test_records_that_a_generator_yields_are_not_run_together():
    lines = [f"The first line ends with {KEY}", "and the second line is an ordinary one"]
    parts = redactor().items([json.dumps(line).encode() for line in lines] + [b"7"])
    assert list(map(json.loads, parts)) == ["The first line ends with __REDACTED_API_KEY__", lines[1], 7]


def test_a_secret_split_over_the_chunks_of_a_pipe_is_removed():
    assert b"".join(redactor().items(cut(SAID.encode(), 30))).decode() == REDACTED
