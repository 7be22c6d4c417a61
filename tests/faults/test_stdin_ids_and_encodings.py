"""A fault while standard input, an id, a download or a compressed body is being recorded changes nothing."""

import brotli
import pytest

from support.injection import assert_unchanged
from support.programs import Program
from support.provider import Provider, Reply

SOURCE = """
import os, select, sys, threading
import httpx, requests
from opentelemetry import propagate, trace
import otel_replay
from support.injection import check

def scenario():
    reading, writing = os.pipe()
    os.write(writing, b"ab one\\ntwo\\nthree\\n"), os.close(writing), os.dup2(reading, 0), os.close(reading)
    with otel_replay.record():
        room, lines = bytearray(1), []
        raw = select.select([0], [], [], 9), os.read(0, 2), sys.stdin.buffer.raw.readinto(room), room
        reader = threading.Thread(target=lambda: lines.append(sys.stdin.readline()))
        reader.start(), reader.join()
        text = lines, list(sys.stdin), sys.stdin.isatty()
        span = trace.get_current_span()
        ids = span.get_span_context(), span.is_recording(), propagate.inject({})
        return raw, text, ids, httpx.get(os.environ["URL"]).text, requests.get(os.environ["URL"]).text

ours = ("runtime.stdin", "runtime.trace_ids", "http.inflation")
# These are called in place of the program's own functions.
carriers = ["_method.<locals>.method", "_select.<locals>.record"]
check(scenario, only=tuple(f"otel_replay._instrumentors.{name}" for name in ours), carriers=carriers)
"""
LIBRARIES = """
import bson, huggingface_hub, nanoid, tiktoken, tiktoken.load, ulid
import otel_replay
from support.injection import check

def scenario():
    with otel_replay.record():
        ranks = tiktoken.load.load_tiktoken_bpe("tiny.tiktoken")
        tiny = tiktoken.Encoding("tiny", pat_str=".", mergeable_ranks=ranks, special_tokens={})
        try:
            huggingface_hub.hf_hub_download("shop/tiny", "absent", local_files_only=True)
        except FileNotFoundError as error:
            missing = type(error).__name__
        ids = bson.ObjectId(), nanoid.generate(), ulid.ULID()
        return tiny.encode("ab"), missing, [len(str(each)) for each in ids]

check(scenario, only=("otel_replay._instrumentors.downloads", "otel_replay._instrumentors.runtime.ids"))
"""


def test_no_fault_changes_what_is_read(tmp_path):
    with Provider(lambda _: Reply(brotli.compress(b"plain"), headers={"content-encoding": "br"})) as provider:
        found = assert_unchanged(Program(tmp_path, SOURCE).python("agent.py", URL=provider.url))
    assert "(['one\\n'], ['two\\n', 'three\\n'], False)" in found["expected"]
    assert found["expected"].endswith("'plain', 'plain')")


@pytest.mark.full
def test_no_fault_changes_an_id_or_a_download(tmp_path):
    program = Program(tmp_path, LIBRARIES, "ids-and-downloads")
    program.project.write("tiny.tiktoken", "YQ== 0\nYg== 1\n")
    found = assert_unchanged(program.python("agent.py", TIKTOKEN_CACHE_DIR="", HF_HOME=tmp_path / "hub"))
    assert found["expected"] == "([0, 1], 'LocalEntryNotFoundError', [24, 21, 26])"
