"""One contender in a warm process. Each line, `record|replay workload turns`, times one round."""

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


def measure(workload, turns, who, replaying):
    run = agent(workload, who)
    with switched_on(who):
        for results in (workloads.pages(3), workloads.pages(turns)):  # the first warms up the patches
            recorded, record = timed(who.record, run, results)
            if replaying:
                replayed, replay = timed(who.replay, run, results)
                assert replayed == recorded, "the replay gave another result"
    if replaying:
        return {"replay": replay}
    return {"bare": record} if who is bare else {"record": record, "stored": who.stored()}


@contextlib.contextmanager
def switched_on(who):
    who.switch(True)
    try:
        yield
    finally:
        who.switch(False)


for number, line in enumerate(sys.stdin):
    task, workload, turns = line.split()
    figures = {}
    try:
        if task == "record":
            for who in (bare, contender) if number % 2 else (contender, bare):
                figures |= measure(workload, int(turns), who, replaying=False)
        elif contender.replay:
            figures = measure(workload, int(turns), contender, replaying=True)
    except Exception as error:
        figures = {"error": f"{type(error).__name__}: {error}"[:300]}
    print(json.dumps(figures), flush=True)
