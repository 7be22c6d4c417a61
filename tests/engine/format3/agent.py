"""The program behind run.tape.jsonl. Neither may change: together they hold format 3 in place."""

import functools
import os
import threading
import time
import uuid
from pathlib import Path

import httpx

import otel_replay

otel_replay.instrument()

URL = os.environ["SHOP_URL"]
BOOT = uuid.uuid4()
GREETING = Path("greeting.txt").read_text()
settings = {"region": httpx.get(f"{URL}/region", trust_env=False).text}
refreshed = threading.Event()


def refresh():
    while True:
        time.sleep(0.5)
        settings["flags"] = httpx.get(f"{URL}/flags", trust_env=False).text
        refreshed.set()


threading.Thread(target=refresh, daemon=True).start()


@functools.cache
def price(item):
    return httpx.get(f"{URL}/prices/{item}", trust_env=False).text


@otel_replay.record
def main(item):
    prompt = f"{GREETING} {Path('prompt.txt').read_text()} {price(item)} {os.environ['SHOP_CURRENCY']}"
    request = {"messages": [{"role": "user", "content": prompt}], "model": "gpt-4o"}
    answer = httpx.post(f"{URL}/v1/chat/completions", json=request, trust_env=False).json()
    print(BOOT, settings, prompt, answer["choices"][0]["message"]["content"], sep="\n")
