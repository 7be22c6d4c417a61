"""A streamed body is read exactly as without us, and its request replays."""

import zlib

import pytest

from support.provider import Provider, Reply
from support.scenarios import Scenarios

SCENARIOS = [
    *("httpx", "httpx async", "aiohttp", "requests", "urllib3", "urllib", "http.client"),
    *("http.client by hand", "a transport that sends twice", "a payload that drains"),
]


def serve(request):
    if request.path == "/again":
        return Reply(status=307, headers={"location": "/echo"})
    return Reply(b"%d %d %b" % (len(request.body), zlib.crc32(request.body), request.body[:20]))


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider(serve) as provider:
        yield Scenarios(tmp_path_factory.mktemp("uploads"), "clients.programs.uploads", provider)


@pytest.fixture(scope="module")
def forked(scenarios):
    return scenarios.play("replay", fork_at=1, live=["*"])


def answers(scenario):
    assert not scenario["error"], scenario["error"]
    return {case: seen["answer"] for case, seen in scenario["result"].items()}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_recording_asks_the_same_of_a_body_and_sends_the_same(scenarios, scenario):
    assert answers(scenarios.recorded[scenario])
    assert scenarios.recorded[scenario]["result"] == scenarios.bare[scenario]["result"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_replay_gives_the_same_answers(scenarios, scenario):
    assert answers(scenarios.replayed[scenario]) == answers(scenarios.recorded[scenario])


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fork_sends_the_same_though_it_reads_the_body_first(scenarios, forked, scenario):
    assert answers(forked[scenario]) == answers(scenarios.bare[scenario])
