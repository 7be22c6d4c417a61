"""One contender in a warm process. Each line, `task workload turns url`, is one part of a round."""

import functools
import gc
import json
import os
import sys
import time

import workloads
from contenders import CONTENDERS, Bare

name, folder, collector = sys.argv[1:]
contender, nobody = CONTENDERS[name][0](folder, collector), Bare(folder, collector)
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # all on one core, since cores differ in speed
prepared = []


@functools.cache
def agent(workload, url, who):
    return getattr(workloads, workload)(url, who)


def timed(how, run, results):
    gc.collect()
    start = time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID)
    result = how(lambda: run(results))
    return result, 1000 * (time.clock_gettime(time.CLOCK_PROCESS_CPUTIME_ID) - start)


def live(workload, turns, url, who):
    run, few = agent(workload, url, who), workloads.pages(3)
    who.switch(True)
    try:
        who.record(lambda: run(few))  # warms up the patches
        return timed(who.record, run, workloads.pages(turns))[1]
    finally:
        who.switch(False)


def bare(*what):
    return {"bare": live(*what, nobody)}


def record(*what):
    return {"record": live(*what, contender), "stored": contender.stored()}


def prepare(workload, turns, url):
    """Make a new recording for `replay`, and leave the patches on for it."""
    run, few, results = agent(workload, url, contender), workloads.pages(3), workloads.pages(turns)
    contender.switch(True)
    for how in (contender.record, contender.replay):
        how(lambda: run(few))
    prepared.append((run, results, contender.record(lambda: run(results))))
    return {}


def replay(*_):
    run, results, recorded = prepared.pop()
    try:
        replayed, spent = timed(contender.replay, run, results)
    finally:
        contender.switch(False)
    assert replayed == recorded, "the replay gave another result"
    return {"replay": spent}


for line in sys.stdin:
    task, workload, turns, url = line.split()
    print(json.dumps(globals()[task](workload, int(turns), url)), flush=True)
