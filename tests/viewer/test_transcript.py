"""A tape reads as a conversation, whichever provider it is from and however its history is resent."""

import base64
import gzip
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_replay._viewer import data, page, requests, terminal
from otel_replay._viewer.comparison import compare
from otel_replay._viewer.requests import Item, Requests
from otel_replay._viewer.transcript import read
from support.provider import event
from support.scripted import Script, calling, long_run

SYSTEM = {"role": "system", "content": "Be brief. " * 30}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def entries(script):
    return read(script.close().load()).entries


def words(blocks):
    return [" ".join(filter(None, (b.role, b.kind, b.name, b.brief or b.text))) for b in blocks]


def whole(request):
    return {
        name: value.value if isinstance(value, Item) else [item.value for item in value]
        for name, value in request.fields.items()
    }


WEATHER = {"city": "Oslo"}
FUNCTION = {"name": "weather", "arguments": json.dumps(WEATHER)}
REQUESTS = {
    "openai, mistral, cohere": {
        "messages": [
            {"role": "system", "content": "Help."},
            user("Cold?"),
            {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "1", "content": "-3"},
        ]
    },
    "responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Cold?"}]},
            {"type": "function_call", "call_id": "1", **FUNCTION},
            {"type": "function_call_output", "call_id": "1", "output": "-3"},
        ],
        "instructions": "Help.",
    },
    "anthropic": {
        "messages": [
            user("Cold?"),
            assistant([{"type": "tool_use", "id": "1", "name": "weather", "input": WEATHER}]),
            user([{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "-3"}]}]),
        ],
        "system": [{"type": "text", "text": "Help."}],
    },
    "gemini": {
        "contents": [
            {"role": "user", "parts": [{"text": "Cold?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": WEATHER}}]},
            {"role": "user", "parts": [{"functionResponse": {"response": -3}}]},
        ],
        "systemInstruction": {"role": "user", "parts": [{"text": "Help."}]},
    },
    "bedrock": {
        "system": [{"text": "Help."}, {"cachePoint": {"type": "default"}}],
        "messages": [
            user([{"text": "Cold?"}]),
            assistant([{"toolUse": {"toolUseId": "1", "name": "weather", "input": WEATHER}}]),
            user([{"toolResult": {"toolUseId": "1", "content": [{"json": -3}]}}]),
        ],
    },
    "ollama": {
        "messages": [
            {"role": "system", "content": "Help."},
            user("Cold?"),
            {**assistant(""), "tool_calls": [{"function": {"name": "weather", "arguments": WEATHER}}]},
            {"role": "tool", "content": "-3"},
        ]
    },
}


@pytest.mark.parametrize("provider", REQUESTS)
def test_every_providers_request_reads_alike(provider):
    [entry] = entries(Script().exchange(REQUESTS[provider], {}))
    assert words(entry.asked) == [
        "system text Help.",
        "user text Cold?",
        'assistant call weather {"city": "Oslo"}',
        "tool result -3",
    ]


