"""A brotli or zstd response replays where its decoder is missing, and its secrets are redacted."""

import brotli
import pytest
import zstandard

import otel_replay
from support.programs import Program
from support.provider import Provider, Reply

SECRET = "sk-proj-" + "a1B2" * 12
SOURCE = """
import os, sys
if "REPLAYING" in os.environ:
    sys.modules.update(dict.fromkeys(["brotli", "brotlicffi", "backports.zstd", "compression.zstd"]))
import urllib.request
import aiohttp, httpx, httpx2, openai, requests, urllib3

def read(url):
    for client in httpx, httpx2:
        reply = client.get(url)
        yield reply.text, reply.headers["content-encoding"], reply.headers.get("content-length")
        with client.stream("GET", url) as reply:
            yield list(reply.iter_lines())
        with client.stream("GET", url) as reply:
            yield b"".join(reply.iter_raw())
    reply = requests.get(url)
    yield reply.content, reply.headers["content-encoding"], reply.headers.get("content-length")
    yield list(requests.get(url, stream=True).iter_lines())
    yield requests.get(url, stream=True).raw.read()
    yield urllib3.request("GET", url).data
    with urllib.request.urlopen(url) as reply:
        yield reply.read()

async def main():
    base = os.environ["URL"]
    found = [list(read(f"{base}/{name}/{form}")) for name in ("br", "zstd") for form in ("whole", "stream")]
    async with aiohttp.ClientSession() as session, httpx.AsyncClient() as client:
        for url in f"{base}/br/whole", f"{base}/br/stream":
            found += [await (await session.get(url)).text(), (await client.get(url)).text]
    with openai.OpenAI(base_url=f"{base}/br", api_key="none") as client:
        found.append(client.chat.completions.create(model="m", messages=[]).id)
    return found
"""
FETCHING_A_SECRET = """
import httpx, os, requests

def main():
    urls = [f"{os.environ['URL']}/{name}/secret" for name in ("br", "zstd")]
    return [client.get(url).status_code for url in urls for client in (httpx, requests)]
"""


def compressed(name, lines):
    if name == "br":
        packer = brotli.Compressor()
        return [*(packer.process(line) + packer.flush() for line in lines), packer.finish()]
    packer = zstandard.ZstdCompressor().compressobj()
    flush = zstandard.COMPRESSOBJ_FLUSH_BLOCK
    return [*(packer.compress(line) + packer.flush(flush) for line in lines), packer.flush()]


def serve(request):
    _, name, form = request.path.split("/", 2)
    first = f'{{"id": "{SECRET if form == "secret" else "c1"}",\n'.encode()
    chunks = compressed(name, [first, b'"n": 7, "choices": [],\n', b'"pad": "%b"}\n' % (b"ab" * 40)])
    headers = {"content-encoding": name, "content-type": "application/json"}
    return Reply(iter(chunks) if form == "stream" else b"".join(chunks), headers=headers)


@pytest.fixture
def recording(tmp_path):
    with Provider(serve) as provider:
        program = Program(tmp_path, SOURCE)
        program.project.settings.update(URL=provider.url, OTEL_REPLAY_STORE=program.folder / "store")
        yield program, provider


def test_decoded_streamed_and_raw_reads_replay_without_the_decoder(recording):
    program, provider = recording
    recorded = program.record()
    before = len(provider.requests)
    assert "abab" in recorded

    assert program.replay() == recorded
    assert len(provider.requests) == before


def test_a_secret_in_a_compressed_body_is_redacted(recording):
    program = recording[0]
    program.write(FETCHING_A_SECRET)
    program.record()
    tape = otel_replay.load(program.trace_id, source=program.folder / "store")
    bodies = [b"".join(step.parts[1:]) for step in tape if step.target.endswith("/secret")]

    assert len(bodies) == 4
    assert all(b'"n": 7' in body and SECRET.encode() not in body for body in bodies)
