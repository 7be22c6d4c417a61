import contextlib
import os

import agent
import httpx
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse

import otel_replay


@contextlib.asynccontextmanager
async def lifespan(app):
    async with httpx.AsyncClient(timeout=120, limits=httpx.Limits()) as client:
        yield {"client": client}


app = FastAPI(lifespan=lifespan)

if os.environ.get("TRACING", "contrib") == "contrib":
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

    FastAPIInstrumentor.instrument_app(app)
    HTTPXClientInstrumentor().instrument()
if os.environ.get("TRACING") != "automatic":
    agent.trace()
    otel_replay.instrument()


@app.get("/health")
async def health():
    return "ok"


@app.post("/ask")
async def ask(body: dict, request: Request):
    response = await request.state.client.post(agent.MODEL, json=agent.prompt(body["question"]))
    return agent.conclude(body["question"], response)


@app.post("/threaded")
def threaded(body: dict, later: BackgroundTasks):
    later.add_task(agent.save, "afterwards")
    return agent.ask(body["question"])


@app.post("/stream")
def stream(body: dict):
    return StreamingResponse(agent.ask(body["question"])["answer"] for _ in range(2))


@app.post("/relay")
async def relay(body: dict, request: Request):
    other = await request.state.client.post(body["to"], json=body)
    return {"theirs": other.json(), "ours": await ask(body, request)}
