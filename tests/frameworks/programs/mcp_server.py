"""mcp_server.py stdio | streamable-http PORT | sse PORT, for either major release of mcp."""

import sys

from mcp.types import ToolAnnotations
from shop import act

where = {"host": "127.0.0.1", "port": int(sys.argv[2])} if sys.argv[2:] else {}
try:
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("shop", log_level="ERROR")
except ImportError:
    from mcp.server.fastmcp import Context, FastMCP

    server, where = FastMCP("shop", log_level="ERROR", **where), {}


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def stock(item: str) -> dict[str, str]:
    """Look an item up."""
    return {"shelf": act("stock")}


@server.tool()
async def order(item: str, ctx: Context) -> str:
    """Order an item."""
    await ctx.report_progress(1, 2, act("packing"))
    await ctx.info(act("posting"))
    return act("order")


@server.resource("shop://hours")
def hours() -> str:
    return act("hours")


act("started")
server.run(sys.argv[1], **where)
