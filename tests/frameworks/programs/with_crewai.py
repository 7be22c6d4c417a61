import asyncio
import os

from crewai import LLM, Agent, Crew, Task
from crewai.events import ToolUsageFinishedEvent, crewai_event_bus
from crewai.tools import BaseTool, tool
from shop import AT_ONCE, act

import otel_replay


@tool
def stock(item: str) -> str:
    """Look an item up."""
    return act("stock")


class Order(BaseTool):
    name: str = "order"
    description: str = "Order an item."

    async def _run(self, item: str):
        await asyncio.sleep(0.01)
        return act("order")


def agent(*tools, role="shop", stream=False, **options):
    llm = LLM("gpt-4o", stream=stream)
    return Agent(role=role, goal="Sell tea.", backstory="Brief.", tools=list(tools), llm=llm, **options)


def crew(*agents, text="Order tea.", **options):
    task = Task(description=text, expected_output="A line.", agent=agents[0])
    return Crew(agents=list(agents), tasks=[task], **options)


def whole(team, result):
    return result, [(task.id, task.start_time, task.end_time) for task in team.tasks], team.id


def kickoff():
    heard, order = [], Order(max_usage_count=1)

    def hear(source, event):
        heard.append((event.tool_name, event.output, event.started_at, event.event_id))

    crewai_event_bus.on(ToolUsageFinishedEvent)(hear)
    team = crew(agent(stock, order))
    result = team.kickoff()
    crewai_event_bus.flush()
    crewai_event_bus.off(ToolUsageFinishedEvent, hear)
    return whole(team, result), sorted(heard), order.run(item="more")


def parallel():
    team = crew(agent(stock, Order()), text=AT_ONCE)
    return whole(team, team.kickoff())


async def akickoff():
    team = crew(agent(stock, Order()))
    return whole(team, await team.akickoff())


def stream():
    team = crew(agent(stock), stream=True)
    output = team.kickoff()
    return list(output), whole(team, output.result)


def text_protocol():
    script = 'Thought: look\nAction: stock\nAction Input: {"item": "tea"}||Thought: done\nFinal Answer: tea'
    shop = agent(stock)
    object.__setattr__(shop.llm, "supports_function_calling", lambda: False)
    team = crew(shop, text=f"SAY({script})YAS")
    return whole(team, team.kickoff())


def sub_agent():
    team = crew(agent(allow_delegation=True), agent(stock, role="clerk"))
    return whole(team, team.kickoff())


def heard_sub_agent():
    heard = []

    def hear(source, event):
        heard.append(event.tool_name)

    crewai_event_bus.on(ToolUsageFinishedEvent)(hear)
    team = crew(agent(allow_delegation=True), agent(stock, role="clerk"))
    team.kickoff()
    crewai_event_bus.flush()
    crewai_event_bus.off(ToolUsageFinishedEvent, hear)
    return sorted(heard)


def marked():
    @tool
    @otel_replay.tool(read_only=True)
    def price(item: str) -> str:
        """Look a price up."""
        return act("price")

    return agent(price).kickoff("Order tea.").raw


def traced():
    # CREWAI_PLUS_URL points at the test's server.
    os.environ |= {"CREWAI_TESTING": "false", "CREWAI_USER_PAT": "test"}
    team = crew(agent(stock), tracing=True)
    result = team.kickoff()
    crewai_event_bus.flush()
    return whole(team, result)
