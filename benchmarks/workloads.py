"""The agents that are timed. Each turn is one model call and one tool, and resends the whole history.

A workload takes the provider's URL and a contender, and gives a function from tool results to a summary.
"""

import asyncio
import functools
import gzip
import json
import os
import random
from pydoc_data.topics import topics

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOLS = [{"type": "function", "function": {"name": "search", "description": "Search", "parameters": SCHEMA}}]
OPENING = [{"role": "system", "content": "You research things."}, {"role": "user", "content": "Find out."}]
WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha() and word.isascii()]


def pages(count):
    """2 KB each of English words, drawn at their frequency in Python's manual. None repeats."""
    chance = random.Random()
    return [" ".join(chance.choices(WORDS, k=500))[:2048] for _ in range(count)]


@functools.cache
def airline_runs():
    with gzip.open(os.path.join(os.environ["OTEL_REPLAY_TEST_DATA"], "airline-runs.jsonl.gz")) as lines:
        return [json.loads(line)["messages"] for line in lines]


def _search(contender, results):
    results = iter(results)

    def search(query: str) -> str:
        """Search"""
        return next(results)

    return contender.tool(search)


def _turn(search, call_id, arguments):
    call = {"id": call_id, "type": "function", "function": {"name": "search", "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": search(**json.loads(arguments))},
    ]


def openai(url, contender):
    from openai import OpenAI
    from openai.types.chat import ChatCompletion

    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    ask = contender.model(lambda **request: client.chat.completions.create(**request), ChatCompletion)

    def agent(results):
        search, messages = _search(contender, results), list(OPENING)
        for _ in results:
            call = ask(model="gpt-4o", messages=messages, tools=TOOLS).choices[0].message.tool_calls[0]
            messages += _turn(search, call.id, call.function.arguments)
        return messages[-2:]

    return agent


def openai_async(url, contender):
    from openai import AsyncOpenAI
    from openai.types.chat import ChatCompletion

    client, loop = AsyncOpenAI(base_url=f"{url}/v1", api_key="none"), asyncio.new_event_loop()

    async def create(**request):
        return await client.chat.completions.create(**request)

    ask = contender.model(create, ChatCompletion)

    async def agent(results):
        search, messages = _search(contender, results), list(OPENING)
        for _ in results:
            response = await ask(model="gpt-4o", messages=messages, tools=TOOLS)
            call = response.choices[0].message.tool_calls[0]
            messages += _turn(search, call.id, call.function.arguments)
        return messages[-2:]

    return lambda results: loop.run_until_complete(agent(results))


def openai_streaming(url, contender):
    from openai import OpenAI
    from openai.types.chat import ChatCompletionChunk

    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    ask = contender.model(
        lambda **request: list(client.chat.completions.create(**request)), ChatCompletionChunk
    )

    def agent(results):
        search, messages = _search(contender, results), list(OPENING)
        for _ in results:
            chunks = ask(model="gpt-4o", messages=messages, tools=TOOLS, stream=True)
            calls = [call for chunk in chunks for c in chunk.choices for call in c.delta.tool_calls or ()]
            messages += _turn(search, calls[0].id, "".join(call.function.arguments or "" for call in calls))
        return messages[-2:]

    return agent


def anthropic(url, contender):
    from anthropic import Anthropic
    from anthropic.types import Message

    client = Anthropic(base_url=url, api_key="none")
    ask = contender.model(lambda **request: client.messages.create(**request), Message)
    tools = [{"name": "search", "description": "Search", "input_schema": SCHEMA}]

    def agent(results):
        search, messages = _search(contender, results), OPENING[1:]
        for _ in results:
            use = ask(model="claude", max_tokens=1000, messages=messages, tools=tools).content[-1]
            asked = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
            found = {"type": "tool_result", "tool_use_id": use.id, "content": search(**use.input)}
            messages += [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [found]}]
        return messages[-2:]

    return agent


def google_genai(url, contender):
    from google import genai

    client = genai.Client(api_key="none", http_options={"base_url": url})
    generate = lambda **request: client.models.generate_content(**request)  # noqa: E731
    ask = contender.model(generate, genai.types.GenerateContentResponse)
    config = {"tools": [{"function_declarations": [{"name": "search", "parameters": SCHEMA}]}]}

    def agent(results):
        search, contents = _search(contender, results), [{"role": "user", "parts": [{"text": "Find out."}]}]
        for _ in results:
            call = ask(model="gemini", contents=contents, config=config).function_calls[0]
            found = {"name": call.name, "response": {"result": search(**call.args)}}
            contents += [
                {"role": "model", "parts": [{"function_call": {"name": call.name, "args": call.args}}]},
                {"role": "user", "parts": [{"function_response": found}]},
            ]
        return contents[-2:]

    return agent


def langgraph(url, contender):
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    model = ChatOpenAI(model="gpt-4o", base_url=f"{url}/v1", api_key="none").bind_tools(TOOLS)
    ask = contender.model(lambda messages: model.invoke(messages), AIMessage)

    def agent(results):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [ask(messages=state["messages"])]})
        graph.add_node("tools", ToolNode([tool(_search(contender, results))]))
        graph.add_edge(START, "model")
        graph.add_edge("model", "tools")
        graph.add_conditional_edges(
            "tools", lambda s: END if len(s["messages"]) > 2 * len(results) else "model"
        )
        state = graph.compile().invoke({"messages": OPENING[1:]}, {"recursion_limit": 10_000})
        return state["messages"][-1].content

    return agent


def airline(url, contender):
    """Real conversations from tau-bench, one after another until there have been as many model calls."""
    from openai import OpenAI
    from openai.types.chat import ChatCompletion

    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    ask = contender.model(lambda **request: client.chat.completions.create(**request), ChatCompletion)

    def act(run: int, place: int) -> str:
        return airline_runs()[run][place]["content"]

    act = contender.tool(act)

    def agent(results):
        answers = []
        for run, script in enumerate(airline_runs()):
            messages = []
            for place, message in enumerate(script):
                if message["role"] == "assistant":
                    answers.append(ask(model=f"airline-{run}", messages=messages).id)
                    if len(answers) == len(results):
                        return answers
                elif message["role"] == "tool":
                    message = message | {"content": act(run, place)}
                messages.append(message)

    return agent
