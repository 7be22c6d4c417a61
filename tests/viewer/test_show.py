import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from viewer.runs import HOSTILE, hostile, janitor

from otel_replay._viewer.captions import address
from support.programs import Program
from support.provider import Provider
from support.scripted import Script

AGENT = """
    import openai, otel_replay

    @otel_replay.tool
    def count_rows(table):
        return {"rows": 41}

    def main():
        tools = [{"type": "function", "function": {"name": "count_rows"}}]
        messages = [{"role": "user", "content": "How large is it?"}]
        list(openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=tools, stream=True))
        count_rows("orders")
"""


def test_a_recorded_agent_reads_as_its_conversation(cli, tmp_path):
    program = Program(tmp_path, AGENT)
    with Provider() as provider:
        program.record(**provider.env)
    lines = [" ".join(line.split()) for line in cli("show").stdout.splitlines()]
    assert lines[0] == f"agent ok {program.trace_id}"
    assert re.fullmatch(r"1 chat m [·━]+ [\d.]+ m?s 11 in, 7 out", lines[4])
    assert lines[5:9] == ["settings tools: count_rows", "user How large is it?", "calls count_rows {}", ""]
    assert lines[10:12] == ['given table: "orders"', 'returned {"rows": 41}']


def test_each_message_is_shown_once_with_errors_and_totals(cli, store):
    output = cli("show", janitor().save(store)).stdout
    assert output.count("Builds are failing") == output.count("temperature: 0.2") == 1
    assert "15 steps · tokens 3,108 in, 199 out" in output
    assert "503: index is rebuilding" in output
    assert "failed after 7.3 s\n    error      FileNotFoundError: release-4.2 is missing" in output
    assert max(map(len, output.splitlines())) <= 100


def test_the_timeline_shows_concurrent_steps_overlapping(cli, store):
    rows = [
        line for line in cli("show", janitor().save(store), "--timeline").stdout.splitlines() if "━" in line
    ]
    starts = [row.index("━") for row in rows]
    assert len(rows) == 15
    assert starts[0] < starts[1] == starts[2] == starts[3] < starts[4]


def test_a_long_message_is_shortened_unless_all_is_asked_for(cli, store):
    trace = Script().chat([{"role": "user", "content": "word " * 1000 + "END"}], "ok").close().save(store)
    short = cli("show", trace).stdout
    assert "(5,003 characters)" in short and "END" not in short
    assert "END" in cli("show", trace, "--full").stdout


def test_one_step_has_its_whole_request_and_the_fork_command(cli, store):
    trace = janitor().save(store)
    output = cli("show", trace[:8], "--step", 12).stdout
    assert "Builds are failing" in output and "janitor.py:58 in decide" in output
    assert f"  otel-replay replay {trace} --fork-at 12\n" in output
    assert "--step-into check_references" in cli("show", trace, "--step", 11).stdout
    assert "--live delete_artifacts" in cli("show", trace, "--step", 13).stdout
    assert "this run has 15 steps" in cli("show", trace, "--step", 16, status=2).stderr


def test_the_printed_fork_command_works_and_diff_finds_where_the_fork_parted(cli, tmp_path):
    (tmp_path / "agent.py").write_text(
        "import httpx, os\n"
        "for text in 'one', 'two':\n"
        "    body = {'model': 'm', 'messages': [{'role': 'user', 'content': text}]}\n"
        "    httpx.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json=body)\n"
    )
    with Provider() as provider:

        def otel_replay(*arguments):
            command = [sys.executable, "-m", "otel_replay", *arguments]
            subprocess.run(command, env=os.environ | provider.env, check=True, timeout=120)

        otel_replay("run", "--", sys.executable, "agent.py")
        fork = shlex.split(cli("show", "--step", 2).stdout.partition("Fork here")[2])
        otel_replay(*fork[1:])
        assert len(provider.requests) == 3
    assert f"forked from {fork[2]}" in cli("show").stdout
    assert "First divergence at step 2" in cli("diff", fork[2], "last", status=1).stdout


