"""The program behind run.tape.jsonl. Neither may change: together they hold format 1 in place."""

import asyncio
import dataclasses
import datetime
import decimal
import os
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx

import otel_replay

URL = os.environ.get("MODEL_URL", "http://127.0.0.1:9")


@dataclasses.dataclass
class Row:
    id: bytes
    price: decimal.Decimal


@otel_replay.tool
def look_up(order, seen):
    seen.append(order)
    if order < 0:
        raise KeyError(os.urandom(2).hex())
    return Row(os.urandom(3), decimal.Decimal("1.10")), {2**70}


@otel_replay.tool
async def wait(seconds):
    await asyncio.sleep(seconds)
    return look_up(7, [])


async def race():
    order = []

    async def one(seconds):
        try:
            order.append((await asyncio.wait_for(wait(seconds), 0.2), uuid.uuid4()))
        except TimeoutError:
            order.append("timed out")

    await asyncio.gather(one(5), one(0.05), one(0.01))
    return order


def main():
    start, seen = time.monotonic(), []
    opening = f"It is {datetime.datetime.now()}. Case {uuid.uuid4()}, draw {random.randint(0, 999)}. " * 3
    messages = [{"role": "user", "content": opening}]
    with httpx.Client(base_url=URL, trust_env=False) as client:
        for stream in (False, False, True):
            request = {"messages": messages, "model": "gpt-4o", "stream": stream}
            answer = client.post("/v1/chat/completions", json=request).text
            messages.append({"role": "assistant", "content": f"{answer} {look_up(len(messages), seen)}"})
    try:
        look_up(-1, seen)
    except KeyError as error:
        seen.append(error)
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(lambda order: look_up(order, []), range(3)))
    return messages, seen, rows, asyncio.run(race()), time.monotonic() - start
