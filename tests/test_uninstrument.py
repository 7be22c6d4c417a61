"""After `uninstrument()`, no module, class or function holds anything of ours."""

import json

from support.programs import Program

# It compares every loaded module and class with how it was, so it knows nothing of what is patched.
PROGRAM = """
import gc, json, sys, threading, types
import aiohttp, aiosqlite, anyio.to_thread, asyncio, botocore.session, concurrent.futures.thread, copyreg
import fastapi, getpass, groq, httpx, langchain_core.tools.base, numpy.random, opentelemetry.sdk.trace, pdb
import psycopg, psycopg_pool, random, requests, sqlalchemy, sqlite3, subprocess, time, time_machine
import urllib.request, uuid, uvloop
import otel_replay

def holders():
    modules = [each for name, each in list(sys.modules.items()) if not name.startswith("otel_replay")]
    classes = [each for each in gc.get_objects() if issubclass(type(each), type)]
    return [each for each in modules if type(each) is types.ModuleType] + classes

def contents(holder):
    found = dict(type.__getattribute__(holder, "__dict__") if isinstance(holder, type) else vars(holder))
    # A static method is put back as a new one around the same function.
    found = {name: each.__func__ if type(each) is staticmethod else each for name, each in found.items()}
    functions = {name: each for name, each in found.items() if type(each) is types.FunctionType}
    found = {name: id(each) for name, each in found.items() if callable(each) or type(each) is property}
    return found | {f"{name}.__code__": id(each.__code__) for name, each in functions.items()}

def changed():
    return sorted(
        f"{holder.__name__}.{name}"
        for holder, was in before
        for now in [contents(holder)]
        for name in was.keys() | (now.keys() if isinstance(holder, type) else ())
        if now.get(name) != was.get(name)
    )

@otel_replay.tool
def work():
    return time.monotonic()

def agent():
    return work(), asyncio.run(asyncio.sleep(0)), random.random(), subprocess.call([sys.executable, "-V"])

asyncio.run(anyio.to_thread.run_sync(int))
before = [(holder, contents(holder)) for holder in holders() if "otel_replay" not in repr(holder)]
reducers, threads = dict(copyreg.dispatch_table), set(threading.enumerate())
otel_replay.instrument()
with otel_replay.record() as run:
    agent()
with otel_replay.replay(run.trace_id):
    agent()
during = changed()
otel_replay.uninstrument()
added = [thread.name for thread in set(threading.enumerate()) - threads]
print(json.dumps([during, changed(), added, copyreg.dispatch_table == reducers]))
"""


def test_everything_that_was_replaced_is_put_back(tmp_path):
    done = Program(tmp_path, PROGRAM).python("agent.py")
    assert done.returncode == 0, done.stderr
    during, after, threads, same_reducers = json.loads(done.stdout.splitlines()[-1])
    assert {"Thread.start", "time.monotonic", "uuid.uuid4.__code__", "socket.sendall"} <= set(during)
    assert (after, threads, same_reducers) == ([], [], True)


def test_it_returns_while_another_thread_is_inside_an_older_sqlite_connection(tmp_path):
    source = """
        import faulthandler, sqlite3, threading
        import otel_replay

        faulthandler.dump_traceback_later(60, exit=True)
        db = sqlite3.connect(":memory:", check_same_thread=False)
        inside, done = threading.Event(), threading.Event()
        db.create_function("pause", 0, lambda: inside.set() or done.wait())
        with otel_replay.record() as run:
            pass
        with otel_replay.replay(run.trace_id):
            pass
        thread = threading.Thread(target=db.execute, args=["select pause()"])
        thread.start()
        inside.wait()
        otel_replay.uninstrument()
        done.set()
        thread.join()
        db.close()
    """
    done = Program(tmp_path, source).python("agent.py")
    assert (done.returncode, done.stderr) == (0, "")
