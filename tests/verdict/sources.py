"""Ways to read the world, as expressions, and ways to get what they read to the outside.

`test_any_program.py` writes programs from these. Each has the names that `PRELUDE` defines.
"""

PRELUDE = """
import asyncio, configparser, csv, ctypes, datetime, email.utils, getpass, glob, gzip, hashlib, http.client
import importlib, json, logging, mmap, multiprocessing.pool, os, pathlib, queue, random, resource, secrets
import socket, sqlite3, subprocess, sys, tempfile, threading, time, urllib.request, uuid, zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import monotonic as bound_monotonic

import otel_replay

PORT = int(os.environ["PORT"])
URL = f"http://127.0.0.1:{PORT}/rate"
DATA = pathlib.Path("world/rate.txt")


@otel_replay.tool
def look_up(): return DATA.read_text()

@otel_replay.tool
async def look_up_later(): return DATA.read_text()

@otel_replay.tool
def stream(): yield from DATA.read_text()

@otel_replay.tool
def fill(found): found.append(DATA.read_text())

@otel_replay.tool
def call_back(on_found): on_found(DATA.read_text())

@otel_replay.tool
def fail(): raise LookupError(DATA.read_text())

@otel_replay.tool
def send(value): return "sent"

class Account:
    def __init__(self): self.rate = None
    @otel_replay.tool
    def load(self): self.rate = DATA.read_text()

def after(action, holder):
    action(holder)
    return holder

def caught(action):
    try: action()
    except LookupError as error: return error.args

def within(resource, use):
    with resource as opened: return use(opened)

def over_http_client():
    with closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
        connection.request("GET", "/rate")
        return connection.getresponse().read()

def over_a_socket():
    with socket.create_connection(("127.0.0.1", PORT)) as connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET /rate HTTP/1.0\\r\\n\\r\\n")
        return reply.read().rpartition(b"\\n")[2]

async def of_a_child():
    child = await asyncio.create_subprocess_exec("cat", DATA, stdout=subprocess.PIPE)
    return (await child.communicate())[0]

def timed_out(wait, release):
    """Whether a wait was released in time, which the world decides."""
    @otel_replay.tool
    def pause(): time.sleep(0.3 if DATA.read_text() == "10" else 0)
    other = threading.Thread(target=lambda: (pause(), release()))
    other.start()
    try: return wait(0.1)
    finally: other.join()

def waited(primitive, wait, release):
    return timed_out(getattr(primitive, wait), getattr(primitive, release))

def in_a_thread(read):
    found = queue.Queue()
    threading.Thread(target=lambda: found.put(read())).start()
    return found.get()

async def in_a_task(read):
    return await asyncio.create_task(asyncio.to_thread(read))

def log(value):
    try: raise ValueError(value)
    except ValueError: logging.exception("failed")
"""

RECORDED = [
    "time.time()",
    "time.time_ns()",
    "bound_monotonic()",
    "time.perf_counter_ns()",
    "time.process_time()",
    "time.thread_time()",
    "time.clock_gettime(time.CLOCK_MONOTONIC)",
    "time.strftime('%c %Z')",
    "time.ctime()",
    "tuple(time.localtime())",
    "tuple(os.times())",
    "resource.getrusage(resource.RUSAGE_SELF).ru_utime",
    "datetime.datetime.now()",
    "datetime.datetime.now(datetime.UTC).astimezone()",
    "email.utils.formatdate(localtime=True)",
    "gzip.compress(b'x')",
    "random.random()",
    "random.Random().sample(range(1000), 5)",
    "random.gauss(0, 1)",
    "uuid.uuid4()",
    "uuid.uuid1()",
    "hash('a word')",
    "input()",
    "look_up()",
    "asyncio.run(look_up_later())",
    "list(stream())",
    "after(fill, [])",
    "after(lambda found: call_back(found.append), [])",
    "after(Account.load, Account()).rate",
    "caught(fail)",
    "within(urllib.request.urlopen(URL), lambda reply: reply.read())",
    "over_http_client()",
    "__import__('httpx').get(URL).text",
    "__import__('requests').get(URL).text",
    "subprocess.check_output(['cat', DATA])",
    "within(os.popen(f'cat {DATA}'), lambda output: output.read())",
    "asyncio.run(of_a_child())",
    "within(closing(sqlite3.connect('world/rates.db')), lambda db: db.execute('select * from t').fetchall())",
    "waited(threading.Event(), 'wait', 'set')",
    "(lambda s: timed_out(lambda t: s.acquire(timeout=t), s.release))(threading.Semaphore(0))",
]

UNRECORDED = [
    "DATA.read_text()",
    "within(open(DATA, 'rb'), lambda file: file.read())",
    "within(open(DATA), lambda file: mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[:])",
    "within(zipfile.ZipFile('world/rates.zip'), lambda archive: archive.read('rate'))",
    "importlib.import_module('world.settings').RATE",
    "sorted(os.listdir('world'))",
    "sorted(glob.glob('world/*.flag'))",
    "os.path.exists('world/10.flag')",
    "DATA.stat().st_mtime_ns",
    "os.environ['RATE']",
    "os.path.expandvars('$RATE')",
    "getpass.getuser()",
    "sys.stdin.readline()",
    "os.getpid()",
    "os.urandom(8)",
    "secrets.randbelow(10**12)",
    "random.SystemRandom().random()",
    "within(tempfile.TemporaryDirectory(), os.path.basename)",
    "ctypes.CDLL(None).getpid()",
    "os.system(f'exit $(cat {DATA})')",
    "over_a_socket()",
    "(lambda lock: timed_out(lambda t: lock.acquire(timeout=t), lock.release))(after(lambda l: l.acquire(), threading.Lock()))",
]

# Where a source is read.
PLACES = [
    "{}",
    "in_a_thread(lambda: {})",
    "within(ThreadPoolExecutor(2), lambda pool: pool.submit(lambda: {}).result())",
    "within(multiprocessing.pool.ThreadPool(2), lambda pool: pool.apply(lambda: {}))",
    "asyncio.run(in_a_task(lambda: {}))",
]

# What becomes of `value`, a string.
SINKS = [
    "print(value)",
    "sys.stdout.buffer.write(value.encode())",
    "pathlib.Path('report.txt').write_text(value)",
    "within(open('history.txt', 'a'), lambda file: print(value, file=file))",
    "log(value)",
    "send(value)",
    "sys.exit(value)",
]
