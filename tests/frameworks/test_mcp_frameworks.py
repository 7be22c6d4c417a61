import pytest

pytestmark = [pytest.mark.full, pytest.mark.parametrize("program", ["mcp_frameworks"], indirect=True)]


@pytest.mark.parametrize("name", ["client", "in_openai_agents", "in_pydantic_ai", "in_langchain"])
def test_an_unchanged_agent_replays_exactly(program, name):
    program.replays_warm_and_cold(name)


@pytest.mark.parametrize("name", ["in_openai_agents", "in_pydantic_ai", "in_langchain"])
def test_the_servers_hints_say_which_tools_are_read_only(program, name):
    steps = program.record(name)["steps"]
    tools = {
        label: read_only for label, parent, read_only in steps if label.startswith("tool") and not parent
    }
    assert tools == {"tool stock": True, "tool order": False}
