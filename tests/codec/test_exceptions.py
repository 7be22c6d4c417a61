"""Exceptions come back with their class, message and details."""

import asyncio
import io
import json
import sqlite3
import ssl
import subprocess
import threading
import urllib.error

import httpx
import httpx2
import openai
import pydantic
import pydantic_core
import pytest
import requests

from otel_replay._codec import dumps, loads, readable
from otel_replay.errors import Unstorable


class QuotaError(Exception):
    def __init__(self, account, *, limit):
        super().__init__(f"{account} is over {limit}")
        self.limit = limit


class PoolError(Exception):
    def __init__(self, lock):
        self.lock = lock

    def __str__(self):
        return f"locked: {self.lock.locked()}"


class Form(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    tags: list[str] = []
    name: str = ""
    code: str = ""

    @pydantic.field_validator("name")
    @classmethod
    def refuse(cls, name):
        raise ValueError("no names")

    @pydantic.field_validator("code")
    @classmethod
    def refuse_in_own_words(cls, code):
        raise pydantic_core.PydanticCustomError("bad_code", "{code} is unknown", {"code": code})


def caught(action):
    with pytest.raises(BaseException) as info:
        action()
    return info.value


ERRORS = [
    QuotaError("ann", limit=5),
    KeyError("a"),
    SystemExit(3),
    StopIteration(5),
    asyncio.CancelledError(),
    BlockingIOError(11, "busy", 7),
    ssl.SSLCertVerificationError(1, "bad certificate"),
    subprocess.CalledProcessError(2, ["ls"], b"out", b"err"),
    subprocess.TimeoutExpired("ls", 1.5),
    ExceptionGroup("two", [ValueError(1), ExceptionGroup("inner", [QuotaError("bo", limit=1)])]),
    caught(lambda: open("/no/such/file")),  # noqa: SIM115
    caught(lambda: b"\xff".decode()),
    caught(lambda: json.loads("{")),
    caught(lambda: compile("a b", "f.py", "exec")),
    caught(lambda: threading.Lock().nope),
    caught(lambda: sqlite3.connect("/no/such/folder/x.db")),
    caught(lambda: Form(age=0, tags=[1], name="x", code="z")),
    caught(lambda: Form.model_validate_json('{"tags": 1}')),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_exception_comes_back_exactly(error):
    lacks = []
    back = loads(dumps(error, lacks))
    assert lacks == []
    assert (type(back), str(back), repr(back)) == (type(error), str(error), repr(error))
    assert vars(back) == vars(error)
    for name in ("errno", "filename", "start", "lineno", "code", "value", "name"):
        assert getattr(back, name, None) == getattr(error, name, None)


def test_notes_and_causes_come_back():
    error = ValueError("outer")
    error.__cause__ = error.__context__ = KeyError("inner")
    error.add_note("while saving")
    back = loads(dumps(error))
    assert back.__notes__ == ["while saving"]
    assert back.__cause__ is back.__context__
    assert back.__cause__.args == ("inner",)
    assert back.__suppress_context__


def test_an_unstorable_attribute_costs_only_that_attribute():
    error = QuotaError("ann", limit=5)
    error.lock = threading.Lock()
    back = loads(dumps(error))
    assert (type(back), str(back), back.limit) == (QuotaError, "ann is over 5", 5)
    with pytest.raises(Unstorable, match="lock"):
        back.lock.acquire()


@pytest.mark.parametrize(
    "error",
    [
        ValueError(threading.Lock()),
        KeyError(threading.Lock()),
        PoolError(threading.Lock()),
        urllib.error.HTTPError("http://a", 404, "Not Found", {}, io.BytesIO()),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_message_made_from_an_unstorable_part_is_kept(error):
    back = loads(dumps(error))
    assert isinstance(back, type(error))
    assert (type(back).__name__, str(back)) == (type(error).__name__, str(error))


def test_a_cause_whose_class_is_not_loaded_does_not_hide_the_error():
    error = ValueError("outer")
    error.__cause__ = QuotaError("ann", limit=5)
    assert str(loads(dumps(error).replace(b"QuotaError", b"GoneError"))) == "outer"


def test_an_openai_error_keeps_its_request_and_response():
    def refuse(request):
        return httpx2.Response(429, headers={"Retry-After": "3"}, json={"error": {"code": "slow"}})

    http = httpx2.Client(transport=httpx2.MockTransport(refuse))
    client = openai.OpenAI(api_key="k", base_url="http://127.0.0.1:1", http_client=http, max_retries=0)
    error, lacks = caught(client.models.list), []
    data = dumps(error, lacks)
    back = loads(data)
    assert lacks == []
    assert (type(back), str(back), back.code) == (openai.RateLimitError, str(error), "slow")
    assert back.response.json() == error.response.json()
    assert back.response.headers["retry-after"] == "3"
    assert back.request is back.response.request
    assert b'"authorization":"bearer k"' in data.lower()
    assert readable(data)["__class__"] == "RateLimitError"


def test_the_errors_of_httpx_and_requests_keep_their_responses():
    response = httpx.Response(404, text="gone", request=httpx.Request("POST", "http://a/b", json={}))
    back = loads(dumps(caught(response.raise_for_status)))
    assert (back.response.text, back.request.url, back.request.content) == ("gone", "http://a/b", b"{}")

    response = requests.Response()
    response.status_code, response.raw = 500, io.BytesIO(b"oops")
    response.request = requests.Request("GET", "http://a/b").prepare()
    assert response.text == "oops"
    back = loads(dumps(caught(response.raise_for_status)))
    assert (back.response.status_code, back.response.text, back.request.url) == (500, "oops", "http://a/b")
