"""Recording works beside other instrumentation and mocks of the same clients."""

import pytest

from support.provider import Provider
from support.scenarios import Scenarios

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider() as provider:
        yield Scenarios(
            tmp_path_factory.mktemp("company"), "clients.programs.company", provider, environment="clients"
        )


def test_other_instrumentations_keep_their_spans_and_each_call_is_one_step(scenarios):
    assert scenarios.replays_exactly("traced")[1] == 3
    assert [step.kind for step in scenarios.tape("traced")] == ["model", "model", "http", "http"]


def test_calls_that_are_hidden_from_tracing_are_still_recorded(scenarios):
    scenarios.replays_exactly("untraced")
    assert len(scenarios.tape("untraced")) == 2


def test_mocked_and_real_responses_both_replay(scenarios):
    mocked, real, made_up = scenarios.replays_exactly("mocked")
    assert (mocked, real["path"], made_up) == ({"mocked": True}, "/real", "made up")


def test_an_application_called_in_process_runs_and_its_own_calls_are_the_steps(scenarios):
    scenarios.replays_exactly("calls_its_own_application")
    assert [step.name for step in scenarios.tape("calls_its_own_application")] == ["chat any"]
