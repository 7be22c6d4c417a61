"""MCP's own client, in either major release."""

import asyncio
import os
import sys
from pathlib import Path

import mcp
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


def server():
    script = str(Path(__file__).with_name("mcp_server.py"))
    return {
        "command": sys.executable,
        "args": [script, "stdio"],
        "env": {"EFFECTS_LOG": os.environ["EFFECTS_LOG"]},
    }


async def shop(transport):
    heard = []

    async def hear(*what):
        heard.append(what)

    async with transport as (read, write, *_), ClientSession(read, write, logging_callback=hear) as session:
        found = [await session.initialize(), await session.list_tools()]
        found += await asyncio.gather(
            session.call_tool("stock", {"item": os.environ.get("LOOK_UP", "tea")}),
            session.call_tool("order", {"item": os.environ.get("ORDER", "tea")}, progress_callback=hear),
        )
        found.append(await session.read_resource("shop://hours"))
        try:
            await session.read_resource("shop://nothing")
        except Exception as error:
            found.append((error, error.error))
    return found, heard


async def stdio():
    return await shop(stdio_client(StdioServerParameters(**server())))


async def http():
    return await shop(streamable_http_client(Path("url").read_text()))


async def sse():
    return await shop(sse_client(Path("url").read_text()))


async def two_shops():
    found = {}
    for name in os.environ.get("SHOPS", "ann bob").split():
        options = server()
        options["env"]["SHOP"] = name
        async with (
            stdio_client(StdioServerParameters(**options)) as streams,
            ClientSession(*streams) as session,
        ):
            await session.initialize()
            found[name] = (await session.call_tool("order", {"item": "tea"})).content
    return sorted(found.items())


async def client():
    """`Client` is new in 2.x, and discovers the server instead of shaking hands."""
    if hasattr(mcp, "Client"):
        async with mcp.Client(stdio_client(StdioServerParameters(**server()))) as connected:
            return await connected.call_tool("order", {"item": "tea"})
    async with mcp.ClientSessionGroup() as group:
        await group.connect_to_server(StdioServerParameters(**server()))
        return await group.call_tool("order", {"item": "tea"})


async def no_such_server():
    try:
        return await shop(stdio_client(StdioServerParameters(command="./no-such-server")))
    except OSError as error:
        return str(error)
