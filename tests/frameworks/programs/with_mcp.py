"""MCP's own client, in either major release."""

import asyncio
import os
import sys
from pathlib import Path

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


async def no_such_server():
    try:
        return await shop(stdio_client(StdioServerParameters(command="./no-such-server")))
    except OSError as error:
        return str(error)
