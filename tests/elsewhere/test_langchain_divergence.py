"""A divergence in a task that LangChain starts is reported like any other."""

import pytest

from support.programs import Program, refusing_proxy
from support.provider import Provider

AGENT = """
import asyncio, os
from langchain_openai import ChatOpenAI

async def ask():
    model = ChatOpenAI(model="m", api_key="none", base_url=os.environ["PROVIDER"] + "/v1")
    try:
        return (await model.ainvoke("first")).content
    except Exception as error:
        print("caught", repr(error))

def main():
    return asyncio.run(ask())
"""


@pytest.mark.full
def test_a_divergence_in_an_async_model_call_names_its_site_and_raises_nothing_else(tmp_path):
    program = Program(tmp_path, AGENT, "frameworks")
    with Provider() as provider, refusing_proxy() as proxy:
        program.record(PROVIDER=provider.url, **proxy)
        program.write(AGENT.replace("first", "second"))
        done = program.try_replay(PROVIDER=provider.url, **proxy)
    assert "agent.py:8 in ask)" in done.stderr and "AttributeError" not in done.stdout + done.stderr
