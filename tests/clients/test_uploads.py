"""A streamed body is read exactly as without us, and its request replays."""

import zlib

import pytest
from clients.harness import Stories

from support.provider import Provider, Reply

STORIES = [
    *("httpx", "httpx async", "aiohttp", "requests", "urllib3", "urllib", "http.client"),
    *("http.client by hand", "a transport that sends twice", "a payload that drains"),
]


def serve(request):
    if request.path == "/again":
        return Reply(status=307, headers={"location": "/echo"})
    return Reply(b"%d %d %b" % (len(request.body), zlib.crc32(request.body), request.body[:20]))


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    with Provider(serve) as provider:
        yield Stories("uploads", provider, tmp_path_factory.mktemp("uploads"), {})


@pytest.fixture(scope="module")
def forked(stories):
    assert stories.recorded
    return stories.run("replay", FORK_AT="1")


def answers(story):
    assert "error" not in story, story["error"]
    return {case: seen["answer"] for case, seen in story["result"].items()}


@pytest.mark.parametrize("story", STORIES)
def test_recording_asks_the_same_of_a_body_and_sends_the_same(stories, story):
    assert answers(stories.recorded[story])
    assert stories.recorded[story]["result"] == stories.plain[story]["result"]


@pytest.mark.parametrize("story", STORIES)
def test_a_replay_gives_the_same_answers(stories, story):
    assert answers(stories.replayed[story]) == answers(stories.recorded[story])


@pytest.mark.parametrize("story", STORIES)
def test_a_fork_sends_the_same_though_it_reads_the_body_first(stories, forked, story):
    assert answers(forked[story]) == answers(stories.plain[story])
