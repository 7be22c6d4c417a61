"""Connections open and close while recording and not on replay, and tasks still run in the same order."""

import random
import time

import pytest

from support.provider import Provider, Reply
from support.scenarios import Scenarios


def lines():
    for number in range(5):
        time.sleep(random.random() / 500)
        yield b"%d\n" % number


def serve(request):
    time.sleep(random.random() / 500)
    return Reply(lines()) if request.path == "/chunks" else None


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    with Provider(serve) as provider:
        yield Scenarios(
            tmp_path_factory.mktemp("races"), "clients.programs.races", provider, PYTHONWARNINGS="error"
        )


@pytest.mark.parametrize("client", ["httpx", "aiohttp", "openai"])
def test_tasks_interleave_as_they_did(scenarios, client):
    for number in range(8):
        assert len(scenarios.replays_exactly(f"{client} {number}")) > 20


def test_a_stream_left_open_until_the_loop_ends_gives_no_warning_on_replay(scenarios):
    assert scenarios.replayed
    assert "shutdown_asyncgens" not in scenarios.logs["replay"]
