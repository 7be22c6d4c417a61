"""The replay's shortcut only skips work: whatever it skips, the program sees what it would have seen."""

import copy
import enum
import logging
import uuid

import anthropic
import groq
import openai
import pytest

import otel_replay
from support.programs import Project
from support.provider import Provider, answer

ID = uuid.UUID(int=7)
QUESTION = {"role": "user", "content": "Rain in Zürich?"}


@pytest.fixture(autouse=True)
def provider(monkeypatch):
    monkeypatch.delenv("OTEL_REPLAY_SHORTCUT", raising=False)
    with Provider() as provider:
        for name, value in (provider.env | {"GROQ_BASE_URL": provider.url, "GROQ_API_KEY": "any"}).items():
            monkeypatch.setenv(name, value)
        yield provider
    otel_replay.uninstrument()


def converse(client):
    """Three turns, each of which puts the last answer back into the conversation as it came."""
    messages, answers = [QUESTION], []
    for _ in range(3):
        if isinstance(client, anthropic.Anthropic):
            answers.append(client.messages.create(model="any", max_tokens=9, messages=messages))
            messages.append({"role": "assistant", "content": answers[-1].content})
        else:
            answers.append(client.chat.completions.create(model="any", messages=messages, temperature=0.5))
            messages.append(answers[-1].choices[0].message)
    return [(each, each.model_fields_set, getattr(each, "_request_id", None)) for each in answers]


def recorded(program):
    with otel_replay.record() as run:
        result = program()
    return run.trace_id, result


def ask(client=None, **settings):
    return (client or openai.OpenAI()).chat.completions.create(model="any", messages=[QUESTION], **settings)


@pytest.mark.parametrize("client_class", [openai.OpenAI, anthropic.Anthropic, groq.Groq])
@pytest.mark.parametrize(("setting", "requests_built"), [("1", 0), ("0", 3)])
def test_no_request_is_built_unless_it_is_switched_off(client_class, setting, requests_built, monkeypatch):
    client, built = client_class(), []
    trace, result = recorded(lambda: converse(client))
    build = client._build_request
    monkeypatch.setattr(client, "_build_request", lambda *a, **k: built.append(1) or build(*a, **k))
    monkeypatch.setenv("OTEL_REPLAY_SHORTCUT", setting)
    with otel_replay.replay(trace) as player:
        assert converse(client) == result
    assert (len(built), player.report.exact) == (requests_built, True)


@pytest.mark.parametrize("stream", [False, True])
def test_the_headers_that_count_are_compared_as_on_the_full_path(stream):
    def program(route):
        client = openai.OpenAI(default_headers={"X-Route": route})
        return list(ask(client, stream=stream))

    trace, result = recorded(lambda: program("europe"))
    with otel_replay.replay(trace):
        assert program("europe") == result
    with pytest.raises(otel_replay.Diverged, match="header x-route differs"), otel_replay.replay(trace):
        program("asia")


def stream_and_raw(client):
    asked = {"model": "any", "max_tokens": 9, "messages": [QUESTION]}
    api = client.messages if isinstance(client, anthropic.Anthropic) else client.chat.completions
    stream = api.create(**asked, stream=True)
    chunks, raw = list(stream), api.with_raw_response.create(**asked)
    return [chunks, raw.parse(), raw.headers.raw], [stream.response, raw.http_response]


@pytest.mark.parametrize("client_class", [openai.OpenAI, anthropic.Anthropic, groq.Groq])
def test_the_request_of_a_stream_or_raw_response_is_built_only_if_looked_at(client_class, monkeypatch):
    def requests(responses):
        copies = [copy.deepcopy(response.request) for response in responses]
        return [(type(each), each.url, each.headers.raw, each.content) for each in copies]

    client, built = client_class(), []
    trace, (result, responses) = recorded(lambda: stream_and_raw(client))
    build = client._client.build_request
    monkeypatch.setattr(client._client, "build_request", lambda *a, **k: built.append(1) or build(*a, **k))
    with otel_replay.replay(trace) as player:
        replayed, replayed_responses = stream_and_raw(client)
    assert (replayed, built, player.report.exact) == (result, [], True)
    assert requests(replayed_responses) == requests(responses)


