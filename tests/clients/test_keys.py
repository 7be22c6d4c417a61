"""A client that is built as the program starts needs no key on replay."""

import os
import subprocess
import sys

from support.provider import Provider

AGENT = """
import os, anthropic, openai

key = os.environ.get("FROM_THE_VAULT")
gpt, claude = openai.OpenAI(api_key=key), anthropic.Anthropic(api_key=key)
print(gpt.chat.completions.create(model="any", messages=[], extra_headers={"a": "b"}))
print(claude.messages.create(model="any", max_tokens=9, messages=[], extra_headers={"a": "b"}))
"""


def test_a_key_that_came_from_no_known_variable_is_not_needed(tmp_path):
    def cli(*args, **env):
        known = os.environ | provider.env | env
        env = {name: value for name, value in known.items() if not name.endswith("_API_KEY")}
        command = [sys.executable, "-m", "otel_replay", *args]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "agent.py").write_text(AGENT)
    with Provider() as provider:
        recorded = cli("run", "--", sys.executable, "agent.py", FROM_THE_VAULT="hunter2hunter2")
        assert cli("replay", "last") == recorded
    assert len(provider.requests) == 2
