"""Each kind of streamed body through each client. A scenario returns what was asked of the body, and when."""

import asyncio
import http.client
import io
import urllib.request
from functools import partial

import aiohttp
import httpx
import requests
import urllib3
from clients.programs import URL

HOST = URL.removeprefix("http://")


class LoggedFile(io.BytesIO):
    def __init__(self, log):
        super().__init__(b"0123456789" * 4000)
        self.log = log

    def read(self, *size):
        self.log.append(["read", *size])
        return super().read(*size)

    def seek(self, *place):
        self.log.append(["seek", *place])
        return super().seek(*place)


class Reusable:
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        self.log.append("iter")
        return iter([b"once ", b"more"])


def reused_buffer(log):
    buffer = bytearray(3)
    for letter in b"abc":
        buffer[:] = [letter] * 3
        log.append(letter)
        yield buffer


def failing(log):
    log.append("started")
    yield b"first "
    raise FileNotFoundError("no more")


def with_nothing(log):
    yield from (b"some", b"", None, b"thing")


def text_file(log):
    return io.StringIO("café")


BODIES = (LoggedFile, Reusable, reused_buffer, failing, with_nothing, text_file)


async def awaited(chunks):
    for chunk in chunks:
        yield chunk


def _httpx(path, body):
    return httpx.post(URL + path, content=body, follow_redirects=True, verify=False).content


def _async_httpx(path, body):
    async def post():
        async with httpx.AsyncClient(follow_redirects=True, verify=False) as client:
            return (await client.post(URL + path, content=awaited(body))).content

    return asyncio.run(post())


def _aiohttp(path, body):
    async def post():
        data = body if isinstance(body, io.IOBase) else awaited(body)
        async with aiohttp.ClientSession() as session, session.post(URL + path, data=data) as response:
            return await response.read()

    return asyncio.run(post())


def _requests(path, body):
    return requests.post(URL + path, data=body).content


def _urllib3(path, body):
    with urllib3.PoolManager() as pool:
        return pool.request("POST", URL + path, body=body).data


def _urllib(path, body):
    with urllib.request.urlopen(URL + path, body) as response:
        return response.read()


def _http_client(path, body):
    conn = http.client.HTTPConnection(HOST, blocksize=7000)
    try:
        conn.request("POST", path, body)
        return conn.getresponse().read()
    finally:
        conn.close()


def _sent_by_hand(path, body):
    conn = http.client.HTTPConnection(HOST, blocksize=7000)
    try:
        conn.putrequest("POST", path)
        conn.putheader("Content-Length", "4")
        conn.putheader("Connection", "close")
        conn.endheaders()
        conn.send(body)
        return conn.getresponse().read()
    finally:
        conn.close()


def _story(post, paths, bodies=BODIES):
    seen = {}
    for path in paths:
        for make in bodies:
            log = []
            try:
                answer = post(path, make(log))
            except Exception as error:
                answer = f"raised {type(error).__name__}"
            seen[f"{make.__name__} {path}"] = {"answer": answer, "log": log}
    return seen


def _transport_that_sends_twice():
    class Twice(httpx.HTTPTransport):
        def handle_request(self, request):
            super().handle_request(request).close()
            return super().handle_request(request)

    with httpx.Client(transport=Twice(verify=False)) as client:
        return {"twice": {"answer": client.post(f"{URL}/echo", content=Reusable([])).content}}


async def _payload_that_drains():
    class Draining(aiohttp.Payload):
        async def write(self, writer):
            await writer.write(self._value, drain=False)
            await writer.drain()

        def decode(self, *args):
            return self._value.decode()

    async with aiohttp.ClientSession() as session, session.post(f"{URL}/echo", data=Draining(b"a")) as reply:
        return {"draining": {"answer": await reply.read()}}


def _four_bytes(log):
    file = LoggedFile(log)
    file.truncate(4)
    return file


def _unreadable(log):
    file = LoggedFile(log)
    file.read = lambda size: next(chunk for chunk in failing(log) if not chunk)
    return file


REDIRECTED = ("/echo", "/again")
SCENARIOS = {
    "httpx": partial(_story, _httpx, REDIRECTED),
    "httpx async": partial(_story, _async_httpx, REDIRECTED),
    "aiohttp": partial(_story, _aiohttp, REDIRECTED),
    "requests": partial(_story, _requests, REDIRECTED),
    "urllib3": partial(_story, _urllib3, REDIRECTED),
    "urllib": partial(_story, _urllib, ["/echo"]),
    "http.client": partial(_story, _http_client, ["/echo"]),
    "http.client by hand": partial(_story, _sent_by_hand, ["/echo"], [_four_bytes, _unreadable]),
    "a transport that sends twice": _transport_that_sends_twice,
    "a payload that drains": _payload_that_drains,
}