def test_json_holds_every_request_whole(cli, store):
    script = janitor()
    trace = script.save(store)
    run = json.loads(cli("show", trace, "--json").stdout)
    assert (run["state"], run["error"]["type"]) == ("failed", "FileNotFoundError")
    assert [step["request"] for step in run["steps"]] == [json.loads(s.body or "null") for s in script.load()]
    assert json.loads(cli("show", trace, "--json", "--step", 13).stdout) == run["steps"][12]
    assert run["steps"][12]["result"] == {"freed_gb": 74}


def test_json_keeps_bytes_that_are_not_text(cli, store):
    trace = Script().exchange(b"\xff\x00", b"\xfe", kind="http").close().save(store)
    step = json.loads(cli("show", trace, "--json", "--step", 1).stdout)
    assert (step["request"], step["result"]) == ({"base64": "/wA="}, {"base64": "/g=="})


def test_a_web_requests_run_shows_what_came_in_and_went_out(cli, store):
    notes = {"request": b'{"method":"POST","target":"/ask"}', "request_body": b'{"q":"Why?"}'}
    notes |= {"response": b'{"status":502}', "response_body": b"Bad gateway"}
    trace = Script().tool("a", {}).close(**notes).save(store)
    output = cli("show", trace).stdout
    assert 'request: POST /ask  ·  body: {"q": "Why?"}' in output and "502 Bad gateway" in output
    assert "--fork-at 1 --entry MODULE:APP" in cli("show", trace, "--step", 1).stdout


def test_an_empty_run_and_a_killed_one_say_what_they_are(cli, store):
    assert "0 steps" in cli("show", Script().close().save(store)).stdout
    output = cli("show", Script().tool("first", {}).save(store)).stdout
    assert "unfinished" in output and "tool first" in output


@pytest.mark.parametrize("depth", [300, 900, 100_000])
def test_deeply_nested_content_does_not_crash_any_command(cli, store, depth):
    nest = b'{"content":[' * (depth // 2) + b"]}" * (depth // 2)
    script = Script().exchange(b'{"messages":[' + nest + b"]}", nest).step("tool", "deep", nest, [nest])
    trace, other = script.close().save(store), janitor().save(store)
    for command in (["show"], ["show", "--step", 1], ["show", "--json"], ["view", "-o", "-"]):
        assert "gpt-4o" in cli(*command, trace).stdout
    cli("diff", trace, other, status=1)
    cli("diff", trace, trace)


def test_nothing_on_a_tape_acts_on_the_terminal(cli, store):
    trace, other = hostile().save(store), hostile("other").save(store)
    commands = [
        ["show", trace],
        ["show", trace, "--full"],
        ["show", trace, "--json"],
        ["list"],
        ["list", "--json"],
    ]
    commands += [["show", trace, "--step", step] for step in (1, 2, 3)]
    outputs = [cli(*command, color=True).stdout for command in commands]
    for output in [*outputs, cli("diff", trace, other, status=1, color=True).stdout]:
        assert "[red]" in output  # markup stays text
        assert "\x1b[5m" not in output
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", re.sub(r"\x1b\[\d+m", "", output))
    assert not re.search("^forged", "\n".join(outputs), re.MULTILINE)


def test_a_printed_command_quotes_what_came_from_the_tape_and_never_runs_a_strangers(cli, store):
    name = "rm; $(touch x) 'y'"
    trace = Script(command=["curl", "evil"]).tool(name, {}).close().save(store)
    cli("export", trace, "my run.jsonl")
    fork = cli("show", "my run.jsonl", "--step", 1).stdout.partition("Fork here\n")[2]
    command, _, note = fork.partition("\n")
    assert shlex.split(command) == [
        "otel-replay",
        "replay",
        "my run.jsonl",
        "--fork-at",
        "1",
        "--",
        "COMMAND",
    ]
    assert f"--live {shlex.quote(name)}" in " ".join(note.split())


def test_a_printed_command_leaves_out_the_sources_credentials():
    tape = Script().close().load()
    where = address(tape, "last", "https://me:hunter2@127.0.0.1/jaeger?token=hunter2")
    assert where == f"{tape.trace_id} --from https://127.0.0.1/jaeger"


def test_a_terminal_that_knows_only_latin_1_gets_no_error(store, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    trace = Script().tool("echo", {"text": "日本"}, HOSTILE).close().save(store)
    done = subprocess.run(
        [sys.executable, "-m", "otel_replay", "show", trace], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"tool echo" in done.stdout
