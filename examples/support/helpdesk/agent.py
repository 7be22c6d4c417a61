"""The agent: a model and one tool in a loop. It has a bug, which the README finds."""

from datetime import datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from .database import get_customer, query
from .settings import get_settings

prompts = Environment(loader=FileSystemLoader(Path(__file__).parent / "prompts"))


@tool
async def look_up_order(order_id: str, config: RunnableConfig):
    """Return the item and the status of one of the customer's orders."""
    sql = "SELECT item, status FROM orders WHERE id = %s AND customer = %s"
    return await query(sql, order_id, config["configurable"]["customer_id"]) or "There is no such order."


def build_agent(shop_config):
    settings = get_settings()
    model = ChatOpenAI(
        model=shop_config["model"], api_key=settings.openai_api_key, base_url=settings.openai_base_url
    ).bind_tools([look_up_order])

    async def answer(state: MessagesState, config: RunnableConfig):
        system = prompts.get_template("system.j2").render(
            shop=settings.shop_name,
            now=datetime.now(),
            customer=await get_customer(config["configurable"]["customer_id"]),
            return_days=shop_config["return_days"],
        )
        recent = state["messages"][-shop_config["history"] :]
        return {"messages": [await model.ainvoke([SystemMessage(system), *recent])]}

    graph = StateGraph(MessagesState)
    graph.add_node("answer", answer)
    graph.add_node("tools", ToolNode([look_up_order]))
    graph.add_edge(START, "answer")
    graph.add_conditional_edges("answer", tools_condition)
    graph.add_edge("tools", "answer")
    return graph.compile(checkpointer=InMemorySaver())
