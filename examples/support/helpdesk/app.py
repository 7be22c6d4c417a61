"""The web application: one endpoint, which streams the agent's answer."""

import json
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from .agent import build_agent
from .auth import signed_in
from .database import load_config, pool


@asynccontextmanager
async def lifespan(app):
    async with pool:
        app.state.agent = build_agent(await load_config())
        yield


app = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    text: str


@app.post("/conversations/{conversation}")
async def chat(
    conversation: str, message: Message, request: Request, customer_id: Annotated[str, Depends(signed_in)]
):
    config = {"configurable": {"thread_id": f"{customer_id}/{conversation}", "customer_id": customer_id}}
    turn = {"messages": [("user", message.text)]}

    async def events():
        async for chunk, source in request.app.state.agent.astream(turn, config, stream_mode="messages"):
            if source["langgraph_node"] == "answer" and chunk.content:
                yield f"data: {json.dumps({'id': chunk.id, 'text': chunk.content})}\n\n"
        yield "event: done\ndata: {}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
