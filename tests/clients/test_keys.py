"""A client that is built as the program starts needs no key on replay."""

from support.programs import Project
from support.provider import Provider

AGENT = """
import os, anthropic, openai

key = os.environ.get("FROM_THE_VAULT")
gpt, claude = openai.OpenAI(api_key=key), anthropic.Anthropic(api_key=key)
print(gpt.chat.completions.create(model="any", messages=[], extra_headers={"a": "b"}))
print(claude.messages.create(model="any", max_tokens=9, messages=[], extra_headers={"a": "b"}))
"""


def test_a_key_that_came_from_no_known_variable_is_not_needed(tmp_path):
    with Provider() as provider:
        urls = {name: value for name, value in provider.env.items() if not name.endswith("_API_KEY")}
        project = Project(tmp_path, **urls)
        project.write("agent.py", AGENT)
        recorded = project.cli("run", "--", "python", "agent.py", FROM_THE_VAULT="hunter2hunter2")
        assert project.cli("replay", "last").stdout == recorded.stdout
    assert len(provider.requests) == 2
