"""One-time work and telemetry stay off the tape."""

import pytest

from support.provider import Provider, Reply, unique
from support.scenarios import Scenarios


def serve(request):
    if request.path.endswith("/token"):
        return {"access_token": unique(), "expires_in": 3600}
    if request.path == "/v1/traces":
        return Reply()
    return {"id": unique()} if request.path == "/v1/messages" else None


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider(serve) as provider:
        yield Scenarios(tmp_path_factory.mktemp("housekeeping"), "clients.programs.housekeeping", provider)


def test_the_third_request_of_a_warm_server_replays_in_a_cold_process(scenarios):
    scenarios.replays_exactly("third", scenarios.replay_all("third"))


def test_the_first_request_replays_in_a_warm_process(scenarios):
    scenarios.replays_exactly("first", scenarios.replay_all("second", "first"))
    assert [step.name for step in scenarios.tape("first")] == ["chat any"]


def test_telemetry_is_sent_while_recording_but_is_no_step_and_is_dropped_on_replay(scenarios):
    scenarios.replays_exactly("telemetry")
    assert {"/v1/traces", "/homemade", "/api/7/envelope/"} <= {
        each.path for each in scenarios.provider.requests
    }
    assert [step.name for step in scenarios.tape("telemetry")] == ["GET localhost/work"]


def test_calls_that_only_look_like_telemetry_or_a_model_are_ordinary_steps(scenarios):
    scenarios.replays_exactly("lookalikes")
    assert [(step.kind, step.read_only) for step in scenarios.tape("lookalikes")] == [("http", False)] * 4