def streamed(*events, **fields):
    body = b"".join(map(event, events))
    headers = [("content-type", "text/event-stream"), ("content-encoding", "gzip")]
    return entries(Script().exchange({}, gzip.compress(body), headers=headers, **fields))[0]


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def test_interleaved_calls_in_a_stream_are_kept_apart():
    def piece(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    entry = streamed(
        *(piece(0, name="a", arguments=""), piece(1, name="b", arguments='{"y"')),
        *(piece(0, arguments='{"x":1}'), piece(1, arguments=":2}")),
    )
    assert words(entry.answer.blocks) == ['assistant call a {"x": 1}', 'assistant call b {"y": 2}']


def test_a_stream_shows_what_came_before_it_failed_or_was_left():
    entry = streamed(delta(content="Hel"), delta(content="lo"), {"error": {"message": "Overloaded"}})
    assert words(entry.answer.blocks) == ["assistant text Hello", "error Overloaded"]
    assert entry.failed
    entry = streamed({"type": "response.output_text.delta", "delta": "Hel"}, ending="left")
    assert words(entry.answer.blocks) == ["assistant text Hel", "stop closed by the program before its end"]


def test_a_stream_closed_after_its_last_event_is_not_called_cut_short():
    assert words(streamed(delta(content="Hi"), "[DONE]", ending="left").answer.blocks) == [
        "assistant text Hi"
    ]


def test_an_unknown_shape_is_shown_as_its_json():
    [entry] = entries(Script().exchange({"query": {"q": 2**70}}, {"scores": [0.5]}))
    assert words(entry.asked) == [f'setting query {{"q": {2**70}}}']
    assert words(entry.answer.blocks) == ['value 200 {"scores": [0.5]}']


def test_a_message_said_twice_is_shown_twice():
    again = user("Yes, go ahead and do exactly that, please.")
    messages = [SYSTEM, again, assistant("Sure?"), again, assistant("Sure?"), again, assistant("Done.")]
    steps = entries(Script().conversation(messages))
    assert [words(entry.asked) for entry in steps[1:]] == [[f"user text {again['content']}"]] * 2


def test_a_trimmed_history_is_pointed_out():
    past = [user(f"question {n}") for n in range(8)]
    steps = entries(Script().chat([SYSTEM, *past], "a").chat([SYSTEM, *past[2:], user("new")], "b"))
    assert words(steps[1].asked) == ["history leaves out or rewrites 2 messages of step 1", "user text new"]


def test_a_cache_marker_that_moves_on_adds_nothing():
    def say(text, **marker):
        return user([{"type": "text", "text": text, **marker}])

    cached = {"cache_control": {"type": "ephemeral"}}
    script = Script().chat([SYSTEM, say("one", **cached)], "a")
    script.chat([SYSTEM, say("one"), assistant("a"), say("two", **cached)], "b")
    assert words(entries(script)[1].asked) == ["user text two"]


def test_a_prompt_that_grows_is_shown_from_where_it_changes():
    script = Script()
    for prompt in ("Think.\n" * 100, "Think.\n" * 100 + "Observation: 4"):
        script.exchange({"prompt": prompt}, {"choices": [{"text": "ok"}]})
    assert words(entries(script)[1].asked) == ["user text (as in step 1, then) Observation: 4"]


def test_interleaved_conversations_each_go_on_from_their_own():
    script, histories = Script(), [[SYSTEM] for _ in range(40)]
    for turn in range(4):
        for agent, history in enumerate(histories):
            history.append(user(f"agent {agent} turn {turn}"))
            script.chat(history, f"answer {agent} {turn}")
            history.append(assistant(f"answer {agent} {turn}"))
    for entry in entries(script)[40:]:
        assert (entry.base, len(entry.asked)) == (entry.step.number - 40, 1)


def test_a_result_that_a_tool_step_shows_is_not_repeated():
    messages = [user("Go"), calling("look", {}), {"role": "tool", "content": '{"a":1}'}, assistant("Done")]
    assert words(entries(Script().conversation(messages))[2].asked) == ["tool result the result of step 2"]


def test_a_tool_that_is_given_the_history_stays_out_of_the_conversation():
    history = [SYSTEM, *(user(f"question {n}") for n in range(8))]
    script = Script().chat(history, "a").tool("log", {"messages": history})
    history.append(user("new"))
    steps = entries(script.tool("log", {"messages": history}).chat(history, "b"))
    assert steps[2].asked[0].text == '[(9 items as before), {"role": "user", "content": "new"}]'
    assert (steps[3].base, words(steps[3].asked)) == (1, ["user text new"])


def test_resent_history_is_neither_parsed_nor_stored_again(monkeypatch):
    parsed, from_json = [], requests.from_json
    monkeypatch.setattr(requests, "from_json", lambda text: parsed.append(len(text)) or from_json(text))
    work, sizes = [], []
    for turns in (50, 200):
        tape = long_run(turns).load()
        parsed.clear()
        transcript = read(tape)
        work.append(sum(parsed))
        sizes.append(len(page.page([(transcript, "")])))
    assert work[1] < 4.5 * work[0]
    assert sizes[1] < 4.5 * sizes[0]


NAMES = "role type content text delta index name arguments function tool_calls choices message parts error"
JSON = st.recursive(
    st.none()
    | st.integers(-1, 2)
    | st.sampled_from(["", "tool", "tool_use", "tool_result", "image", "reasoning", '},{"a', "x" * 220]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from([*NAMES.split(), "messages", "tools", "response", ""]), inner, max_size=4
        )
    ),
    max_leaves=14,
)
OBJECTS = st.dictionaries(st.sampled_from(NAMES.split()), JSON, max_size=3)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(OBJECTS, min_size=1, max_size=5), st.data())
def test_any_json_is_read_without_error_and_every_request_is_rebuilt_exactly(messages, drawn):
    script, sent = Script(), []
    some = st.lists(st.sampled_from(messages), max_size=4)
    for _ in range(4):
        body = {"system": "s" * 200, "messages": messages + drawn.draw(some), "tools": drawn.draw(some)}
        sent.append(body | drawn.draw(OBJECTS))
        answer = drawn.draw(JSON | st.just(b"".join(map(event, messages))))
        script.exchange(sent[-1], answer)
    tape, reader = script.close().load(), Requests()
    assert [whole(reader.read(step)) for step in tape] == sent
    transcript = read(tape)
    assert page.page([(transcript, "")]) and list(terminal.run(transcript, ""))
    assert [step["request"] for step in json.loads("".join(data.lines(transcript)))["steps"]] == sent
    assert compare(transcript, read(tape)).first is None


