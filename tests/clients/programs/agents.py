"""One tool-calling agent for each model client: blocking and async, whole and streamed.

Each is written once, as a coroutine. Its blocking form never suspends, so it runs with no event loop.
"""

import asyncio
import inspect
import json
import urllib.request
from collections import Counter
from functools import partial

from clients import dialects
from clients.programs import FUNCTION, KEY, QUESTION, SCHEMA, URL, look_outside, weather


async def _settled(result):
    return await result if inspect.isawaitable(result) else result


async def _replies(result, stream):
    """A call's result as a list: its events, or its one response."""
    result = await _settled(result)
    if not stream:
        return [result]
    return [each async for each in result] if asyncio._get_running_loop() else list(result)


def _plain(value):
    """Data that shows every field and class of a result."""
    if hasattr(value, "model_dump"):
        return [type(value).__name__, getattr(value, "_request_id", None), value.model_dump(warnings=False)]
    return [_plain(each) for each in value] if isinstance(value, list) else value


async def _chat(create, stream, **settings):
    """The loop of every client that speaks OpenAI's chat."""
    messages, seen = [QUESTION], []
    while True:
        replies = await _replies(create(messages=messages, tools=[FUNCTION], **settings), stream)
        seen += replies
        choices = [getattr(reply, "data", reply).choices[0] for reply in replies]
        said = [choice.delta if stream else choice.message for choice in choices]
        if not (calls := [call for message in said for call in message.tool_calls or ()]):
            return seen
        function = {"name": calls[0].function.name, "arguments": calls[0].function.arguments}
        asked = {
            "role": "assistant",
            "tool_calls": [{"id": calls[0].id, "type": "function", "function": function}],
        }
        result = weather(**json.loads(function["arguments"]))
        whole = not stream and type(said[0]).__module__.startswith(("openai", "groq"))
        messages += [
            said[0] if whole else asked,
            {"role": "tool", "tool_call_id": calls[0].id, "content": result},
        ]


def _log_in():
    assert KEY, "not logged in"
    return KEY


def _openai(is_async, key=KEY):
    import openai

    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        base_url=f"{URL}/v1", api_key=key, max_retries=0
    )


def openai_chat(is_async, stream):
    return _chat(partial(_openai(is_async).chat.completions.create, stream=stream), stream, model="gpt-4o")


async def openai_responses(is_async, stream):
    client, history, seen = _openai(is_async, KEY if is_async else _log_in), [QUESTION], []
    tools = [{"type": "function", **FUNCTION["function"]}]
    while True:
        call = client.responses.create(model="gpt-4o", input=history, tools=tools, stream=stream)
        seen += await _replies(call, stream)
        item = (seen[-1].response if stream else seen[-1]).output[0]
        if item.type != "function_call":
            return [
                *seen,
                await _settled(client.embeddings.create(model="small", input=item.content[0].text)),
            ]
        result = weather(**json.loads(item.arguments))
        history += [item, {"type": "function_call_output", "call_id": item.call_id, "output": result}]


def azure(is_async, stream):
    import openai

    cls = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    login = {"azure_ad_token_provider": _log_in} if stream else {"api_key": KEY}
    client = cls(azure_endpoint=URL, api_version="2024-10-21", **login)
    return _chat(partial(client.chat.completions.create, stream=stream), stream, model="mine")


def _anthropic(is_async):
    import anthropic

    return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
        base_url=URL, api_key=KEY, max_retries=0
    )