def test_a_process_that_only_records_leaves_the_client_as_it_is(tmp_path, provider):
    program = (
        "import openai, otel_replay; post = openai.OpenAI.post; code = post.__code__\n"
        "with otel_replay.record() as run: pass\n"
        "print(post.__code__ is code)\n"
        "with otel_replay.replay(run.trace_id): print(post.__code__ is code)\n"
        "otel_replay.uninstrument(); print(post.__code__ is code)"
    )
    done = Project(tmp_path).python("-c", program)
    assert done.stdout.split() == ["True", "False", "True"], done.stderr


def test_a_changed_request_still_diverges():
    trace, _ = recorded(lambda: ask(temperature=1))
    with pytest.raises(otel_replay.Diverged, match="temperature"), otel_replay.replay(trace):
        ask(temperature=True)


def test_the_same_body_to_another_path_still_diverges(provider):
    trace, _ = recorded(ask)
    with pytest.raises(otel_replay.Diverged), otel_replay.replay(trace):
        ask(openai.OpenAI(base_url=f"{provider.url}/v2"))


@pytest.mark.parametrize(
    ("then", "now"), [(str(ID), ID), (None, float("nan")), (1, enum.Enum("Level", "LOW").LOW)]
)
def test_a_value_that_the_client_refuses_is_refused_though_it_would_serialise_alike(then, now):
    trace, _ = recorded(lambda: ask(metadata={"value": then}))
    with otel_replay.replay(trace):
        with pytest.raises((TypeError, ValueError)):
            ask(metadata={"value": now})
        ask(metadata={"value": then})


def test_arguments_that_are_not_plain_json_take_the_full_path():
    trace, result = recorded(lambda: ask(stop=["a"], extra_body={"more": 1}))
    with otel_replay.replay(trace):
        assert ask(stop=("a",), extra_body={"more": 1}) == result


def test_hooks_and_logs_still_see_each_request(caplog):
    bodies = []
    hooked = openai.DefaultHttpxClient(
        event_hooks={"request": [lambda request: bodies.append(request.content)]}
    )
    trace, _ = recorded(lambda: [ask(openai.OpenAI(http_client=hooked)), ask()])
    with otel_replay.replay(trace):
        ask(openai.OpenAI(http_client=hooked))
        with caplog.at_level(logging.INFO, "httpx2"):
            ask()
    hooked.close()
    assert bodies == [bodies[0]] * 2
    assert "HTTP Request: POST" in caplog.text


def test_a_subclass_that_rewrites_the_body_gets_a_copy_to_rewrite():
    class Shouting(openai.OpenAI):
        def _prepare_options(self, options):
            options.json_data["messages"][0]["content"] = options.json_data["messages"][0]["content"].upper()
            return options

    trace, _ = recorded(ask)
    with pytest.raises(otel_replay.Diverged, match="RAIN"), otel_replay.replay(trace):
        ask(Shouting())
    assert QUESTION["content"] == "Rain in Zürich?"


def test_a_cookie_is_still_kept(provider):
    def with_cookie(request):
        reply = answer(request)
        reply.headers["set-cookie"] = "seen=; Path=/"
        return reply

    provider.handler = with_cookie
    trace, _ = recorded(ask)
    client = openai.OpenAI()
    with otel_replay.replay(trace):
        ask(client)
    assert list(client._client.cookies) == ["seen"]


def test_a_fork_sends_the_same_request_for_real(provider):
    trace, result = recorded(ask)
    with otel_replay.replay(trace, fork_at=1):
        assert ask() != result
    assert provider.requests[1].body == provider.requests[0].body
    assert provider.requests[1].headers == provider.requests[0].headers