@pytest.mark.full
def test_every_airline_message_is_shown_exactly_once(airline_runs):
    for run in airline_runs:
        messages = run["messages"]
        last = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
        steps = entries(Script().conversation(messages))
        shown = [b for entry in steps for b in entry.asked + entry.answer.blocks]
        spoken = [m for m in messages[: last + 1] if m["role"] != "tool" and m["content"]]
        assert [(b.role, b.text) for b in shown if b.kind == "text"] == [
            (m["role"], m["content"]) for m in spoken
        ]
        kinds = Counter(block.kind for block in shown)
        assert kinds["result"] == sum(message["role"] == "tool" for message in messages[:last])
        assert kinds["call"] == sum(len(message.get("tool_calls") or ()) for message in messages)


@pytest.mark.full
def test_real_traffic_of_every_provider_reads_as_a_conversation(provider_traffic):
    chats = ("completions", "v1/messages", "responses", "chat", "generate", "Content", "converse", "stream")
    understood, unread = set(), 0
    for recording in provider_traffic:
        script, exchanges = Script(), recording["exchanges"]
        for each in exchanges:
            request, response = (base64.b64decode(each[f"{side}_base64"]) for side in ("request", "response"))
            script.exchange(request, response, status=int(each["status"]), headers=each["headers"].items())
        transcript = read(script.close().load())
        assert page.page([(transcript, "")]) and list(terminal.run(transcript, ""))
        for each, entry in zip(exchanges, transcript.entries, strict=True):
            assert entry.failed or int(each["status"]) < 400
            if each["path"].partition("?")[0].endswith(chats) and not entry.failed:
                assert any(block.role for block in entry.asked), recording["source"]
                unread += any(block.kind in ("value", "data") for block in entry.answer.blocks)
                understood.add((each["provider"], entry.answer.streamed))
                # Fragments that were joined wrongly would not be JSON.
                calls = [block.text for block in entry.answer.blocks if block.kind == "call"]
                assert all(isinstance(json.loads(text), dict) for text in calls)
    assert unread == 1  # an answer with no content at all
    assert {provider for provider, stream in understood if stream} >= {
        *("openai", "anthropic", "vertex", "bedrock", "cohere", "mistral", "ollama")
    }
