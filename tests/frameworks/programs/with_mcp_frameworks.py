"""The frameworks' own ways to an MCP server."""

import agents
import agents.mcp
import mcp
import pydantic_ai
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI
from pydantic_ai.mcp import MCPToolset
from shop import AT_ONCE
from with_mcp import server


async def client():
    async with mcp.Client(mcp.StdioServerParameters(**server())) as shop:
        return await shop.list_tools(), await shop.call_tool("stock", {"item": "tea"})


async def in_openai_agents():
    async with agents.mcp.MCPServerStdio(server(), client_session_timeout_seconds=60) as shop:
        result = await agents.Runner.run(agents.Agent("shop", model="gpt-4o", mcp_servers=[shop]), AT_ONCE)
    return result.to_input_list()


async def in_pydantic_ai():
    shop = MCPToolset(StdioTransport(**server(), keep_alive=False), init_timeout=60)
    return (await pydantic_ai.Agent("openai-chat:gpt-4o", toolsets=[shop]).run(AT_ONCE)).all_messages_json()


async def in_langchain():
    async with MCPAdapter(StdioTransport(**server())) as shop:
        agent = create_agent(ChatOpenAI(model="gpt-4o"), await shop.list_tools())
        return await agent.ainvoke({"messages": [AT_ONCE]})
