"""Unchanged agents replay on each framework.

These share a file so that each framework is imported for one pair of processes.
"""

import pytest

pytestmark = pytest.mark.full

# Each also has `sub_agent` and `marked`.
AGENTS = {
    "crewai": "kickoff parallel akickoff stream text_protocol",
    "langchain": "invoke parallel_stream parallel_ainvoke parallel_astream events state_and_store todo_list "
    "approval",
    "llama_index": "predict_and_call run parallel_stream hand_off query_engine approval",
    "openai_agents": "run_sync parallel parallel_stream hand_off approval",
    "pydantic_ai": "run_sync parallel stream_text parallel_events enqueue approval own_toolset",
    "smolagents": "run parallel_stream code",
}
STREAMS = {
    "crewai": "stream",
    "langchain": "parallel_stream events",
    "llama_index": "parallel_stream",
    "openai_agents": "parallel_stream",
    "pydantic_ai": "stream_text parallel_events",
    "smolagents": "parallel_stream",
}


def only(*frameworks):
    return pytest.mark.parametrize("program", frameworks, indirect=True)


def each(argument, pairs):
    return pytest.mark.parametrize(("program", argument), list(pairs), indirect=["program"], scope="module")


@each("name", [(f, name) for f, names in AGENTS.items() for name in [*names.split(), "sub_agent", "marked"]])
def test_an_unchanged_agent_replays_exactly(program, name):
    program.replays_warm_and_cold(name)


@each("tool", (dict.fromkeys(AGENTS, "clerk") | {"crewai": "Delegate work to coworker"}).items())
def test_a_sub_agent_can_be_stepped_into(program, tool):
    program.steps_into("sub_agent", tool)


@only(*AGENTS)
def test_a_marked_function_is_one_read_only_step(program):
    steps = program.record("marked")["steps"]
    assert [step for step in steps if "price" in step[0]] == [["tool price", 0, True]]


@each("name", [(framework, name) for framework, names in STREAMS.items() for name in names.split()])
def test_a_divergence_ends_a_stream(program, name):
    """Given another agent's tape, the framework lets the error out and nothing waits forever."""
    replayed = program.replay(name, trace=program.record("marked")["trace"])
    assert "Replay diverged at step 1" in replayed["error"]
    assert replayed["effects"] == []


@only("crewai", "langchain", "openai_agents", "pydantic_ai")
def test_its_own_tracing_is_neither_recorded_nor_sent_on_replay(program):
    before = len(program.provider.requests)
    assert set(program.steps("traced")) == {"chat gpt-4o", "tool stock"}
    requests = program.provider.requests[before:]
    assert any(sent.method != "GET" and "model" not in sent.json for sent in requests)
    program.replays_warm_and_cold("traced")


@each("said", [("langchain", "inside clerk"), ("openai_agents", "clerk streamed")])
def test_a_replay_says_that_a_skipped_sub_agent_streamed_nothing(program, said):
    replayed = program.replay("sub_agent_streamed")
    assert not replayed["exact"]
    assert said in replayed["report"]
    program.steps_into("sub_agent_streamed", "clerk")


@each("said", [("langchain", "really"), ("llama_index", "Diverged")])
def test_resuming_a_tool_with_another_answer_diverges(program, said):
    replayed = program.replay("approval", env={"ANSWER": "no"})
    assert "Diverged" in replayed["error"] and said in replayed["error"]
    assert replayed["effects"] == []


@only("langchain")
def test_a_loose_replay_runs_a_read_only_tool_for_real(program):
    replayed = program.replay("marked", match="loose", env={"ITEM": "coffee"})
    assert (replayed["error"], replayed["effects"]) == (None, ["price"])


@only("langchain")
def test_a_tool_that_only_steers_the_agent_is_no_step(program):
    assert "write_todos" in program.record("todo_list")["result"]
    assert "tool write_todos" not in program.steps("todo_list")


@only("langchain")
def test_a_result_that_looks_like_an_effect_is_only_a_result(program):
    recorded = program.replays_warm_and_cold("lookalike")
    assert recorded["effects"] == ["fetch"]
    assert recorded["result"].startswith("{'otel_replay.effect': 'Run.event'")


@only("langchain")
def test_a_replay_that_went_live_is_saved_with_what_its_tools_streamed(program):
    changed = {"ITEM": "coffee"}
    loose = program.replay("streamed_then_marked", match="loose", env=changed)
    again = program.replay("streamed_then_marked", trace=loose["report"].split()[-1], env=changed)
    assert (again["error"], again["effects"], again["result"]) == (None, [], loose["result"])
    assert "looking" in again["result"]


@only("langchain")
def test_a_fork_asks_the_model_again_and_runs_no_tool(program):
    program.record("todo_list")
    sent = len(program.provider.requests)
    forked = program.replay("todo_list", fork_at=len(program.steps("todo_list")))
    assert (forked["error"], forked["effects"], len(program.provider.requests)) == (None, [], sent + 1)


@only("langchain")
def test_a_tool_that_cannot_be_described_is_still_a_step_and_the_error_is_not_quoted(program):
    recorded, replayed = program.record("undescribed"), program.replay("undescribed")
    assert (program.steps("undescribed"), recorded["effects"]) == (["tool unknown"], ["pay"])
    assert (replayed["result"], replayed["effects"], replayed["exact"]) == (recorded["result"], [], False)
    assert "could not be recorded (LookupError)" in replayed["report"]
    assert "swordfish" not in replayed["report"]


@only("langchain")
def test_a_generator_that_a_tool_hands_to_its_store_is_left_for_the_store(program):
    recorded, replayed = program.record("generated_operations"), program.replay("generated_operations")
    assert recorded["effects"] == ["receipt"]
    assert "receipt-" in recorded["result"]
    assert (replayed["effects"], replayed["exact"]) == ([], False)


@only("llama_index")
def test_one_tape_replays_twice_in_a_process(program):
    assert program.replay("hand_off", times=2)["exact"]


@only("openai_agents")
def test_shell_patch_computer_and_custom_tools_do_not_run_again(program):
    assert sorted(program.replays_warm_and_cold("local_tools")["effects"]) == [
        "click",
        "create_file",
        "note",
        "screenshot",
        "shell",
    ]


@only("crewai")
def test_a_listener_that_misses_a_skipped_sub_agent_is_reported(program):
    replayed = program.replay("heard_sub_agent")
    assert "stock" in program.record("heard_sub_agent")["result"] and "stock" not in replayed["result"]
    assert not replayed["exact"] and "step into it" in replayed["report"]
    stepped = program.replay(
        "heard_sub_agent", step_into=["Delegate work to coworker", "Ask question to coworker"]
    )
    assert (stepped["result"], stepped["exact"]) == (program.record("heard_sub_agent")["result"], True)


@only("crewai")
def test_a_fork_is_not_stopped_by_the_crews_own_log(program):
    forked = program.replay("parallel", fork_at=len(program.steps("parallel")))
    assert (forked["error"], forked["effects"]) == (None, [])
    assert forked["result"] != program.record("parallel")["result"]
