"""Every way to read a clock gives the recorded reading, however its name was bound."""

import time
from pathlib import Path

import pytest

import otel_replay
from support.programs import Program

READERS = """
    import calendar, contextlib, email.mime.multipart, email.utils, gzip, io, mailbox, os, resource, sched
    import tarfile, threading, time, timeit, xmlrpc.client, zipfile
    from datetime import UTC, date, datetime
    from os import times
    from resource import getrusage
    from time import asctime, clock_gettime, clock_gettime_ns, ctime, thread_time, thread_time_ns

    CLOCKS = [getattr(time, name) for name in sorted(dir(time)) if name.startswith("CLOCK_")]
    PLAIN = ["time", "monotonic", "perf_counter", "process_time", "thread_time"]

    def archives():
        zipped, tarred, gzipped = io.BytesIO(), io.BytesIO(), io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as archive:
            archive.writestr("a", "text")
        with tarfile.open(fileobj=tarred, mode="w|gz"), gzip.GzipFile(fileobj=gzipped, mode="w"):
            pass
        return zipped.getvalue(), tarred.getvalue(), gzipped.getvalue(), gzip.compress(b"text", mtime=None)

    def mail():
        stamps = email.utils.formatdate(), email.utils.localtime(), mailbox.MaildirMessage().get_date()
        return stamps, email.mime.multipart.MIMEMultipart().as_string(unixfrom=True)

    def this_year():
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            calendar.main(["-w2"])
        return shown.getvalue().split()[0]

    def main():
        own_clock = time.pthread_getcpuclockid(threading.get_ident())
        return (
            [getattr(time, name + unit)() for name in PLAIN for unit in ("", "_ns")],
            [(clock_gettime(clock), clock_gettime_ns(clock)) for clock in [*CLOCKS, own_clock]],
            time.localtime(), time.gmtime(), time.strftime("%c"), time.ctime(), time.ctime(None), ctime(),
            time.asctime(), asctime(), ctime(0), asctime(time.gmtime(0)), thread_time(), thread_time_ns(),
            os.times(), times().elapsed, resource.getrusage(resource.RUSAGE_SELF), getrusage(-1).ru_utime,
            datetime.now(), datetime.now(UTC), datetime.today(), date.today(), timeit.timeit(number=9),
            archives(), mail(), this_year(), xmlrpc.client.DateTime().value,
            sched.scheduler().enter(5, 1, print).time,
        )
    """


def test_the_standard_librarys_clocks_replay_bound_before_instrument_or_after(tmp_path):
    before = Program(tmp_path / "before", READERS)
    after = Program(tmp_path / "after", "\n    import otel_replay; otel_replay.instrument()" + READERS)
    recorded = before.record(), after.record()
    time.sleep(2)  # a zip file's stamp has two-second steps
    assert (before.replay(), after.replay()) == recorded


def test_pandas_reads_the_recorded_clock(tmp_path):
    agent = Program(
        tmp_path,
        """
        import pandas as pd

        def main():
            return pd.Timestamp.now(), pd.Timestamp.today(), pd.Timestamp("now"), pd.to_datetime("now")
        """,
    )
    assert agent.record() == agent.replay()


def test_logging_stays_off_the_tape_even_where_it_uses_a_helper(tmp_path, store):
    agent = Program(
        tmp_path,
        """
        import email.mime.multipart, logging

        def main():
            logging.basicConfig(format="%(asctime)s %(message)s")
            logging.warning("%s", email.mime.multipart.MIMEMultipart())
        """,
    )
    agent.record()
    assert otel_replay.load(agent.trace_id).reads == []


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_tenacity_gives_up_after_the_recorded_attempt(tmp_path, kind):
    agent = Program(
        tmp_path,
        f"""
        import otel_replay
        from tenacity import retry, stop_after_delay, wait_random

        @otel_replay.tool
        def fail():
            raise ValueError

        def give_up(state):
            return state.attempt_number, state.seconds_since_start, state.idle_for

        @retry(stop=stop_after_delay(0.1), wait=wait_random(0.01, 0.03), retry_error_callback=give_up)
        {kind} main():
            fail()
        """,
    )
    assert agent.record() == agent.replay()


CACHES = """
    import os, time, cachetools

    warm = cachetools.TTLCache(9, ttl=600)
    warm["early"] = 1
    if "REPLAYING" not in os.environ:
        warm["square"] = 4

    def square():
        if "square" not in warm:
            warm["square"] = 2 * 2
        return warm["square"]

    def main():
        brief, random = cachetools.TTLCache(9, ttl=0.1), cachetools.RRCache(3)
        brief["key"] = 1
        random.update(dict.fromkeys(range(50)))
        time.sleep(0.2)
        return square(), "key" in brief, "early" in warm, sorted(random)
    """


@pytest.mark.full
def test_cachetools_expires_and_evicts_as_recorded_and_a_cold_cache_is_no_departure(tmp_path):
    agent = Program(tmp_path, CACHES, "frameworks")
    recorded = agent.record()
    assert agent.replay() == recorded
    assert recorded.startswith("(4, False, True, [")


def test_a_tape_of_format_1_replays_exactly_without_the_newer_values_and_sync_points(tmp_path):
    kept = Path(__file__).parents[1] / "outside" / "earlier_tapes" / "clocks"
    agent = Program(tmp_path, (kept / "agent.py").read_text())
    agent.trace_id = str(kept / "run.tape.jsonl")
    assert agent.replay() == (kept / "output.txt").read_text().rstrip("\n")
