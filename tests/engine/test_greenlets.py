"""gevent's greenlets belong to their run and keep its order, whenever it patches the standard library."""

import pytest

from support.programs import Program

pytestmark = pytest.mark.full

PATCH = "from gevent import monkey; monkey.patch_all()"
STARTS = {
    "patched first": PATCH,
    "instrumented first": f"import otel_replay; otel_replay.instrument()\n{PATCH}",
    "not patched": "",
}

AGENT = """
import os, random, threading, time, uuid
import gevent, gevent.pool
import otel_replay

@otel_replay.tool
def look_up(delay):
    assert "REPLAYING" not in os.environ
    gevent.sleep(delay)
    return os.urandom(4).hex()

def work(delay):
    return delay, look_up(delay), uuid.uuid4().hex, random.random()

def nap(delay):
    gevent.sleep(delay)
    return work(0)

def timed(seconds, function, delay):
    with gevent.Timeout(seconds, False):
        return function(delay)

DELAYS = [0.09, 0.05, 0.01, 0.03, 0.07]

def main():
    found = [[job.value for job in gevent.iwait([gevent.spawn(f, d) for d in DELAYS])] for f in (work, nap)]
    found.append(list(gevent.pool.Pool(3).imap_unordered(work, DELAYS)))
    threads = [threading.Thread(target=lambda d=d: found.append(work(d))) for d in DELAYS]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    found += [timed(0.05, nap, 30), timed(0.05, work, 30), timed(30, work, 0.01), time.sleep(0.01)]
    return found, gevent.spawn_later(0.01, work, 0).get()
"""


@pytest.mark.parametrize("start", STARTS)
def test_greenlets_pools_threads_and_timeouts_replay_exactly(tmp_path, start):
    program = Program(tmp_path, STARTS[start] + AGENT, "gevent")
    assert program.record() == program.replay()


def test_a_command_replays_exactly(tmp_path):
    project = Program(tmp_path, PATCH + AGENT + "print(main())", "gevent").project
    recorded = project.cli("run", "--", project.interpreter, "agent.py")
    replayed = project.cli("replay", "last", REPLAYING=1)
    assert replayed.stdout == recorded.stdout and "exactly" in replayed.stderr


def test_a_wait_that_ran_out_of_time_is_not_called_exact(tmp_path):
    source = """
def main():
    job = gevent.spawn(work, 0.2)
    gevent.joinall([job], timeout=0.01)
    return job.get()
"""
    program = Program(tmp_path, PATCH + AGENT + source, "gevent")
    assert program.record() == program.replay(exact=False)
    assert "a wait for greenlets ran out of time" in program.stderr


def test_eventlets_threads_run_no_tool_in_a_replay(tmp_path):
    source = """
        import warnings; warnings.simplefilter("ignore")
        import os, eventlet, otel_replay

        @otel_replay.tool
        def look_up(case):
            assert "REPLAYING" not in os.environ
            return os.urandom(4).hex()

        def main():
            return list(eventlet.GreenPool().imap(look_up, "abc"))
    """
    program = Program(tmp_path, source, "gevent")
    assert program.record() == program.replay()
