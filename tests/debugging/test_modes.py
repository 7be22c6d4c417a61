"""Strict, loose, ordered and forked replays, and what each may run for real."""

import secrets

import openai
import pytest

import otel_replay
from otel_replay import Diverged

pytestmark = pytest.mark.usefixtures("provider")

ran = []


def ask(prompt):
    with openai.OpenAI() as client:
        reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": prompt}])
    return reply.choices[0].message.content


@otel_replay.tool(read_only=True)
def look_up(name):
    ran.append("look_up")
    return secrets.token_hex(4)


@otel_replay.tool
def delete(name):
    ran.append("delete")
    return secrets.token_hex(4)


@otel_replay.tool
def research(topic):
    ran.append("research")
    return ask(f"Research {topic}").upper()


def agent(plan="Plan", extra=lambda: None):
    results = [ask(plan), look_up("a")]
    extra()
    return [*results, delete("a"), ask(f"Sum up {results[1]}")]


@pytest.fixture
def recorded(provider):
    with otel_replay.record("agent") as run:
        results = agent()
    ran.clear()
    provider.requests.clear()
    return run.trace_id, results


def test_loose_runs_only_an_added_call_live_and_saves_a_trace_that_replays_alone(provider, recorded, capsys):
    trace, results = recorded
    added = []

    def changed():
        return agent(extra=lambda: added.append(ask("Are you sure?")))

    with otel_replay.replay(trace, match="loose") as player:
        assert changed() == results

    assert [request.json["messages"][0]["content"] for request in provider.requests] == ["Are you sure?"]
    assert [step.label for step in player.report.live] == ["chat gpt-4o"]
    assert "ran live" in capsys.readouterr().err
    saved = otel_replay.load(player.report.saved_as)
    assert (saved.forked_from, len(saved)) == (trace, 5)

    with otel_replay.replay(saved) as again:
        assert changed() == results
    assert again.report.exact and added[0] == added[1]
    assert (len(provider.requests), ran) == (1, [])


def test_loose_reports_a_removed_call_and_runs_nothing(provider, recorded):
    trace, results = recorded

    with otel_replay.replay(trace, match="loose") as player:
        assert [look_up("a"), delete("a"), ask(f"Sum up {results[1]}")] == results[1:]

    assert [(found.reason, found.step) for found in player.report.divergences] == [("unused", 1)]
    assert not player.report.exact and player.report.saved_as is None
    assert (provider.requests, ran) == ([], [])


def test_loose_runs_a_tool_with_side_effects_only_if_live_names_it(recorded):
    trace, _ = recorded

    def changed():
        agent(extra=lambda: [look_up("b"), delete("b")])

    with pytest.raises(Diverged, match="--live delete"), otel_replay.replay(trace, match="loose"):
        changed()
    assert ran == ["look_up"]

    with otel_replay.replay(trace, match="loose", live="del*"):
        changed()
    assert ran == ["look_up", "look_up", "delete"]


def test_ordered_gives_the_recorded_answers_and_reports_the_drift(provider, recorded):
    trace, results = recorded

    with otel_replay.replay(trace, match="ordered") as player:
        assert agent("Plan well") == results

    assert [(found.path, found.now) for found in player.report.divergences] == [
        ("messages[0].content", "Plan well")
    ]
    with pytest.raises(Diverged), otel_replay.replay(trace, match="ordered"):
        agent(extra=lambda: look_up("b"))
    assert (provider.requests, ran) == ([], [])


def test_a_fork_runs_what_is_permitted_and_takes_the_rest_from_the_tape(provider, recorded):
    trace, results = recorded

    with otel_replay.replay(trace, fork_at=2) as player:
        forked = agent()

    assert [new == old for new, old in zip(forked, results, strict=True)] == [True, False, True, False]
    assert [step.number for step in player.report.live] == [2, 4]
    with otel_replay.replay(player.report.saved_as) as again:
        assert agent() == forked
    assert again.report.exact
    assert (len(provider.requests), ran) == (1, ["look_up"])


def test_a_change_before_the_fork_diverges(provider, recorded):
    with pytest.raises(Diverged, match="step 1 of 4"), otel_replay.replay(recorded[0], fork_at=3):
        agent("Plan well")
    assert provider.requests == []


def test_a_replaced_result_is_put_to_the_model_and_saved(provider, recorded):
    trace, results = recorded

    with otel_replay.replay(trace, replace={2: "nothing"}) as player:
        what_if = agent()

    assert what_if[:3] == [results[0], "nothing", results[2]]
    assert [request.json["messages"][0]["content"] for request in provider.requests] == ["Sum up nothing"]
    with otel_replay.replay(player.report.saved_as):
        assert agent() == what_if
    assert ran == []


def test_a_result_can_be_replaced_by_an_exception(recorded):
    with (
        pytest.raises(TimeoutError, match="slow"),
        otel_replay.replay(recorded[0], replace={2: TimeoutError("slow")}),
    ):
        agent()


def test_step_into_runs_a_tools_body_against_its_own_steps(provider):
    with otel_replay.record("agent") as run:
        result = research("bees")
    ran.clear()

    with otel_replay.replay(run.trace_id):
        assert research("bees") == result
    assert ran == []

    with otel_replay.replay(run.trace_id, step_into="research") as player:
        assert research("bees") == result
    assert ran == ["research"] and player.report.exact and len(provider.requests) == 1


def test_a_fork_at_a_changed_step_takes_its_place(recorded):
    with otel_replay.replay(recorded[0], fork_at=1) as player:
        agent("Plan well")

    assert [step.number for step in player.report.live] == [1, 2, 4]
    assert player.report.unused == []
