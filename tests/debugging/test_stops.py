"""Where a fork or a debugger takes over, when that is inside a tool, a server or a framework."""

import pytest

CLERK = """
import otel_replay
from lib import ask, delete

@otel_replay.tool
def clerk(text):
    first = ask(text)
    delete("rows")
    return [first, ask(first)]

@otel_replay.tool
def office(text):
    return clerk(text)

print(*office(ask("plan")))
"""


def test_a_fork_inside_a_tool_goes_live_just_there(project):
    project.write("agent.py", CLERK)
    first, second = project.sh("otel-replay run -- python agent.py").stdout.split("The answer")[1:]

    done = project.sh("otel-replay replay last --fork-at 6")

    assert first in done.stdout and second not in done.stdout
    assert project.effects() == (4, 1)
    again = project.sh("otel-replay replay last")
    assert again.stdout == done.stdout and " exactly" in again.stderr


def test_a_result_inside_a_tool_can_be_replaced(project):
    project.write("agent.py", CLERK.replace('delete("rows")', 'first += delete("rows")'))
    project.sh("otel-replay run -- python agent.py")

    assert "nothing" in project.sh("otel-replay replay last --replace 5=nothing").stdout
    assert project.effects() == (4, 1)


SERVICE = """
import logging, otel_replay
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from lib import ask

app = FastAPI()

@app.get("/")
async def answer():
    days = 30
    raise KeyError(ask("plan"))

{handling}

if __name__ == "__main__":
    print(TestClient(app).get("/").status_code)
"""
MIDDLEWARE = """
@app.middleware("http")
async def catch_all(request, call_next):
    try:
        return await call_next(request)
    except Exception:
        return JSONResponse({}, 500)
"""
HANDLER = "app.add_exception_handler(KeyError, lambda request, error: JSONResponse({}, 503))"


@pytest.mark.parametrize("handling", [MIDDLEWARE, HANDLER], ids=["middleware", "handler"])
def test_pdb_stops_at_an_exception_that_a_server_handled(project, handling):
    project.write("agent.py", SERVICE.replace("{handling}", handling))
    project.sh("otel-replay run -- python agent.py")

    done = project.sh("otel-replay replay last --pdb", input="p days + 1\nc\n")

    assert "answer()" in done.stdout and "(Pdb) 31" in done.stdout
    assert "the run handled KeyError" in done.stderr and " exactly" in done.stderr


@pytest.mark.parametrize("runner", ["asyncio.run", "uvloop.run"])
@pytest.mark.parametrize(
    "call", ["RunnableLambda(count).ainvoke(1)", "RunnableLambda(lib.delete).ainvoke(1)"]
)
def test_break_at_stops_in_the_users_coroutine_under_a_framework(project, runner, call):
    source = f"""
        import asyncio, lib, otel_replay, uvloop
        from langchain_core.runnables import RunnableLambda

        @otel_replay.tool
        async def count(number):
            return 41

        async def main():
            days = 30
            result = await {call}
            print(result)

        {runner}(main())
        """
    project.write("agent.py", source)
    project.sh("otel-replay run -- python agent.py")

    done = project.sh("otel-replay replay last --break-at 1", input="p days + 1\nc\n")

    assert "agent.py(10)main()" in done.stdout and "(Pdb) 31" in done.stdout
    assert " exactly" in done.stderr
