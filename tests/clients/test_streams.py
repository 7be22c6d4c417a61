"""Helpers, streams, errors and retries of the openai and anthropic clients."""

import itertools
import threading
import time
from collections import Counter

import pytest

from support.provider import Provider, Reply, answer
from support.scenarios import Scenarios


class Model:
    """Behaves as the name of the model that is asked for says."""

    def __init__(self):
        self.acted, self.over = threading.Event(), threading.Event()
        self.asked, self.fixed = Counter(), {}

    def __call__(self, request):
        if request.path == "/acted":
            self.acted.set()
            return {}
        model = request.json["model"]
        self.asked[model] += 1
        reply = answer(request)
        match model:
            case "fixed":
                whole = reply.body if isinstance(reply.body, dict) else list(reply.body)
                whole = self.fixed.setdefault(request.body, whole)
                reply.body = whole if isinstance(whole, dict) else iter(whole)
            case "limited":
                reply.headers["x-ratelimit-remaining-requests"] = 3
            case "waits for the agent":
                reply.body = self._held(reply.body, 1, self.acted)
            case "stalls":
                reply.body = self._held(reply.body, 2, self.over)
            case "cut":
                reply.body, reply.cut = itertools.islice(reply.body, 2), True
            case "flaky" | "flaky too" if self.asked[model] == 1:
                return Reply({"error": {"message": "Slow down"}}, 429, {"retry-after-ms": 10})
            case "flaky" | "flaky too" if self.asked[model] == 2:
                time.sleep(2)
        return reply

    def _held(self, chunks, count, until):
        yield from itertools.islice(chunks, count)
        assert until.wait(60)
        yield from chunks


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    model = Model()
    with Provider(model) as provider:
        yield Scenarios(tmp_path_factory.mktemp("streams"), "clients.programs.streams", provider)
        model.over.set()


@pytest.fixture(scope="module")
def changed(scenarios):
    return scenarios.replay_all("leaves_a_stream", "repeats_a_prompt", env={"CHANGED": "1"})


def test_helpers_give_the_same_types_and_content_unpatched_recording_and_replaying(scenarios):
    assert scenarios.replays_exactly("helpers") == scenarios.play("bare", "helpers")["helpers"]["result"]


def test_an_agent_that_branches_on_a_header_takes_the_same_branch(scenarios):
    assert scenarios.replays_exactly("branches_on_a_header") == "small"


def test_a_chunk_is_handed_over_before_the_next_one_arrives(scenarios):
    assert len(scenarios.replays_exactly("acts_between_chunks")) > 2


def test_a_stream_that_was_left_replays_as_far_as_it_was_read(scenarios):
    assert scenarios.replays_exactly("leaves_a_stream") == ["", "The a"]


def test_reading_past_what_was_taped_diverges(changed):
    assert "Diverged" in changed["leaves_a_stream"]["error"]


def test_a_stream_that_another_task_closed_ends_alike(scenarios):
    assert scenarios.replays_exactly("closes_a_stream_from_another_task")[0] == ["", "The a"]


def test_a_cancelled_stream_is_cancelled_at_the_same_chunk(scenarios):
    assert scenarios.replays_exactly("cancels_a_stream") == [["", "The a"], True]


def test_a_stream_can_be_read_by_another_thread(scenarios):
    assert len(scenarios.replays_exactly("hands_a_stream_to_a_thread")) > 2


def test_a_stream_that_the_server_cut_raises_after_the_same_chunks(scenarios):
    seen, ending = scenarios.replays_exactly("reads_a_stream_that_is_cut")
    assert (seen, ending.split()[0]) == (["", "The a"], "raised")


def test_no_stream_logs_an_error(scenarios):
    assert (
        scenarios.recorded and scenarios.logs["record"],
        scenarios.replayed and scenarios.logs["replay"],
    ) == (
        "",
        "",
    )


def test_errors_come_back_with_their_classes_status_and_body(scenarios):
    seen = scenarios.replays_exactly("meets_errors")
    assert seen[:4] == ["RateLimitError", "NoneType", 429, {"message": "Slow down"}]
    assert seen[5:7] == ["APITimeoutError", "ReadTimeout"]


def test_each_try_of_a_retried_call_is_a_step(scenarios):
    scenarios.replays_exactly("retries")
    endings = [(step.ending, step.attributes.get("error.type")) for step in scenarios.tape("retries")]
    assert [ending for ending, _ in endings] == ["done", "error", "done"]
    assert endings[0][1] == "429"


def test_one_prompt_sent_three_times_gets_its_three_answers_in_order(scenarios):
    assert len(set(scenarios.replays_exactly("repeats_a_prompt"))) == 3


def test_a_fourth_time_is_reported_as_used_up(changed):
    message = changed["repeats_a_prompt"]["error"].rpartition("Diverged")[2]
    assert "3" in message
    assert "4" in message
