import pytest

PROGRAM = "crewai", "with_crewai"


@pytest.mark.parametrize(
    "name", ["kickoff", "parallel", "akickoff", "stream", "text_protocol", "sub_agent", "marked"]
)
def test_an_unchanged_agent_replays_exactly(program, name):
    program.replays_exactly(name)


def test_a_sub_agent_can_be_stepped_into(program):
    program.steps_into("sub_agent", "Delegate work to coworker")


def test_a_listener_that_misses_a_skipped_sub_agent_is_reported(program):
    replayed = program.replay("heard_sub_agent")
    assert "stock" in program.record("heard_sub_agent")["result"] and "stock" not in replayed["result"]
    assert not replayed["exact"] and "step into it" in replayed["report"]
    stepped = program.replay(
        "heard_sub_agent", step_into=["Delegate work to coworker", "Ask question to coworker"]
    )
    assert (stepped["result"], stepped["exact"]) == (program.record("heard_sub_agent")["result"], True)


def test_a_marked_function_is_one_read_only_step(program):
    assert [step for step in program.record("marked")["steps"] if "price" in step[0]] == [
        ["tool price", 0, True]
    ]


def test_its_own_tracing_is_neither_recorded_nor_sent_on_replay(program):
    program.keeps_telemetry_off_the_tape("traced")


def test_a_fork_is_not_stopped_by_the_crews_own_log(program):
    forked = program.replay("parallel", fork_at=len(program.steps("parallel")))
    assert (forked["error"], forked["acts"]) == (None, [])
    assert forked["result"] != program.record("parallel")["result"]


def test_a_divergence_ends_a_stream(program):
    program.diverges("stream")