async def anthropic(is_async, stream):
    client, messages, seen = _anthropic(is_async), [QUESTION], []
    request = {"model": "claude", "max_tokens": 99, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    while True:
        if not stream:
            seen.append(await _settled(client.messages.create(messages=messages, **request)))
        elif is_async:
            async with client.messages.stream(messages=messages, **request) as events:
                seen += [*[each.type async for each in events], await events.get_final_message()]
        else:
            with client.messages.stream(messages=messages, **request) as events:
                seen += [*(each.type for each in events), events.get_final_message()]
        block = seen[-1].content[0]
        if block.type != "tool_use":
            return seen
        result = {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


async def anthropic_tool_runner(is_async, stream):
    import anthropic

    async def later(city: str) -> str:
        """Tell the weather in a city."""
        return look_outside(city)

    tool = anthropic.beta_async_tool(later) if is_async else anthropic.beta_tool(look_outside)
    request = {"model": "claude", "max_tokens": 99, "messages": [QUESTION], "tools": [tool], "stream": stream}
    return await _settled(_anthropic(is_async).beta.messages.tool_runner(**request).until_done())


def _groq(is_async):
    import groq

    return (groq.AsyncGroq if is_async else groq.Groq)(base_url=URL, api_key=KEY, max_retries=0)


def groq(is_async, stream):
    return _chat(partial(_groq(is_async).chat.completions.create, stream=stream), stream, model="llama")


def _mistral():
    from mistralai.client import Mistral

    return Mistral(server_url=URL, api_key=KEY)


def mistralai(is_async, stream):
    method = ("stream" if stream else "complete") + ("_async" if is_async else "")
    return _chat(getattr(_mistral().chat, method), stream, model="mistral-small")


async def huggingface_hub(is_async, stream):
    import huggingface_hub as hub
    from huggingface_hub.inference._providers import CONVERSATIONAL_AUTO_ROUTER, PROVIDERS

    CONVERSATIONAL_AUTO_ROUTER.base_url = URL
    PROVIDERS["hf-inference"]["text-classification"].base_url = f"{URL}/hf-inference"
    client = (hub.AsyncInferenceClient if is_async else hub.InferenceClient)(api_key=KEY)
    seen = await _chat(partial(client.chat_completion, stream=stream), stream, model="org/small")
    # The client asks the Hub about this model once a process.
    return [*seen, await _settled(client.text_classification("Rain!", model="org/small"))]


async def litellm(is_async, stream):
    import litellm

    create = partial(litellm.acompletion if is_async else litellm.completion, stream=stream, api_key=KEY)
    seen = await _chat(create, stream, model="openai/gpt-4o", api_base=f"{URL}/v1")
    request = {
        "model": "anthropic/claude-sonnet-4-5",
        "api_base": URL,
        "messages": [QUESTION],
        "max_tokens": 99,
    }
    seen += await _replies(create(**request), stream)  # litellm makes up these ids itself
    if is_async:  # this call is made in Rust, and has no blocking form
        seen += await _replies(
            litellm.anthropic.messages.acreate(**request, stream=stream, api_key=KEY), stream
        )
    return seen


def _google(is_async, **settings):
    from google import genai

    client = genai.Client(http_options={"base_url": URL}, **settings or {"api_key": KEY})
    _open.append(client)  # it closes its connections when it is collected
    return (client.aio if is_async else client).models


_open = []


def google_genai(is_async, stream, **settings):
    models = _google(is_async, **settings)
    create = models.generate_content_stream if stream else models.generate_content
    return _replies(create(model="gemini", contents="Rain?", config={"tools": [look_outside]}), stream)


def vertex(is_async, stream):
    from google.oauth2.credentials import Credentials

    credentials = Credentials(KEY) if KEY else None
    project = "mine" if KEY else "another"
    return google_genai(
        is_async, stream, vertexai=True, project=project, location="here", credentials=credentials
    )


def _cohere(is_async):
    import cohere

    return (cohere.AsyncClientV2 if is_async else cohere.ClientV2)(KEY, base_url=URL, max_retries=0)


async def cohere(is_async, stream):
    client = _cohere(is_async)
    create = partial(client.chat_stream if stream else client.chat, model="command", tools=[FUNCTION])
    seen = await _replies(create(messages=[QUESTION]), stream)
    call = seen[1].delta.message.tool_calls if stream else seen[0].message.tool_calls[0]
    result = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": weather(**json.loads(call.function.arguments)),
    }
    return seen + await _replies(create(messages=[QUESTION, result]), stream)


def _ollama(is_async):
    import ollama

    return (ollama.AsyncClient if is_async else ollama.Client)(URL)


async def ollama(is_async, stream):
    create = partial(_ollama(is_async).chat, model="small", tools=[FUNCTION], stream=stream)
    seen = await _replies(create(messages=[QUESTION]), stream)
    result = {"role": "tool", "content": weather(**seen[0].message.tool_calls[0].function.arguments)}
    return seen + await _replies(create(messages=[QUESTION, seen[0].message, result]), stream)


def _bedrock():
    import boto3
    from botocore.config import Config

    login = (
        {"aws_access_key_id": "me", "aws_secret_access_key": KEY, "region_name": "eu-west-1"} if KEY else {}
    )
    return boto3.client(
        "bedrock-runtime", endpoint_url=URL, config=Config(retries={"max_attempts": 0}), **login
    )


async def bedrock(_, stream):
    client = _bedrock()
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]}

    def ask(text):
        request = {"modelId": "nova:0", "messages": [{"role": "user", "content": [{"text": text}]}]}
        reply = (client.converse_stream if stream else client.converse)(**request, toolConfig=tools)
        return [reply.pop("ResponseMetadata"), *(reply["stream"] if stream else [reply])]

    seen = ask("Rain?")
    if stream:
        return seen + ask(weather(**json.loads(seen[3]["contentBlockDelta"]["delta"]["toolUse"]["input"])))
    return seen + ask(weather(**seen[1]["output"]["message"]["content"][0]["toolUse"]["input"]))


