"""Whatever goes wrong inside the recorder, the program sees nothing of it and no secret gets out."""

import json
import sys

from support.provider import Provider, Reply
from support.traces import run

# Breaks each function that recording passes through in turn, and runs the same agent every time.
PROGRAM = """
import asyncio, json, logging, os, random, sys, time, uuid
import httpx
import otel_replay

logging.getLogger("otel_replay").disabled = True
URL, KEY = os.environ["URL"], os.environ["SHOP_TOKEN"]
client = httpx.Client(headers={"authorization": f"Bearer {KEY}"})

@otel_replay.tool
def find(rows):
    rows.append(KEY)
    return {"rows": rows}

@otel_replay.tool
def fail():
    raise KeyError(KEY)

@otel_replay.tool
def count():
    yield from ("a", KEY)

@otel_replay.tool
async def wait():
    return await asyncio.wait_for(asyncio.sleep(0, 3), 5)

@otel_replay.record
def agent(prompt, seen):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt * 20}]}
    seen += [find([1]), list(count()), asyncio.run(wait())]
    seen.append(client.post(f"{URL}/v1/chat/completions", json=body).text)
    with client.stream("POST", f"{URL}/v1/chat/completions", json=body | {"stream": True}) as response:
        seen.append(response.read().decode())
    seen += [time.time() > 0, uuid.uuid4().version, 0 <= random.random() < 1]
    fail()

def outcome():
    seen = []
    try:
        agent(KEY, seen)
    except Exception as error:
        return repr([seen, error, error.__context__])

STAGES = tuple(f"otel_replay.{name}" for name in (
    "_codec _redaction _wire _storage _boundary.outcomes _data.zones _data.http _record.scrub"
    " _record.emitter _deliver.delivery"
).split())
CANNOT_FAIL = ("is_failure", "forget")  # One tests a type and the other drops references.
stages = {}

def note(frame, event, _):
    module = frame.f_globals.get("__name__", "")
    if event == "call" and module.startswith(STAGES) and "<" not in frame.f_code.co_qualname:
        if frame.f_code.co_name not in CANNOT_FAIL:
            stages[frame.f_code] = f"{module}:{frame.f_code.co_qualname}"

def breaking(code):
    def trace(frame, event, _):
        if frame.f_code is code:
            raise OSError("injected")  # This also turns tracing off, so each fault happens once.
    return trace

expected = outcome()
sys.settrace(note); outcome(); sys.settrace(None)
changed = {}
for code, name in stages.items():
    sys.settrace(breaking(code)); actual = outcome(); sys.settrace(None)
    if actual != expected:
        changed[name] = actual
leaks = 0
for file in os.scandir("store"):
    try:
        tape = otel_replay.load(file.path)
    except otel_replay.OtelReplayError:
        continue
    leaks += KEY in repr([tape, tape.notes, [(step, step.body, step.parts) for step in tape]])
print(json.dumps({"expected": expected, "stages": list(stages.values()), "changed": changed, "leaks": leaks}))
"""


def test_a_fault_at_any_stage_changes_no_result_or_exception(tmp_path):
    def serve(request):
        if request.json.get("stream"):
            return Reply(
                iter([b'data: {"text": "a"}\n\n'] * 2), headers={"content-type": "text/event-stream"}
            )
        return {"choices": []}

    (tmp_path / "program.py").write_text(PROGRAM)
    with Provider(serve) as provider:
        done = run(
            [sys.executable, "program.py"],
            tmp_path,
            {"URL": provider.url, "SHOP_TOKEN": "shop-token-123", "OTEL_REPLAY_FAULTS": ""},
        )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert "KeyError('shop-token-123')" in result["expected"]
    assert {name.split(".")[1].partition(":")[0] for name in result["stages"]} >= {
        *("_codec", "_redaction", "_wire", "_record", "_storage")
    }
    assert not result["changed"], " ".join(result["changed"])
    assert result["leaks"] == 0
