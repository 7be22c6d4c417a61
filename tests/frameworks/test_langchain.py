import pytest

PROGRAM = "frameworks", "with_langchain"


@pytest.mark.parametrize(
    "name",
    [
        "invoke",
        "parallel_stream",
        "parallel_ainvoke",
        "parallel_astream",
        "events",
        "state_and_store",
        "todo_list",
        "approval",
        "sub_agent",
        "marked",
    ],
)
def test_an_unchanged_agent_replays_exactly(program, name):
    program.replays_exactly(name)


def test_a_sub_agent_can_be_stepped_into(program):
    program.steps_into("sub_agent", "clerk")


def test_a_marked_function_is_one_read_only_step(program):
    assert [step for step in program.record("marked")["steps"] if "price" in step[0]] == [
        ["tool price", 0, True]
    ]


def test_its_own_tracing_is_neither_recorded_nor_sent_on_replay(program):
    program.keeps_telemetry_off_the_tape("traced")


def test_a_loose_replay_runs_a_read_only_tool_for_real(program):
    replayed = program.replay("marked", match="loose", env={"ITEM": "coffee"})
    assert (replayed["error"], replayed["acts"]) == (None, ["price"])


def test_a_tool_that_only_steers_the_agent_is_no_step(program):
    assert "write_todos" in program.record("todo_list")["result"]
    assert "tool write_todos" not in program.steps("todo_list")


def test_resuming_a_tool_with_another_answer_diverges(program):
    replayed = program.replay("approval", env={"ANSWER": "no"})
    assert "Diverged" in replayed["error"]
    assert "really" in replayed["error"]
    assert replayed["acts"] == []


def test_a_replay_says_that_a_skipped_sub_agent_streamed_nothing(program):
    replayed = program.replay("sub_agent_streamed")
    assert not replayed["exact"]
    assert "inside clerk" in replayed["report"]
    program.steps_into("sub_agent_streamed", "clerk")


def test_a_result_that_looks_like_an_effect_is_only_a_result(program):
    recorded = program.replays_exactly("lookalike")
    assert recorded["acts"] == ["fetch"]
    assert recorded["result"].startswith("{'otel_replay.effect': 'Run.event'")


def test_a_replay_that_went_live_is_saved_with_what_its_tools_streamed(program):
    changed = {"ITEM": "coffee"}
    loose = program.replay("streamed_then_marked", match="loose", env=changed)
    again = program.replay("streamed_then_marked", trace=loose["report"].split()[-1], env=changed)
    assert (again["error"], again["acts"], again["result"]) == (None, [], loose["result"])
    assert "looking" in again["result"]


def test_a_fork_asks_the_model_again_and_runs_no_tool(program):
    program.record("todo_list")
    sent = len(program.provider.requests)
    forked = program.replay("todo_list", fork_at=len(program.steps("todo_list")))
    assert (forked["error"], forked["acts"], len(program.provider.requests)) == (None, [], sent + 1)


def test_a_divergence_ends_a_stream(program):
    program.diverges("parallel_stream")
    program.diverges("events")


def test_a_tool_that_cannot_be_described_is_still_a_step_and_the_error_is_not_quoted(program):
    recorded, replayed = program.record("undescribed"), program.replay("undescribed")
    assert (program.steps("undescribed"), recorded["acts"]) == (["tool unknown"], ["pay"])
    assert (replayed["result"], replayed["acts"], replayed["exact"]) == (recorded["result"], [], False)
    assert "could not be recorded (LookupError)" in replayed["report"]
    assert "swordfish" not in replayed["report"]


def test_a_generator_that_a_tool_hands_to_its_store_is_left_for_the_store(program):
    recorded, replayed = program.record("generated_operations"), program.replay("generated_operations")
    assert recorded["acts"] == ["receipt"]
    assert "receipt-" in recorded["result"]
    assert (replayed["acts"], replayed["exact"]) == ([], False)
