import pytest

from support.programs import Project
from support.provider import Provider, unique

AGENT = """
import asyncio, os, sys
from google import genai
from google.genai import models, types
import otel_replay

client = genai.Client(api_key="none", http_options={"base_url": sys.argv[1]})
rewritten, rewrite = [], models._Content_to_mldev
models._Content_to_mldev = lambda *args: rewritten.append(1) or rewrite(*args)

def agent(edit=""):
    contents, seen = [{"role": "user", "parts": [{"text": "Start."}]}], []
    for turn in range(6):
        ask = dict(model="gemini", contents=contents)
        reply = asyncio.run(client.aio.models.generate_content(**ask)) if turn == 5 else (
            client.models.generate_content(**ask)
        )
        seen.append(reply.text)
        contents += [reply.candidates[0].content, {"role": "user", "parts": [{"text": f"Turn {turn}."}]}]
        if turn == 3:
            contents[0]["parts"][0]["text"] += " Edited in place." + edit
            try:
                client.models.generate_content(model="gemini", contents=[*contents, {"parts": [{"no": 1}]}])
            except ValueError as error:
                seen.append(str(error))
    return seen

with otel_replay.record() as run:
    recorded = agent()
for shortcut in "01":
    os.environ["OTEL_REPLAY_SHORTCUT"] = shortcut
    rewritten.clear()
    with otel_replay.replay(run.trace_id) as player:
        assert agent() == recorded
    assert player.report.exact
    print(len(rewritten))
try:
    with otel_replay.replay(run.trace_id):
        agent(edit=" Differently.")
except otel_replay.Diverged as error:
    print(error.divergence.path)
"""


@pytest.mark.full
def test_repeated_contents_are_rewritten_once_and_a_change_to_one_still_diverges(tmp_path):
    def reply(request):
        part = {"text": unique(), "thoughtSignature": "c2lnbmVk"}
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}

    project = Project(tmp_path, "clients")
    with Provider(reply) as provider:
        done = project.python(project.write("agent.py", AGENT), provider.url)
        assert len(provider.requests) == 6
    full, short, path = done.stdout.split()
    assert int(short) < int(full) and path == "contents[0].parts[0].text"
