"""What every application does for a request. The only line for otel-replay is `instrument()`."""

import asyncio
import datetime
import os
import uuid

import httpx

import otel_replay

otel_replay.instrument()

MODEL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
client = httpx.Client(verify=False, timeout=60)


@otel_replay.tool
def note(what):
    assert "REPLAYING" not in os.environ
    return os.urandom(4).hex()


def prompt(question, stream=False):
    content = f"{question} {datetime.datetime.now()} {uuid.uuid4()}"
    return {"model": "m", "stream": stream, "messages": [{"role": "user", "content": content}]}


def conclude(question, response):
    if question == "fail":
        raise LookupError("the wrong records")
    answer = response.json()["choices"][0]["message"]["content"]
    return f"{otel_replay.current_trace_id()} {answer} {note(question)}"


def ask(question):
    return conclude(question, client.post(MODEL, json=prompt(question)))


async def aask(question):
    try:
        async with httpx.AsyncClient(verify=False, timeout=60) as asking:
            return conclude(question, await asking.post(MODEL, json=prompt(question)))
    except asyncio.CancelledError:
        note("cancelled")
        raise


def stream():
    count = 0
    try:
        with client.stream("POST", MODEL, json=prompt("go on", True)) as response:
            for line in filter(None, response.iter_lines()):
                count += 1
                yield line.encode()
    except GeneratorExit:
        note(f"closed after {count}")
        raise
    finally:
        note(f"finally after {count}")


async def astream():
    count = 0
    try:
        async with (
            httpx.AsyncClient(verify=False, timeout=60) as asking,
            asking.stream("POST", MODEL, json=prompt("go on", True)) as response,
        ):
            async for line in response.aiter_lines():
                if line:
                    count += 1
                    yield line.encode()
    except asyncio.CancelledError:
        note(f"cancelled after {count}")
        raise
    finally:
        note(f"finally after {count}")
