"""Clients, requests, responses and errors copy and pickle as they do without us, and keep their quirks."""

import copy
import gc
import http.client
import pickle
import urllib.request
from datetime import timedelta
from unittest import mock

import cloudpickle
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3

import otel_replay
from support.provider import Provider, Reply

WAYS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
}
QUESTION = {"model": "any", "messages": [{"role": "user", "content": "Rain?"}]}


@pytest.fixture
def url():
    otel_replay.uninstrument()
    with Provider(lambda request: Reply(b"no", 404) if request.path == "/missing" else None) as provider:
        yield provider.url
    otel_replay.uninstrument()


def raised(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.value


def objects(url):
    for library in httpx, httpx2:
        with library.Client(verify=False) as client:
            response = client.post(f"{url}/missing", content=iter([b"streamed"]))
            yield from (client, client.send, response, response.request, raised(response.raise_for_status))
            with client.stream("GET", url) as unread:
                yield unread
    with requests.Session() as session:
        response = session.post(f"{url}/missing", data=b"whole")
        yield from (session, response, response.request, response.raw, raised(response.raise_for_status))
        yield from (
            session.get(url, stream=True),
            requests.Response(),
            requests.Response.__new__(requests.Response),
        )
    with urllib3.PoolManager() as pool:
        yield pool.request("GET", url)
    request = urllib.request.Request(url, [b"streamed"])
    with urllib.request.urlopen(request) as response:
        yield from (request, response)
    conn = http.client.HTTPConnection(url.removeprefix("http://"))
    conn.request("POST", "/", [b"never answered"])
    conn.close()
    yield from (conn, conn.send, http.client.HTTPConnection.send)
    with openai.OpenAI(base_url=url, api_key="any") as client:
        raw = client.chat.completions.with_raw_response.create(**QUESTION)
        yield from (raw.http_response.request, raw.http_response, raw.parse())


def outcomes(url):
    found = []
    for value in objects(url):
        for name, way in WAYS.items():
            try:
                made = way(value)
                outcome = type(made).__name__, sorted(getattr(made, "__dict__", ()))
            except Exception as error:
                outcome = type(error).__name__
            is_method = callable(value)  # a wrapper of ours has a __wrapped__
            found.append((type(value).__name__, name, outcome[0] if is_method else outcome))
    gc.collect()
    return found


# A copy that fails leaves half an object behind, whose finaliser complains with or without us.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_each_copies_and_pickles_the_same_in_a_recording_and_in_its_replay(url):
    bare = outcomes(url)
    with otel_replay.record() as run:
        assert outcomes(url) == bare
    with otel_replay.replay(run.trace_id):
        replayed = outcomes(url)
    # Where only a real socket keeps a thing from being copied, a replay may copy it.
    copied = [place for place, (*_, outcome) in enumerate(bare) if isinstance(outcome, tuple)]
    assert [replayed[place][2][0] for place in copied] == [bare[place][2][0] for place in copied]


@pytest.mark.parametrize("value", [None, 1.5, timedelta(days=400_000, microseconds=1)])
def test_a_response_keeps_whatever_duration_the_program_gives_it(url, value):
    with otel_replay.record():
        for response in requests.Response(), httpx.Response(200):
            response.elapsed = value
            assert response.elapsed is value


def test_the_duration_of_a_requests_response_can_be_mocked_and_deleted(url):
    with otel_replay.record():
        response = requests.Response()
        with mock.patch.object(response, "elapsed", "mocked"):
            assert response.elapsed == "mocked"
        assert response.elapsed == timedelta(0)
        del response.elapsed
        assert not hasattr(response, "elapsed")
