import pytest

PROGRAM = "frameworks", "with_smolagents"


@pytest.mark.parametrize("name", ["run", "parallel_stream", "code", "sub_agent", "marked"])
def test_an_unchanged_agent_replays_exactly(program, name):
    program.replays_exactly(name)


def test_a_sub_agent_can_be_stepped_into(program):
    program.steps_into("sub_agent", "clerk")


def test_a_marked_function_is_one_read_only_step(program):
    assert [step for step in program.record("marked")["steps"] if "price" in step[0]] == [
        ["tool price", 0, True]
    ]


def test_a_divergence_ends_a_stream(program):
    program.diverges("parallel_stream")