def _real(provider):
    """How to ask a provider's own client for each kind of real response: by the path's end and streaming."""
    chat = {"model": "any", "messages": [QUESTION]}
    if provider in ("openai", "azure", "deepseek", "together"):
        client = _openai(False)
        return {
            "/chat/completions": partial(client.chat.completions.create, **chat),
            "/responses": partial(client.responses.create, model="any", input="Rain?"),
            "/embeddings": lambda stream: client.embeddings.create(model="any", input="Rain?"),
        }
    if provider == "anthropic":
        return {"/messages": partial(_anthropic(False).messages.create, max_tokens=99, **chat)}
    if provider == "groq":
        return {"/completions": partial(_groq(False).chat.completions.create, **chat)}
    if provider == "ollama":
        return {"/chat": partial(_ollama(False).chat, **chat)}
    if provider == "mistral":
        client = _mistral().chat
        return {"/completions": lambda stream: (client.stream if stream else client.complete)(**chat)}
    if provider == "cohere":
        client = _cohere(False)
        return {"/v2/chat": lambda stream: (client.chat_stream if stream else client.chat)(**chat)}
    if provider == "bedrock":
        client = _bedrock()
        return {
            "/converse": lambda stream: client.converse(modelId="any"),
            "/converse-stream": lambda stream: client.converse_stream(modelId="any")["stream"],
            "/invoke": lambda stream: client.invoke_model(modelId="any", body="{}")["body"].read(),
        }
    models, request = _google(False), {"model": "any", "contents": "Rain?"}
    return {
        ":generateContent": lambda stream: models.generate_content(**request),
        ":streamGenerateContent": lambda stream: models.generate_content_stream(**request),
    }


async def real_responses(provider):
    calls, seen, asked = _real(provider), [], Counter()
    for number, exchange in enumerate(dialects.exchanges()):
        call = next(
            (call for end, call in calls.items() if exchange["path"].partition("?")[0].endswith(end)), None
        )
        stream = not exchange["headers"].get("content-type", "").startswith("application/json")
        kind = (exchange["provider"], call, stream, exchange["status"])
        asked[kind] += 1
        if call and exchange["provider"] == provider and asked[kind] <= 8:
            urllib.request.urlopen(f"{URL}/serve/{number}").close()
            try:
                seen.append(await _replies(call(stream=stream), stream))
            except Exception as error:
                seen.append(repr(error))
    return seen


def _story(agent, is_async, *args):
    async def finished():
        return _plain(await agent(*args))

    def blocking():
        try:
            finished().send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("A blocking client suspended.")

    return finished if is_async else blocking


AGENTS = (
    *(
        openai_chat,
        openai_responses,
        azure,
        anthropic,
        anthropic_tool_runner,
        groq,
        mistralai,
        huggingface_hub,
    ),
    *(litellm, google_genai, vertex, cohere, ollama, bedrock),
)
PROVIDERS = (
    *("openai", "azure", "deepseek", "together", "anthropic", "groq", "ollama", "mistral", "cohere"),
    *("bedrock", "gemini", "vertex"),
)
SCENARIOS = {
    f"{agent.__name__}{' async' * is_async}{' streamed' * stream}": _story(agent, is_async, is_async, stream)
    for agent in AGENTS
    for is_async in (False, True)
    for stream in (False, True)
    if not (is_async and agent is bedrock)
} | {f"real {provider}": _story(real_responses, False, provider) for provider in PROVIDERS}
