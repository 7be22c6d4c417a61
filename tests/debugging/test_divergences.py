"""What a replay says when the program has changed."""

import contextlib
import os
import secrets

import openai
import pytest

import otel_replay
from otel_replay import Diverged
from otel_replay._data.difference import differences
from otel_replay._data.text import inert

LOOK_UP = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}

pytestmark = pytest.mark.usefixtures("provider")


def chat(system="Delete the rows older than 30 days.", **options):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go on."}]
    options = {"model": "gpt-4o", "temperature": 0.2, "tools": [LOOK_UP]} | options
    with openai.OpenAI() as client:
        return client.chat.completions.create(messages=messages, **options)


@otel_replay.tool
def search(query):
    return secrets.token_hex(4)


def diverged(recorded, now):
    with otel_replay.record("agent") as run:
        recorded()
    with pytest.raises(Diverged) as raised, otel_replay.replay(run.trace_id):
        now()
    assert str(raised.value) == str(raised.value.divergence)
    assert len(str(raised.value).encode()) < 1500
    return raised.value.divergence


@pytest.mark.parametrize(
    ("change", "path", "recorded", "now"),
    [
        ({"system": "Delete the rows older than 90 days."}, "messages[0].content", "30 days", "90 days"),
        (
            {
                "tools": [
                    {"type": "function", "function": {"name": "look_up", "parameters": {"type": "array"}}}
                ]
            },
            "tools[0].function.parameters.type",
            "object",
            "array",
        ),
        ({"temperature": 0.7}, "temperature", "0.2", "0.7"),
        ({"model": "gpt-5"}, "model", "gpt-4o", "gpt-5"),
        ({"seed": 4}, "seed", "(absent)", "4"),
    ],
)
def test_a_changed_request_diverges_and_names_the_field(provider, change, path, recorded, now):
    found = diverged(chat, lambda: chat(**change))

    assert (found.reason, found.step, found.path, found.hint) == ("changed", 1, path, "")
    assert recorded in found.recorded and now in found.now
    assert found.site.startswith("test_divergences.py:") and found.site.endswith(" in chat")
    assert "--fork-at 1" in str(found)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_an_agent_that_swallows_every_exception_still_fails(provider, caught):
    def stubborn():
        for _ in range(3):
            with contextlib.suppress(caught):
                return chat("Something else.")

    assert diverged(chat, stubborn).path == "messages[0].content"
    assert len(provider.requests) == 1


def test_an_unmarked_tool_that_gives_an_unrecorded_value_is_pointed_at(project):
    project.write(
        "agent.py",
        """
        import os, openai
        chat = openai.OpenAI().chat.completions.create
        tools = [{"type": "function", "function": {"name": "whoami", "parameters": {"type": "object"}}}]
        messages = [{"role": "user", "content": "Who are you?"}]
        reply = chat(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        call = reply.tool_calls[0]
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": os.urandom(8).hex()}]
        chat(model="gpt-4o", messages=messages, tools=tools)
        """,
    )
    project.sh("otel-replay run -- python agent.py")

    said = project.sh("otel-replay replay last", status=3).stderr

    assert "step 2 of 2: chat gpt-4o   (agent.py:8 in <module>)" in said
    assert "messages[2].content differs" in said
    assert "output of whoami" in said and "@otel_replay.tool" in said
    assert "Traceback" not in said


def test_used_up_missing_and_unused_are_told_apart():
    def twice():
        search("a")
        search("a")

    used_up = diverged(twice, lambda: [twice(), search("a")])
    assert used_up.reason == "used up"
    assert "recorded 2 times, and this is call 3" in str(used_up)

    missing = diverged(chat, lambda: search("a"))
    assert missing.reason == "missing"
    assert "step 1 (chat gpt-4o) next" in str(missing) and "--match loose --live search" in str(missing)

    unused = diverged(twice, lambda: search("a"))
    assert (unused.reason, unused.step) == ("unused", 2)


def test_a_changed_argument_is_compared_with_the_call_that_it_was_meant_to_be():
    found = diverged(
        lambda: [search({"q": "a", "page": 1}), search({"q": "b", "page": 2})],
        lambda: search({"q": "b", "page": 3}),
    )

    assert (found.step, found.path, found.recorded, found.now) == (2, "query.page", "2", "3")
    assert "step 1 (tool search) should have come first" in str(found)


def test_another_result_names_its_field():
    with_total = otel_replay.record("sum")(lambda: {"total": 1})
    with_total()

    with pytest.raises(Diverged, match=r"result\.total differs") as raised:
        otel_replay.replay("last").run(lambda: {"total": 2})
    assert raised.value.divergence.reason == "outcome"


@pytest.mark.parametrize(
    ("recorded", "now", "said"),
    [
        ("It is 2026-03-01T10:15:02.", "It is 2026-03-01T10:17:45.", "a time"),
        ("Modified at 1767225600.25", "Modified at 1767225671.5", "a time"),
        ("Job 0b9f6c1e-52f3-4c0d-9d57-0e2f6f6d7a11", "Job 7c1d2e3f-52f3-4c0d-9d57-aa2f6f6d7a11", "an id"),
        ("Session 9f86d081884c7d65", "Session 2c26b46b68ffc68f", "an id"),
        ("Ticket 20481973", "Ticket 9f86d081", "`secrets`"),
        ("Ticket T3fa9c1", "Ticket T07b2de", "`secrets`"),
        ("Link Drmhze6EPcv", "Link 0fN_81Bj-nA", "`secrets`"),
        ("Order 20481973", "Order 73019284", ""),
        ("Use Llama-3-70B", "Use Qwen2-5-72B", ""),
        ("Files are in /tmp/tmpa8x_k2/in", "Files are in /tmp/tmpq0r9zz/in", "a path"),
        ("Tags: {'red', 'green', 'blue'}", "Tags: {'blue', 'red', 'green'}", "another order"),
        (["red", "green"], ["green", "red"], "another order"),
        ("Use <Db object at 0x7f3a2c1b9d50>", "Use <Db object at 0x7f9e11aa0410>", "address"),
        ("I am process 1", f"I am process {os.getpid()}", "process id"),
        ("Keep 30 days of data", "Keep 90 days of data", ""),
        ("Answer briefly.", "Answer in French.", ""),
    ],
    ids=range(16),
)
def test_a_difference_that_looks_unrecorded_says_so_and_an_edit_does_not(recorded, now, said):
    hint = diverged(lambda: search(recorded), lambda: search(now)).hint

    assert said in hint and bool(said) == bool(hint)


def test_a_report_is_short_and_inert_whatever_the_prompt_holds():
    def nested(text):
        return {"\x1b[2J" * 200: {"🔑" * 300: [text] * 50}}

    found = diverged(
        lambda: search(nested("🙂" * 100_000 + "\x1b]0;title\x07\u202e" * 1000)),
        lambda: search(nested("🙂" * 100_000 + "\r\x9b" * 1000)),
    )

    assert inert(str(found)) == str(found)
    assert "\\x1b]0;title" in found.recorded and "\\r\\x9b" in found.now


def test_a_report_shows_no_secret():
    key = os.environ["OPENAI_API_KEY"]

    assert key[8:24] not in str(diverged(chat, lambda: chat(f"Use {key}")))


def test_one_message_put_in_is_one_difference():
    history = [{"content": str(number)} for number in range(9)]

    [found] = differences(
        {"messages": history}, {"messages": [*history[:2], {"content": "new"}, *history[2:]]}
    )

    assert (found.path, found.windows()) == ("messages[2]", ("(absent)", '{"content":"new"}'))
