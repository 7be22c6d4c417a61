"""Recording works beside other instrumentation and mocks of the same clients."""

import pytest
from clients.harness import Stories

from support.provider import Provider


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    with Provider() as provider:
        yield Stories("company", provider, tmp_path_factory.mktemp("company"), {}, "clients")


def test_other_instrumentations_keep_their_spans_and_each_call_is_one_step(stories):
    assert stories.replays_exactly("traced")[1] == 3
    assert [step.kind for step in stories.tape("traced")] == ["model", "model", "http", "http"]


def test_calls_that_are_hidden_from_tracing_are_still_recorded(stories):
    stories.replays_exactly("untraced")
    assert len(stories.tape("untraced")) == 2


def test_mocked_and_real_responses_both_replay(stories):
    mocked, real, made_up = stories.replays_exactly("mocked")
    assert (mocked, real["path"], made_up) == ({"mocked": True}, "/real", "made up")


def test_an_application_called_in_process_runs_and_its_own_calls_are_the_steps(stories):
    stories.replays_exactly("calls_its_own_application")
    assert [step.name for step in stories.tape("calls_its_own_application")] == ["chat any"]
