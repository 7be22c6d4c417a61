import pytest

PROGRAM = "frameworks", "with_llama_index"


@pytest.mark.parametrize(
    "name",
    [
        "predict_and_call",
        "run",
        "parallel_stream",
        "hand_off",
        "query_engine",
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


def test_resuming_a_tool_with_another_answer_diverges(program):
    replayed = program.replay("approval", env={"ANSWER": "no"})
    assert "Diverged" in replayed["error"]
    assert replayed["acts"] == []


def test_one_tape_replays_twice_in_a_process(program):
    assert program.replay("hand_off", times=2)["exact"]


def test_a_divergence_ends_a_stream(program):
    program.diverges("parallel_stream")
