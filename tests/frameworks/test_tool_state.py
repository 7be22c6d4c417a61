"""A framework's tool is told from another by whom it serves, and its writes to the state come back."""

import pytest

from support.programs import Program, refusing_proxy

pytestmark = pytest.mark.full

DEEP_AGENT = """
import asyncio
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

def agent():
    turns = [
        [("write_file", {"file_path": f"/{name}.txt", "content": "tea"}) for name in "ab"],
        [("edit_file", {"file_path": "/a.txt", "old_string": "tea", "new_string": "coffee"})],
        [("read_file", {"file_path": "/a.txt"})],
        [],
    ]
    answers = [
        AIMessage("Done.", tool_calls=[{"name": n, "args": a, "id": f"{turn}{a}"} for n, a in calls])
        for turn, calls in enumerate(turns)
    ]
    return create_deep_agent(Model(messages=iter(answers)))

def main():
    question = {"messages": [{"role": "user", "content": "Take notes."}]}
    results = agent().invoke(question), asyncio.run(agent().ainvoke(question))
    return [sorted(result["files"].items()) for result in results]
"""

TOOL_OBJECTS = """
import asyncio, dataclasses, logging, os
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool
from pydantic_ai import Agent, RunContext

class Balance(BaseTool):
    name: str = "balance"
    description: str = "Look the balance up."
    user: str
    asked: list = []

    def _run(self):
        self.asked.append(os.urandom(2))
        return self.user

@tool
def whose(config: RunnableConfig):
    "Say who is asking."
    return config["configurable"]["user_id"]

class Notebook:
    def __init__(self):
        self.lines, self.log = [], logging.getLogger("notes")

@dataclasses.dataclass
class Deps:
    customer: str
    notebook: Notebook

agent = Agent("test", deps_type=Deps)

@agent.tool
async def note(ctx: RunContext[Deps]):
    ctx.deps.notebook.lines.append(os.urandom(2))
    return ctx.deps.customer

async def main():
    first, second, third = os.environ["USERS"].split()
    balance, deps = Balance(user=first), Deps(third, Notebook())
    asking = whose.invoke({}, {"configurable": {"user_id": second}})
    found = balance.invoke({}), balance.asked, asking
    return found, (await agent.run("Take a note.", deps=deps)).output, deps.notebook.lines
"""


def test_the_files_of_a_deep_agent_come_back(tmp_path):
    agent = Program(tmp_path, DEEP_AGENT, "deepagents")
    with refusing_proxy() as proxy:
        recorded = agent.record(**proxy)
        assert recorded.count("coffee") == recorded.count("/b.txt") == 2
        assert agent.replay(**proxy) == recorded


def test_a_tool_object_its_config_and_its_deps_say_whom_a_call_is_for(tmp_path):
    agent = Program(tmp_path, TOOL_OBJECTS, "frameworks")
    with refusing_proxy() as proxy:
        assert agent.record(USERS="ann ann ann", **proxy) == agent.replay(USERS="ann ann ann", **proxy)
        for users, field in [
            ("bob ann ann", "self.user"),
            ("ann bob ann", "configurable.user_id"),
            ("ann ann bob", "ctx.deps.customer"),
        ]:
            assert f"{field} differs" in agent.try_replay(USERS=users, **proxy).stderr
