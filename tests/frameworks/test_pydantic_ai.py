import pytest

PROGRAM = "frameworks", "with_pydantic_ai"


@pytest.mark.parametrize(
    "name",
    [
        "run_sync",
        "parallel",
        "stream_text",
        "parallel_events",
        "enqueue",
        "approval",
        "sub_agent",
        "own_toolset",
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


def test_a_divergence_ends_a_stream(program):
    program.diverges("stream_text")
    program.diverges("parallel_events")
