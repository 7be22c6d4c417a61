"""Every HTTP client behaves the same unpatched, recording and replaying."""

import gzip
import time

import pytest
from clients.programs.stacks import SCENARIOS

from support.provider import Provider, Reply
from support.scenarios import Scenarios

STACKS = [name for name in SCENARIOS if name != "durations and ids"]
ZIPPED = gzip.compress(b'{"zipped": true}')


def serve(request):
    reply = {
        "json": Reply({"a": 1}, headers={"set-cookie": ["first=; Path=/", "second=; Path=/"]}),
        "gzip": Reply(ZIPPED, headers={"content-encoding": "gzip"}),
        "empty": Reply(status=204),
        "binary": Reply(bytes(range(256)) * 400),
        "chunks": Reply(iter([b"one\n", b"two\n" * 30_000, b"three\n"])),
        "missing": Reply(b"no such thing", 404),
        "busy": Reply(status=503),
        "moved": Reply(status=302, headers={"location": "/json"}),
        "cut": Reply(iter([b"half"]), cut=True),
        "short": Reply(b"half", headers={"content-length": 8}, cut=True),
        "echo": Reply(request.body),
        "size": Reply({"kilobytes": len(request.body) >> 10}),
        "slow": Reply(),
        "": Reply({}),
    }[request.path.rpartition("/")[2]]
    if request.path == "/slow":
        time.sleep(2)
    reply.headers["x-request-id"] = "the same in each mode"
    return reply


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider(serve) as provider:
        yield Scenarios(tmp_path_factory.mktemp("stacks"), "clients.programs.stacks", provider)


@pytest.mark.parametrize("stack", STACKS)
def test_recording_changes_no_body_header_or_error(scenarios, stack):
    assert scenarios.recorded[stack]["error"] is None
    assert scenarios.recorded[stack]["result"] == scenarios.bare[stack]["result"]


@pytest.mark.parametrize("stack", STACKS)
def test_bodies_uploads_redirects_and_failures_replay_with_no_request(scenarios, stack):
    assert "raised" in scenarios.replays_exactly(stack)[-1]


def test_a_fork_makes_the_same_requests_for_real(scenarios):
    forked = scenarios.play("replay", *STACKS, fork_at=1, live=["*"])
    for stack in STACKS:
        assert forked[stack]["error"] is None
        assert forked[stack]["result"] == scenarios.bare[stack]["result"]


def test_a_duration_and_an_id_made_during_an_upload_replay(scenarios):
    assert len(set(scenarios.replays_exactly("durations and ids"))) == 5
