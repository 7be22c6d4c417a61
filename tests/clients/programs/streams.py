"""Ways of using openai and anthropic that have broken other recorders."""

import asyncio
import os
import threading
import urllib.request

import anthropic
import openai
import pydantic
from clients.programs import QUESTION, URL, outcome

import otel_replay

CHANGED = "CHANGED" in os.environ  # the program has been edited since it was recorded
client = openai.OpenAI(base_url=URL, api_key="any")
claude = anthropic.Anthropic(base_url=URL, api_key="any")


class Forecast(pydantic.BaseModel):
    rain: bool


def _ask(model, through=client.chat.completions, **settings):
    return through.create(model=model, messages=[QUESTION], **settings)


def _later():
    return openai.AsyncOpenAI(base_url=URL, api_key="any").chat.completions


def _text(chunk):
    return chunk.choices[0].delta.content


def helpers():
    request = {"model": "fixed", "messages": [QUESTION]}
    raw = _ask("fixed", client.chat.completions.with_raw_response)
    with _ask("fixed", client.chat.completions.with_streaming_response, stream=True) as streaming:
        lines = list(streaming.iter_lines())
    parsed = client.chat.completions.parse(**request, response_format=Forecast)
    with claude.messages.stream(**request, max_tokens=9) as stream:
        text, message = list(stream.text_stream), stream.get_final_message()
    found = [raw, raw.http_response, streaming, parsed, stream, message]
    return [[type(each).__name__ for each in found], raw.parse(), lines, parsed, text, message]


def branches_on_a_header():
    raw = _ask("limited", client.chat.completions.with_raw_response)
    left = int(raw.headers["x-ratelimit-remaining-requests"])
    return _ask("small" if left < 10 else "large").model


@otel_replay.tool
def _act():
    urllib.request.urlopen(f"{URL}/acted").close()


def acts_between_chunks():
    seen = []
    for chunk in _ask("waits for the agent", stream=True):
        seen.append(_text(chunk))
        if len(seen) == 1:
            _act()
    return seen


def leaves_a_stream():
    with _ask("stalls", stream=True) as stream:
        return [_text(next(stream)) for _ in range(10 if CHANGED else 2)]


async def closes_a_stream_from_another_task():
    stream, seen, enough = await _ask("stalls", _later(), stream=True), [], asyncio.Event()

    async def read():
        async for chunk in stream:
            seen.append(_text(chunk))
            if len(seen) == 2:
                enough.set()

    reader = asyncio.create_task(read())
    await enough.wait()
    await stream.close()
    return [seen, type((await asyncio.gather(reader, return_exceptions=True))[0]).__name__]


async def cancels_a_stream():
    seen, enough = [], asyncio.Event()

    async def read():
        async for chunk in await _ask("stalls", _later(), stream=True):
            seen.append(_text(chunk))
            if len(seen) == 2:
                enough.set()

    reader = asyncio.create_task(read())
    await enough.wait()
    reader.cancel()
    await asyncio.wait([reader])
    return [seen, reader.cancelled()]


def hands_a_stream_to_a_thread():
    stream, seen = _ask("any", stream=True), []
    reader = threading.Thread(target=lambda: seen.extend(map(_text, stream)))
    reader.start()
    reader.join()
    return seen


def reads_a_stream_that_is_cut():
    seen = []
    return [seen, outcome(lambda: seen.extend(map(_text, _ask("cut", stream=True))))]


def meets_errors():
    seen = []
    for _ in range(2):
        try:
            _ask("flaky", client.with_options(max_retries=0).chat.completions, timeout=0.2)
        except openai.APIError as error:
            seen += [type(error).__name__, type(error.__cause__).__name__, getattr(error, "status_code", 0)]
            seen += [error.body, str(error)]
    return [*seen, _ask("flaky")]


def retries():
    return _ask("flaky too", timeout=0.2)


def repeats_a_prompt():
    return [_ask("any").choices[0].message.content for _ in range(4 if CHANGED else 3)]
