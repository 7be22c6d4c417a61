"""The start of each program that is written by chance: the names that `sources.py` uses."""

# ruff: noqa: F401
import asyncio
import ctypes
import datetime
import email.utils
import functools
import getpass
import glob
import gzip
import http.client
import importlib
import logging
import mmap
import multiprocessing.pool
import os
import pathlib
import queue
import random
import resource
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import monotonic as bound_monotonic

import otel_replay

PORT = int(os.environ["PORT"])
URL = f"http://127.0.0.1:{PORT}/rate"
DATA = pathlib.Path("../world/rate.txt")
RATES = "../world/rates.db"
sys.path.append("..")


@otel_replay.tool
def look_up():
    return DATA.read_text()


@otel_replay.tool
async def look_up_later():
    return DATA.read_text()


@otel_replay.tool
def stream():
    yield from DATA.read_text()


@otel_replay.tool
def fill(found):
    found.append(DATA.read_text())


@otel_replay.tool
def call_back(on_found):
    on_found(DATA.read_text())


@otel_replay.tool
def fail():
    raise LookupError(DATA.read_text())


@otel_replay.tool
def send(value):
    return "sent"


class Account:
    def __init__(self):
        self.rate = None

    @otel_replay.tool
    def load(self):
        self.rate = DATA.read_text()


@functools.cache
def cached_rate():
    return DATA.read_text()


@functools.lru_cache(maxsize=1)
def cached_moment(key):
    return time.time()


def after(action, holder):
    action(holder)
    return holder


def caught(action):
    try:
        action()
    except LookupError as error:
        return error.args


def within(manager, use):
    with manager as opened:
        return use(opened)


def over_http_client():
    with closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
        connection.request("GET", "/rate")
        return connection.getresponse().read()


def over_a_socket():
    with socket.create_connection(("127.0.0.1", PORT)) as connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET /rate HTTP/1.0\r\n\r\n")
        return reply.read().rpartition(b"\n")[2]


async def of_a_child():
    child = await asyncio.create_subprocess_exec("cat", DATA, stdout=subprocess.PIPE)
    return (await child.communicate())[0]


def timed_out(wait, release):
    """Whether a wait was released in time, which the world decides."""

    @otel_replay.tool
    def pause():
        time.sleep(0.3 if DATA.read_text() == "10" else 0)

    other = threading.Thread(target=lambda: (pause(), release()))
    other.start()
    try:
        return wait(0.1)
    finally:
        other.join()


def acquired(lock):
    return timed_out(lambda seconds: lock.acquire(timeout=seconds), lock.release)


def in_a_thread(read):
    found = queue.Queue()
    threading.Thread(target=lambda: found.put(read())).start()
    return found.get()


async def in_a_task(read):
    return await asyncio.create_task(asyncio.to_thread(read))


def log(value):
    try:
        raise ValueError(value)
    except ValueError:
        logging.exception("failed")
