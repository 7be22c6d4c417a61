import gzip
import os
import queue
import sched
import signal
import threading
import time
from concurrent import futures


def main():
    """The reads and waits that format 1 lacks come before those that it has, and must not shift them."""
    gzip.compress(b"", mtime=None), time.ctime(), time.thread_time(), os.times(), signal.alarm(0)
    scheduler, items = sched.scheduler(), queue.Queue(2)
    scheduler.enter(0.01, 1, items.put_nowait, [1])
    scheduler.run()
    items.put(2, timeout=1)
    tries = items.get_nowait(), threading.Semaphore().acquire(timeout=1), threading.Lock().acquire(False)
    with futures.ThreadPoolExecutor() as pool:
        futures.wait([pool.submit(time.sleep, 0.01)])
    return tries, items.get(timeout=1), threading.Event().wait(0.01), time.time(), time.monotonic()
