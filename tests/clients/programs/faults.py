"""python -m clients.programs.faults STORY: breaks our functions in turn while a story is recorded.

What is compared is the story's result, and every request that its server got.
"""

import asyncio
import http.client
import inspect
import io
import sys
import urllib.error
import urllib.request
from functools import cache, partial

import otel_replay
from support.injection import check
from support.provider import Provider, Reply, answer

OURS = (
    "otel_replay._instrumentors.http",
    "otel_replay._instrumentors.models",
    "otel_replay._instrumentors.common.credentials",
    "otel_replay._data.http",
    "otel_replay._data.aws_events",
)
PATHS = ("/plain", "/chunks", "/empty", "/moved", "/missing", "/cut")
QUESTION = {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": "Rain?"}]}


def serve(request):
    path = request.path.partition("?")[0]
    if path.endswith(("/completions", "/messages")):
        if b"outside" in request.body and b"drops" not in request.body:
            return answer(request, calls=[("outside", {"city": "Bern"})])
        return answer(request, "It rains.")
    if path.endswith(":generateContent"):
        call = {"functionCall": {"name": "outside", "args": {"city": "Bern"}}}
        part = {"text": "It rains."} if b"drops" in request.body else call
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    if path.startswith("/api/models/"):
        live = {"status": "live", "providerId": "org/small", "task": "text-classification"}
        return {
            "id": "org/small",
            "pipeline_tag": live["task"],
            "inferenceProviderMapping": {"hf-inference": live},
        }
    return {
        "chunks": Reply(iter([b"one\n", b"two\n", b"three\n"])),
        "empty": Reply(status=204),
        "moved": Reply(status=307, headers={"location": "/plain"}),
        "missing": Reply(b"no such thing", 404),
        "cut": Reply(iter([b"half"]), cut=True),
        "converse": Reply({"stopReason": "end_turn", "usage": {"inputTokens": 1}}),
    }.get(path.rpartition("/")[2]) or Reply(b"got " + request.body[:9])


def chunks(fail=False):
    yield b"first "
    if fail:
        raise KeyError("no more")
    yield b"second"


async def awaited(source):
    for chunk in source:
        yield chunk


def outcome(action, *args, **kwargs):
    try:
        return action(*args, **kwargs)
    except Exception as error:
        return type(error).__name__


async def aoutcome(action):
    try:
        return await action
    except Exception as error:
        return type(error).__name__


def through_httpx(name, url):
    with __import__(name).Client(base_url=url, follow_redirects=True, verify=False) as client:
        with client.stream("GET", "/chunks") as left:
            first = next(left.iter_raw())[:3]
        return [
            first,
            left.elapsed.days,
            client.post("/plain", content=chunks()).content,
            [outcome(lambda path: client.get(path).content, path) for path in PATHS],
            outcome(client.post, "/plain", content=chunks(fail=True)),
        ]


async def through_async_httpx(name, url):
    async def read(*args, **kwargs):
        return (await client.request(*args, **kwargs)).content

    async with __import__(name).AsyncClient(base_url=url, follow_redirects=True, verify=False) as client:
        return [
            await read("POST", "/plain", content=awaited(chunks())),
            [await aoutcome(read("GET", path)) for path in PATHS],
            await aoutcome(read("POST", "/plain", content=awaited(chunks(fail=True)))),
        ]


async def through_aiohttp(url):
    import aiohttp

    async def read(*args, **kwargs):
        async with session.request(*args, **kwargs) as response:
            return await response.read()

    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(total=3)) as session:
        async with session.get("/chunks") as left:
            first = await left.content.readline()
        return [
            first,
            await read("POST", "/plain", data=awaited(chunks())),
            await read("POST", "/moved", data=io.BytesIO(b"a file")),
            [await aoutcome(read("GET", path)) for path in PATHS],
            await aoutcome(read("POST", "/plain", data=awaited(chunks(fail=True)))),
        ]


def through_requests(url):
    import requests

    with requests.Session() as session:
        with session.get(f"{url}/chunks", stream=True) as left:
            first = next(left.iter_content(None))
        return [
            first,
            left.elapsed.days,
            session.post(f"{url}/plain", data=chunks()).content,
            session.post(f"{url}/moved", data=io.BytesIO(b"a file")).content,
            [outcome(lambda path: session.get(url + path).content, path) for path in PATHS],
            outcome(session.post, f"{url}/plain", data=chunks(fail=True)),
        ]


def through_urllib3(url):
    import urllib3

    with urllib3.PoolManager(maxsize=1, block=True, retries=urllib3.Retry(1)) as pool:
        sent = [pool.request("POST", f"{url}/moved", body=body) for body in (io.BytesIO(b"a file"), "text")]
        got = [outcome(lambda path: pool.request("GET", url + path).data, path) for path in PATHS]
        return [response.data for response in sent], got


