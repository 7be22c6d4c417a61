"""The program behind run.tape.jsonl. Neither may change: together they hold format 2 in place."""

import logging
import os
import queue
import subprocess
import threading
import time
import uuid
from multiprocessing.pool import ThreadPool

import httpx

import otel_replay

URL = os.environ.get("MODEL_URL", "http://127.0.0.1:9")


class Account:
    def __init__(self, user, currency):
        self.user, self.currency, self.entries = user, currency, []

    @otel_replay.tool
    def charge(self, amounts, on_charge, receipts):
        self.entries.append(f"{next(amounts)} {self.currency} {os.urandom(2).hex()}")
        on_charge(self.entries[-1])
        receipts.put(os.urandom(2).hex())


def main():
    told, receipts, amounts = [], queue.Queue(), iter([10, 20, 30])
    accounts = [Account("ann", "EUR"), Account("bob", "USD")]
    for account in accounts:
        account.charge(amounts, lambda entry: told.append(entry), receipts)
    with httpx.Client(base_url=URL, trust_env=False) as client:
        request = {"messages": [{"role": "user", "content": str(told)}], "model": "gpt-4o"}
        answer = client.post("/v1/chat/completions", json=request, headers={"X-Tenant": "shop"}).text
    with ThreadPool(2) as pool:
        ids = pool.map(lambda _: uuid.uuid4(), range(3))
    os.makedirs("out", exist_ok=True)
    with open("out/report.txt", "w") as report:
        report.write(answer)
    try:
        raise LookupError(subprocess.check_output("echo $$", shell=True, cwd="/"))
    except LookupError:
        logging.getLogger("agent").exception("failed")
    entries, free = [account.entries for account in accounts], threading.Semaphore(0).acquire(timeout=0.01)
    return entries, told, receipts.get_nowait(), list(amounts), ids, free, time.thread_time()
