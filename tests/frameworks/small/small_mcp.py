"""MCP's client, in either major release, with a server that starts in milliseconds."""

import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

from counter import ACTS, outcome
from mcp import ClientSession, StdioServerParameters, stdio_client, types

PACKAGES = ("mcp",)
PRIVATE = (
    (ClientSession, "_on_notify") if hasattr(ClientSession, "_on_notify") else (types, "ServerNotification")
)
SERVER = StdioServerParameters(
    command=sys.executable, args=["-IS", str(Path(__file__).with_name("server.py"))]
)


def served():
    """What the server has really done. A replay would get `open`'s answer from its tape."""
    with suppress(FileNotFoundError), FileIO("served.log") as log:
        return log.read().decode().split()
    return []


async def main():
    heard, before = [], len(served())

    async def progress(done, total, message):
        heard.append(done)

    async def logged(params):
        heard.append(params.data)

    async with stdio_client(SERVER) as streams, ClientSession(*streams, logging_callback=logged) as session:
        await session.initialize()
        found = [await session.list_tools(), await session.call_tool("order", {}, progress_callback=progress)]
        found.append(await outcome(session.read_resource("shop://nothing")))
    found.append(await outcome(stdio_client(StdioServerParameters(command="./nothing")).__aenter__()))
    ACTS.extend(served()[before:])
    return found, sorted(map(str, heard))


def things():
    return {"transport": stdio_client, "method": ClientSession.send_request}