def through_urllib(url):
    def read(path, body=None):
        try:
            response = urllib.request.urlopen(url + path, body)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.msg, response.read()

    bodies = (chunks(), io.BytesIO(b"a file"), b"bytes", chunks(fail=True))
    return [outcome(read, "/plain", body) for body in bodies], [outcome(read, path) for path in PATHS]


def through_http_client(url):
    def read(*args):
        conn.request(*args)
        return conn.getresponse().read()

    conn = http.client.HTTPConnection(url.removeprefix("http://"))
    seen = [read("POST", "/plain", body) for body in (chunks(), io.BytesIO(b"a file"), b"bytes")]
    conn.putrequest("POST", "/plain")
    conn.putheader("Content-Length", "18")
    conn.endheaders()
    conn.send(chunks())
    conn.send(io.BytesIO(b"a file"))
    seen += [conn.getresponse().read(), *(outcome(read, "GET", path) for path in PATHS)]
    conn.close()
    seen.append(outcome(read, "POST", "/plain", chunks(fail=True)))
    conn.sock.close()  # so that sending fails
    conn._HTTPConnection__state = http.client._CS_IDLE
    return [*seen, outcome(read, "POST", "/plain", b"bytes")]


@cache
def _aws(url, service):
    import boto3
    from botocore.config import Config

    config = Config(retries={"max_attempts": 0}, region_name="here")
    return boto3.client(
        service, endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b", config=config
    )


def through_botocore(url):
    s3 = _aws(url, "s3")
    return [
        s3.put_object(Bucket="bucket", Key="empty", Body=io.BytesIO(b"a file"))["ResponseMetadata"][
            "RetryAttempts"
        ],
        s3.get_object(Bucket="bucket", Key="chunks")["Body"].read(),
        outcome(s3.get_object, Bucket="bucket", Key="missing"),
        _aws(url, "bedrock-runtime").converse(modelId="nova:0", messages=[])["stopReason"],
    ]


tools_run = []


def outside(city: str) -> str:
    """Looks out of the window."""
    tools_run.append(city)
    return "drops"


async def through_openai(url):
    import openai

    settings = {"base_url": url, "max_retries": 0}
    with openai.OpenAI(
        api_key=lambda: "any", http_client=openai.DefaultHttpxClient(verify=False), **settings
    ) as client:
        whole = client.chat.completions.create(**QUESTION).choices[0].message.content
    http = openai.DefaultAsyncHttpxClient(verify=False)
    async with openai.AsyncOpenAI(api_key="any", http_client=http, **settings) as client:
        stream = await client.chat.completions.create(**QUESTION, stream=True)
        return whole, [chunk.choices[0].delta.content async for chunk in stream]


def through_anthropic(url):
    import anthropic

    http = anthropic.DefaultHttpxClient(verify=False)
    with anthropic.Anthropic(base_url=url, api_key="any", max_retries=0, http_client=http) as client:
        runner = client.beta.messages.tool_runner(**QUESTION, tools=[anthropic.beta_tool(outside)])
        return runner.until_done().content[0].text


@cache
def _gemini(url):
    from google import genai

    return genai.Client(api_key="any", http_options={"base_url": url})


def through_google_genai(url):
    return (
        _gemini(url).models.generate_content(model="any", contents="Rain?", config={"tools": [outside]}).text
    )


async def through_litellm(url):
    """Its call to Anthropic's messages is made in Rust."""
    import litellm

    asked = QUESTION | {"model": "anthropic/claude-sonnet-4-5", "api_base": url, "api_key": "any"}
    whole = await litellm.anthropic.messages.acreate(**asked)
    stream = await litellm.anthropic.messages.acreate(**asked, stream=True)
    return whole["content"], b"".join([event async for event in stream]).count(b"event:")


def through_huggingface_hub(url):
    from huggingface_hub import constants
    from huggingface_hub.inference._providers import _common, get_provider_helper

    constants.ENDPOINT = url
    _common._fetch_inference_provider_mapping.cache_clear()
    helper = get_provider_helper("hf-inference", "text-classification", "org/small")
    return _common._fetch_inference_provider_mapping("org/small"), helper._prepare_api_key("any")


STORIES = {
    "httpx": partial(through_httpx, "httpx"),
    "httpx2": partial(through_httpx, "httpx2"),
    "async_httpx": partial(through_async_httpx, "httpx"),
    "async_httpx2": partial(through_async_httpx, "httpx2"),
}


def main(name):
    story = STORIES.get(name) or globals()[f"through_{name}"]

    def scenario():
        provider.requests.clear()
        tools_run.clear()
        with otel_replay.record():
            result = story(provider.url)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        # A model's request may quote the random id of a tool call.
        sent = [(each.method, each.path, each.json.get("model") or each.body) for each in provider.requests]
        return result, sent, tools_run

    with Provider(serve) as provider:
        check(scenario, only=OURS)


if __name__ == "__main__":
    main(*sys.argv[1:])
