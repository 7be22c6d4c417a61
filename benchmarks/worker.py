"""One contender in a warm process. For each line `workload turns`, times one round and prints JSON."""

import contextlib
import functools
import gc
import json
import sys
import time

import workloads
from contenders import CONTENDERS, Bare

name, folder, url = sys.argv[1:]
contender, bare = CONTENDERS[name][0](folder, url), Bare(folder, url)


@functools.cache
def agent(workload, who):
    return getattr(workloads, workload)(url, who)


def timed(how, run, results):
    gc.collect()
    start = time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID)
    result = how(lambda: run(results))
    return result, 1000 * (time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID) - start)


def measure(workload, turns, who):
    run, results, warm_up = agent(workload, who), workloads.pages(turns), workloads.pages(3)
    with switched_on(who):
        return measure_warm(who, run, results, warm_up)


@contextlib.contextmanager
def switched_on(who):
    who.switch(True)
    try:
        yield
    finally:
        who.switch(False)


def measure_warm(who, run, results, warm_up):
    timed(who.record, run, warm_up)
    if who.replay:
        timed(who.replay, run, warm_up)
    recorded, record = timed(who.record, run, results)
    if who is bare:
        return {"bare": record}
    figures = {"record": record, "stored": who.stored()}
    if who.replay:
        replayed, figures["replay"] = timed(who.replay, run, results)
        assert replayed == recorded, "the replay gave another result"
    return figures


for number, line in enumerate(sys.stdin):
    workload, turns = line.split()
    try:
        figures = {}
        for who in (bare, contender) if number % 2 else (contender, bare):
            figures |= measure(workload, int(turns), who)
    except Exception as error:
        figures = {"error": f"{type(error).__name__}: {error}"[:300]}
    print(json.dumps(figures), flush=True)
