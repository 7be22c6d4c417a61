"""What a hit takes along from a miss in an earlier run, and what a replay says if it has nothing."""

import functools

import pytest

import otel_replay

SECRET = "hunter2-Zq81xPlum"


@otel_replay.tool
def log_in():
    return {"password": SECRET}


@otel_replay.tool
def send(text):
    return len(text) > 0


@functools.cache
def phrase():
    return log_in()["password"]


@functools.cache
def greeting():
    return f"say {phrase()} to enter"


@otel_replay.tool
def in_a_tool():
    return f"say {phrase()} to enter"


@pytest.mark.parametrize("use", ["phrase", "greeting", "in_a_tool"])
def test_a_hit_carries_no_secret_and_its_run_redacts_the_secret(use):
    phrase.cache_clear()
    greeting.cache_clear()
    with otel_replay.record():
        greeting()
    with otel_replay.record() as run:
        send(globals()[use]())
    tape = otel_replay.load(run.trace_id)
    stored = [each.content for each in tape.inputs]
    stored += [part for step in tape.steps for part in (step.body, *step.parts)]
    assert SECRET.encode() not in b"".join(stored)
    assert b"__REDACTED_PASSWORD__" in tape.steps[-1].body


@functools.cache
def weight(number):
    return send("heavy") if number == 99 else number


def test_a_replay_says_that_a_hot_function_may_have_been_filled_unseen():
    with otel_replay.record():
        for number in range(100):
            weight(number)
    with otel_replay.record() as run:
        weight(99)
    weight.cache_clear()
    with (
        pytest.raises(otel_replay.ReplayError, match=r"weight\(\) ran here"),
        otel_replay.replay(run.trace_id),
    ):
        weight(99)
