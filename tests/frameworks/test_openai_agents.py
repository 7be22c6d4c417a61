import pytest

from support.provider import answer

PROGRAM = "frameworks", "with_openai_agents"


@pytest.mark.parametrize(
    "name", ["run_sync", "parallel", "parallel_stream", "hand_off", "sub_agent", "approval", "marked"]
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


def test_a_replay_says_that_a_skipped_sub_agent_streamed_nothing(program):
    replayed = program.replay("sub_agent_streamed")
    assert not replayed["exact"]
    assert "clerk streamed" in replayed["report"]
    program.steps_into("sub_agent_streamed", "clerk")


def model(request):
    if "Use the machine." not in str(request.json.get("input")):
        return None
    reply = answer(request, text="Done.")
    if len(request.json["input"]) == 1:
        calls = [
            {"type": "shell_call", "action": {"commands": ["rm -r stock"]}},
            {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "a", "diff": "+a"}},
            {
                "type": "computer_call",
                "action": {"type": "click", "x": 1, "y": 1, "button": "left"},
                "pending_safety_checks": [],
            },
            {"type": "custom_tool_call", "name": "note", "input": "tea"},
        ]
        reply.body["output"] = [
            call | {"id": f"item_{n}", "call_id": f"call_{n}", "status": "completed"}
            for n, call in enumerate(calls)
        ]
    return reply


def test_shell_patch_computer_and_custom_tools_do_not_run_again(program):
    assert sorted(program.replays_exactly("local_tools")["acts"]) == [
        "click",
        "create_file",
        "note",
        "screenshot",
        "shell",
    ]


def test_a_divergence_ends_a_stream(program):
    program.diverges("parallel_stream")
