import json
import os
import re
from pathlib import Path

import pytest

from support.envs import IMPORT_PATH
from support.programs import refusing_proxy
from support.provider import Provider, answer, example, next_calls
from support.scenarios import ForkedScenarios, assert_replayed

PROGRAMS = Path(__file__).parent / "programs"


def model(request):
    """Calls each offered tool, then answers. Also speaks the text protocols of smolagents and CrewAI."""
    if not request.path.endswith(("/completions", "/responses")):
        return None
    body = request.json
    history = json.dumps(body.get("messages") or body.get("input"))
    if script := re.findall(r"SAY\((.*?)\)YAS", history):
        lines = json.loads(f'"{script[0]}"').split("||")
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return answer(request, text=lines[min(turn, len(lines) - 1)])
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    calls = next_calls(request)
    if "Do it all at once." in history and calls and calls[0][0] == tools[0]["name"]:
        calls = [(tool["name"], example(tool["parameters"])) for tool in tools if "final" not in tool["name"]]
    # smolagents shows the model its earlier calls as text.
    if "Calling tools:" in history or (calls and calls[0][0] == "final_answer"):
        left = [tool for tool in tools if f"'name': '{tool['name']}'" not in history]
        left.sort(key=lambda tool: tool["name"] == "final_answer")
        calls = [(left[0]["name"], example(left[0]["parameters"]))]
    known = {"to_agent": "clerk", "coworker": "clerk"}
    calls = [(name, {key: known.get(key, value) for key, value in args.items()}) for name, args in calls]
    return answer(request, calls=calls)


def use_the_machine(request):
    """Calls each of the local tools of the OpenAI Agents SDK, if the prompt asks for that."""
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


class Agents(ForkedScenarios):
    """A module of agents in programs/."""

    def record(self, name):
        """The outcome also has `steps`: the label of each, its parent, and whether it is read-only."""
        recorded = super().record(name)
        if "steps" not in recorded:
            tape = self.tape(name)
            for step in [*self.load(self.cold[name]["trace"]), *tape]:
                assert b"only the program knows" not in b"".join([step.body, step.changed, *step.parts])
            recorded["steps"] = [[step.label, step.parent, step.read_only] for step in tape]
        return recorded

    def steps(self, name):
        return [label for label, _, _ in self.record(name)["steps"]]

    def steps_into(self, name, tool):
        """A sub-agent's steps are children of its tool, and stepping into that runs it against them."""
        recorded = self.record(name)
        assert ["tool stock", self.steps(name).index(f"tool {tool}") + 1, False] in recorded["steps"]
        with self.sending_nothing():
            assert_replayed(recorded, self.replay(name, step_into=[tool]))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put each framework's tests together. pytest groups by a parameter's position, not by its value."""
    places = [at for at, item in enumerate(items) if item.path == PROGRAMS.with_name("test_agents.py")]
    grouped = sorted((items[at] for at in places), key=lambda item: item.callspec.params["program"])
    for at, item in zip(places, grouped, strict=True):
        items[at] = item


@pytest.fixture(scope="module")
def program(request, tmp_path_factory):
    """The agents in programs/with_NAME.py, for a parameter that is "NAME" or "NAME in ENVIRONMENT"."""

    def handle(sent):
        reply = use_the_machine(sent) or model(sent)
        if reply:
            # Frameworks keep one connection pool for all event loops, and each scenario has a new loop.
            reply.headers["connection"] = "close"
        return reply

    framework, _, environment = request.param.partition(" in ")
    environment = environment or ("crewai" if framework == "crewai" else "frameworks")
    with Provider(handle) as provider, refusing_proxy() as proxy:
        settings = proxy | {
            "OPENAI_BASE_URL": provider.env["OPENAI_BASE_URL"],
            "OPENAI_API_BASE": provider.env["OPENAI_BASE_URL"],
            "PYTHONPATH": os.pathsep.join([str(PROGRAMS), IMPORT_PATH]),
            "PYTHONHASHSEED": 7,
            "CREWAI_PLUS_URL": provider.url,
            "CREWAI_TESTING": "true",
            "HF_HUB_OFFLINE": 1,
        }
        folder, keys = tmp_path_factory.mktemp("program"), {"OPENAI_API_KEY": provider.env["OPENAI_API_KEY"]}
        options = {"environment": environment, "keys": keys, "late": ["record"], "as_text": True}
        with Agents(folder, f"with_{framework}", provider, **options, **settings) as program:
            yield program
