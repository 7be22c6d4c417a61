"""The same requests through each HTTP client."""

import asyncio
import contextlib
import gzip
import http.client
import io
import os
import socket
import urllib.error
import urllib.request
import uuid
from functools import partial

import aiohttp
import httpx
import httpx2
import requests
import urllib3
from clients.programs import URL, outcome

HOST = URL.removeprefix("http://")
PATHS = ("/json", "/gzip", "/empty", "/binary", "/chunks", "/missing", "/moved", "/cut", "/short")


def _generated():
    yield b"first "
    yield b"second"


def _failing():
    yield b"first "
    raise KeyError("no more")


def _huge():
    return (bytes([n]) * (1 << 20) for n in range(10))


async def _awaited(chunks):
    for chunk in chunks:
        yield chunk


async def _aoutcome(action):
    try:
        return await action
    except Exception as error:
        return f"raised {type(error).__name__}"


def _unused_port():
    """An address of our own at which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{bound.getsockname()[1]}"


DEAD = os.environ["DEAD_SERVER"] = _unused_port()  # a fork sends cookies only to a server that is named


def _seen(response):
    return [response.status_code, response.content, sorted(response.headers.items()), dict(response.cookies)]


def _through_httpx(library):
    with library.Client(base_url=URL, follow_redirects=True) as client:
        with client.stream("GET", "/chunks") as response:
            first = next(response.iter_raw())
        return [
            first[:3],
            *(outcome(lambda path=path: _seen(client.get(path))) for path in PATHS),
            _seen(client.head("/json")),
            _seen(client.post("/size", files={"file": ("a.bin", io.BytesIO(b"\0\xff"))}, data={"a": "b"})),
            _seen(client.post("/echo", content=_generated())),
            _seen(client.post("/size", content=_huge())),
            _seen(client.post("/size", content=gzip.compress(b"{}"), headers={"content-encoding": "gzip"})),
            outcome(lambda: client.post("/echo", content=_failing())),
            outcome(lambda: client.get("/slow", timeout=0.05)),
            outcome(lambda: client.get(f"http://{DEAD}")),
        ]


async def _through_async_httpx(library):
    async def get(*args, **kwargs):
        return _seen(await client.get(*args, **kwargs))

    async with library.AsyncClient(base_url=URL, follow_redirects=True) as client:
        return [
            *[await _aoutcome(get(path)) for path in PATHS],
            _seen(await client.post("/size", files={"file": b"\0\xff"})),
            _seen(await client.post("/echo", content=_awaited(_generated()))),
            await _aoutcome(client.post("/echo", content=_awaited(_failing()))),
            await _aoutcome(get("/slow", timeout=0.05)),
            await _aoutcome(get(f"http://{DEAD}")),
        ]


def _through_requests():
    with requests.Session() as session:
        with session.get(f"{URL}/chunks", stream=True) as response:
            first = next(response.iter_content(None))
        return [
            first,
            *(outcome(lambda path=path: _seen(session.get(URL + path))) for path in PATHS),
            [len(chunk) for chunk in session.get(f"{URL}/chunks", stream=True).iter_content(None)],
            dict(session.cookies),
            _seen(session.head(f"{URL}/json")),
            _seen(session.post(f"{URL}/size", files={"file": b"\0\xff"})),
            _seen(session.post(f"{URL}/echo", data=_generated())),
            _seen(session.post(f"{URL}/echo", data=io.BytesIO(b"a file"))),
            _seen(session.post(f"{URL}/size", data=_huge())),
            _seen(session.get("http://example.invalid/json", proxies={"http": URL})),
            outcome(lambda: session.post(f"{URL}/echo", data=_failing())),
            outcome(lambda: session.get(f"{URL}/slow", timeout=0.05)),
            outcome(lambda: session.get(f"http://{DEAD}")),
        ]


def _through_urllib3():
    def seen(*args, **kwargs):
        response = pool.request(*args, **kwargs)
        return [
            response.status,
            response.reason,
            response.data,
            response.data,
            sorted(response.headers.items()),
        ]

    with urllib3.PoolManager(maxsize=1, block=True, retries=urllib3.Retry(2, status_forcelist=[503])) as pool:
        return [
            *(outcome(partial(seen, "GET", URL + path)) for path in (*PATHS, "/busy")),
            seen("POST", f"{URL}/size", fields={"file": ("a", b"\0")}),
            seen("POST", f"{URL}/echo", body="text é"),
            outcome(partial(seen, "GET", f"http://{DEAD}")),
        ]


def _through_urllib():
    def seen(url, *args, **kwargs):
        try:
            response = urllib.request.urlopen(url, *args, **kwargs)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return [
                response.status,
                response.msg,
                response.readline(),
                response.read(),
                response.headers.items(),
            ]

    return [
        *(outcome(partial(seen, URL + path)) for path in PATHS),
        seen(f"{URL}/echo", b"bytes"),
        seen(f"{URL}/echo", _generated()),
        seen(f"{URL}/echo", io.StringIO("é")),
        outcome(partial(seen, f"{URL}/slow", timeout=0.05)),
        outcome(partial(seen, f"http://{DEAD}")),
    ]


def _through_http_client():
    def seen(*args, conn=None):
        conn = conn or shared
        conn.request(*args)
        response = conn.getresponse()
        return [response.status, response.read(), response.getheaders()]

    with contextlib.closing(http.client.HTTPConnection(HOST)) as shared:
        shared.connect()
        return [
            *(seen("GET", path) for path in PATHS[:-2]),
            seen("POST", "/echo", b"bytes"),
            seen("POST", "/echo", _generated()),
            outcome(partial(seen, "GET", "/cut")),
            outcome(partial(seen, "POST", "/", b"bytes", conn=http.client.HTTPConnection(DEAD))),
        ]


async def _through_aiohttp():
    async def seen(method, path, **kwargs):
        async with session.request(method, path, **kwargs) as response:
            cookies = {name: cookie.value for name, cookie in response.cookies.items()}
            return [response.status, await response.read(), list(response.headers.items()), cookies]

    async def chunks():
        async with session.get(f"{URL}/chunks") as response:
            whole, sizes = b"", []
            async for chunk, ended in response.content.iter_chunks():
                whole += chunk
                if ended:
                    sizes.append(len(whole))
            return sorted(set(sizes))  # aiohttp tells of the last end twice if the stream's end comes late

    form = aiohttp.FormData()
    form.add_field("file", io.BytesIO(b"\0\xff"), filename="a.bin")
    async with aiohttp.ClientSession() as session:
        async with session.get(f"{URL}/chunks") as response:
            first = await response.content.readline()
        return [
            first,
            await chunks(),
            *[await _aoutcome(seen("GET", URL + path)) for path in PATHS],
            await seen("GET", f"{URL}/empty"),  # again, since empty bodies share one reader
            await seen("GET", f"{URL}/gzip", auto_decompress=False),
            await seen("POST", f"{URL}/echo", json={"a": 1}),
            await seen("POST", f"{URL}/size", data=form),
            await seen("POST", f"{URL}/echo", data=_awaited(_generated())),
            await _aoutcome(seen("POST", f"{URL}/echo", data=_awaited(_failing()))),
            await _aoutcome(seen("GET", f"{URL}/slow", timeout=aiohttp.ClientTimeout(total=0.05))),
            await _aoutcome(asyncio.wait_for(seen("GET", f"{URL}/slow"), 0.05)),
            await _aoutcome(seen("GET", f"http://{DEAD}")),
        ]


def _through_boto3():
    import boto3
    from botocore.config import Config

    def client(service, url=URL):
        config = Config(retries={"max_attempts": 0}, region_name="here")
        return boto3.client(
            service, endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b", config=config
        )

    s3, deletion = client("s3"), {"Delete": {"TableName": "rows", "Key": {"id": {"N": "1"}}}}
    return [
        s3.put_object(Bucket="bucket", Key="empty", Body=io.BytesIO(b"x" * 50_000)),
        s3.get_object(Bucket="bucket", Key="binary")["Body"].read(),
        client("dynamodb").transact_write_items(TransactItems=[deletion]),  # it makes up a token
        outcome(lambda: s3.get_object(Bucket="bucket", Key="missing")),
        outcome(client("s3", f"http://{DEAD}").list_buckets),
    ]


def _durations_and_ids():
    def stamped():
        yield uuid.uuid4().hex.encode()

    return [
        httpx.get(f"{URL}/json").elapsed,
        httpx2.get(f"{URL}/json").elapsed,
        requests.get(f"{URL}/json").elapsed,
        httpx.post(f"{URL}/echo", content=stamped()).text,
        requests.post(f"{URL}/echo", data=stamped()).text,
    ]


SCENARIOS = {
    "httpx": partial(_through_httpx, httpx),
    "httpx2": partial(_through_httpx, httpx2),
    "httpx async": partial(_through_async_httpx, httpx),
    "httpx2 async": partial(_through_async_httpx, httpx2),
    "requests": _through_requests,
    "urllib3": _through_urllib3,
    "urllib": _through_urllib,
    "http.client": _through_http_client,
    "aiohttp": _through_aiohttp,
    "boto3": _through_boto3,
    "durations and ids": _durations_and_ids,
}
