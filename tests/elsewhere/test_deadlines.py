"""tenacity gives up on replay where it did in the recording, though the calls now take no time."""

from support.programs import Program

SOURCE = """
import asyncio, os, time
import otel_replay
from tenacity import AsyncRetrying, RetryError, Retrying, retry, stop_after_delay, stop_before_delay
from tenacity import wait_exponential_jitter, wait_random, wait_random_exponential

@otel_replay.tool
def slow():
    assert "REPLAYING" not in os.environ
    time.sleep(0.03)
    raise TimeoutError

@otel_replay.tool
async def slow_later():
    assert "REPLAYING" not in os.environ
    await asyncio.sleep(0.03)
    raise TimeoutError

def told(state):
    return state.attempt_number, state.seconds_since_start, state.idle_for

def loop(**rules):
    try:
        for attempt in Retrying(**rules):
            with attempt:
                slow()
    except RetryError:
        return told(attempt.retry_state)

async def loop_later(**rules):
    try:
        async for attempt in AsyncRetrying(**rules):
            with attempt:
                await slow_later()
    except RetryError:
        return told(attempt.retry_state)

async def main():
    found = []
    for stop, wait in [
        (stop_after_delay(0.1), wait_random(0, 0.02)),
        (stop_before_delay(0.1), wait_exponential_jitter(max=0.02)),
        (stop_before_delay(0.1), wait_random_exponential(0.01)),
    ]:
        decorate = retry(stop=stop, wait=wait, retry_error_callback=told)
        found += [loop(stop=stop, wait=wait), decorate(slow)(), await asyncio.to_thread(decorate(slow))]
        found += await asyncio.gather(loop_later(stop=stop, wait=wait), decorate(slow_later)())
    return found
"""


def test_deadlines_and_jitter_end_the_same_attempt(tmp_path):
    program = Program(tmp_path, SOURCE)
    recorded = program.record()
    assert recorded.count("(") == 15

    assert program.replay() == recorded
