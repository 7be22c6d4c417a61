"""How a request is recognised and keyed."""

import base64
import gzip
import json

import pytest
from clients.dialects import DATA, NO_DATA, exchanges

from otel_replay._data import http
from otel_replay._instrumentors.http.keys import LARGEST_UPLOAD, describe_request
from otel_replay._instrumentors.http.uploads import Upload
from otel_replay._record.scrub import Scrubber
from otel_replay._redaction import Redactor, Rules
from otel_replay.tape import Step

CAR = {"type": "tool_use", "input": {"model": "Civic"}}
LONG = [{"role": "user", "content": "x" * 300_000}]


def post(path, body, host="example.com", port=None, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return describe_request(
        "POST", host, port, path, [(k.replace("_", "-"), v) for k, v in headers.items()], content
    )


@pytest.mark.parametrize(
    "body",
    [
        {"model": "big", "messages": [CAR]},
        {"messages": [CAR], "model": "big"},
        {"messages": [CAR, *LONG], "model": "big", "tools": [CAR, {"required": ["model"]}]},
        {"messages": LONG, "model": "big", "system": LONG},
        {"messages": ['"model": "quoted"'], "model": "big", "system": '"model": "quoted"'},
    ],
)
def test_the_name_has_the_model_that_is_asked_wherever_it_stands(body):
    assert post("/gateway/v1/messages", body).name == "chat big"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v3/example.com/messages", {"to": "a@example.com", "messages": [CAR]}),
        ("/survey/responses", {"model": "Civic", "stars": 4}),
        ("/tasks/7/complete", {}),
        ("/api/chat", b"\xff"),
    ],
)
def test_a_path_alone_makes_no_model_call(path, body):
    call = post(path, body)
    assert (call.kind, call.read_only) == ("http", False)


def test_the_host_counts_unless_it_is_a_model_or_loopback():
    assert post("/a?b=c", b"", port=8443).target == "POST example.com:8443/a?b=c"
    assert post("/a?b=c", b"", port=443).name == "POST example.com/a"
    assert {post("/a", b"", host, 5000).target for host in ("localhost", "127.0.0.2", "::1")} == {"POST /a"}
    assert post("/v1/chat/completions", {"model": "big"}).target == "POST /v1/chat/completions"


def test_a_compressed_request_is_keyed_by_its_content():
    call = post("/v1/chat/completions", gzip.compress(b'{"model": "big"}'), content_encoding="gzip")
    assert (call.name, call.body) == ("chat big", b'{"model": "big"}')


def test_a_huge_upload_has_one_short_key_whatever_its_boundary_and_chunks():
    def key(boundary, size, last=b"end"):
        body = b"".join([b"--", boundary, b"\r\n", b"data " * (LARGEST_UPLOAD // 5 - 3)] * 2) + last
        headers = [("Content-Type", f"multipart/form-data; boundary={boundary.decode()}")]
        call = describe_request("POST", "example.com", None, "/", headers, None if size else body)
        if size:
            Upload(call).drain(body[start : start + size] for start in range(0, len(body), size))
        return call.body

    assert key(b"a" * 32, 0) == key(b"b" * 32, LARGEST_UPLOAD + 30) == key(b"c" * 20, 4096)
    assert key(b"a" * 32, 4096, b"other") != key(b"a" * 32, 4096)
    assert len(key(b"a" * 32, 4096)) < 100_000


@pytest.mark.parametrize(
    ("body", "acts"),
    [
        ({"tools": [{"type": "function"}, {"name": "mine"}, {"type": "web_search_20250305"}]}, False),
        ({"tools": [{"functionDeclarations": []}]}, False),
        ({"toolConfig": {"tools": [{"toolSpec": {}}]}}, False),
        ({"tools": [{"type": "mcp"}]}, True),
        ({"tools": [{"type": "invented_next_year"}]}, True),
        ({"tools": [{"mcpServers": []}]}, True),
        ({"mcp_servers": [{"name": "mail"}]}, True),
        ({"prompt": {"id": "stored"}}, True),
    ],
)
def test_hosted_tools_are_told_from_the_programs_own(body, acts):
    assert http.lets_provider_act(json.dumps(body).encode()) is acts


@pytest.mark.full
@pytest.mark.skipif(not DATA, reason=NO_DATA)
def test_real_answers_give_their_token_counts():
    missed = set()
    for exchange in exchanges():
        call = post(exchange["path"], base64.b64decode(exchange["request_base64"]))
        head = http.Head(exchange["status"], list(exchange["headers"].items()))
        parts = [head.dumps(), base64.b64decode(exchange["response_base64"])]
        step, scrubber = Step(1, call.kind, "", "", list, parts, http=True), Scrubber(Redactor(Rules()))
        scrubber.request(step, call)
        scrubber.result(step, call)
        found, answer = step.attributes, http.body(parts)
        assert ("error.type" in found) is (head.status >= 400)
        counted = any(
            b'"%b":' % name in answer for name in (b"prompt_tokens", b"input_tokens", b"inputTokens")
        )
        if counted and "/threads" not in exchange["path"] and "gen_ai.usage.input_tokens" not in found:
            missed.add((exchange["provider"], exchange["path"], call.kind))
    assert missed == set()
