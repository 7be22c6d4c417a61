"""Trace files as systems write them and as people save them."""

import base64
import gzip
import io
import json
import os
import sys
from pathlib import Path

import pytest
import zstandard

from otel_replay._storage.sources import list_runs, listing, load, streams
from otel_replay._storage.sources.finding import find
from otel_replay.errors import AmbiguousTrace, LimitExceeded, NoTape, SourceError, TraceNotFound
from support.traces import contents


def pretty(data, **options):
    return "\n".join(json.dumps(json.loads(line), **options) for line in data.splitlines()).encode()


def merged(data):
    batches = [batch for line in data.splitlines() for batch in json.loads(line)["resourceSpans"]]
    return json.dumps({"resourceSpans": batches}).encode()


def torn(data):
    return data[:300]


SAVED = {
    "pretty-printed": lambda data: pretty(merged(data), indent=2),
    "pretty-printed line by line": lambda data: pretty(data, indent="\t"),
    "pretty-printed without indent": lambda data: pretty(data, indent=0),
    "as an array": lambda data: b"[" + b",\n".join(data.splitlines()) + b"]",
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "marks on joined files": lambda data: b"".join(b"\xef\xbb\xbf" + x for x in data.splitlines(True)),
    "Windows line ends": lambda data: data.replace(b"\n", b"\r\n"),
    "old Mac line ends": lambda data: data.replace(b"\n", b"\r"),
    "Notepad": lambda data: b"\xef\xbb\xbf" + pretty(merged(data), indent=2).replace(b"\n", b"\r\n"),
    "PowerShell": lambda data: data.decode().encode("utf-16"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\n") + b"\t\n",
    "no last line end": bytes.rstrip,
    "torn last line": lambda data: data + torn(data),
    "torn first line": lambda data: data[100:300] + b"\n" + data,
    "torn, then restarted": lambda data: torn(data) + data,
    "among metrics and logs": lambda data: b'{"resourceMetrics":[]}\n' + data + b'{"resourceLogs":[]}\n',
    "gzip": gzip.compress,
    "gzip without its end": lambda data: gzip.compress(data)[:-8],
    "zstd frames": lambda data: b"".join(map(zstandard.compress, data.splitlines(True))),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(good, tmp_path, how):
    saved = tmp_path / "trace.json"
    saved.write_bytes(SAVED[how](good.file.read_bytes()))
    assert find(saved).run.spans == find(good.trace_id[:7], saved).run.spans == find(good.file).run.spans


@pytest.mark.parametrize("spell", [str.upper, lambda id: base64.b64encode(bytes.fromhex(id)).decode()])
def test_a_trace_is_found_however_the_file_spells_its_id(good, bad, tmp_path, spell):
    saved = tmp_path / "traces.jsonl"
    saved.write_text(
        bad.file.read_text() + good.file.read_text().replace(good.trace_id, spell(good.trace_id))
    )
    for digits in range(6, 33):
        assert load(good.trace_id[:digits], saved).trace_id == good.trace_id


def test_lines_may_straddle_the_blocks_that_are_read(good, bad, tmp_path, monkeypatch):
    saved = tmp_path / "traces.jsonl"
    saved.write_bytes(bad.file.read_bytes() + good.file.read_bytes())
    expected = find(good.file).run.spans
    monkeypatch.setattr(streams, "_BLOCK", 17)
    assert find(good.trace_id, saved).run.spans == expected


def test_a_run_is_gathered_from_a_folder_of_rotated_files(good, tmp_path):
    first, *rest = good.file.read_bytes().splitlines(True)
    (tmp_path / "traces-2027-01-01.jsonl.gz").write_bytes(gzip.compress(first))
    (tmp_path / "traces.jsonl").write_bytes(b"".join(rest))
    (tmp_path / "notes.txt").write_text("not a trace")
    assert contents(load(good.trace_id, tmp_path)) == contents(load(good.file))


@pytest.mark.parametrize(("trace", "source"), [("-", None), ("last", "-")])
def test_a_run_is_read_from_standard_input(good, monkeypatch, trace, source):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(good.file.read_bytes()))))
    assert load(trace, source).trace_id == good.trace_id


def test_a_file_of_several_runs_lists_them_and_says_how_to_pick(good, bad, tmp_path):
    saved = tmp_path / "traces.jsonl"
    saved.write_bytes(good.file.read_bytes() + bad.file.read_bytes())
    with pytest.raises(AmbiguousTrace, match=f"(?s){good.trace_id}.*{bad.trace_id}.*failed.*--from"):
        load(saved)
    assert load("last", saved).trace_id == bad.trace_id


@pytest.mark.parametrize("held", [1, 1 << 30])
def test_a_file_lists_its_recent_and_failed_runs(good, bad, tmp_path, monkeypatch, held):
    monkeypatch.setattr(listing, "_HELD", held)
    saved = tmp_path / "traces.jsonl"
    saved.write_bytes(bad.file.read_bytes() + good.file.read_bytes() * 2)
    assert [(run.trace_id, run.steps) for run in list_runs(saved)] == [(bad.trace_id, 3), (good.trace_id, 3)]
    assert [run.trace_id for run in list_runs(saved, failed=True)] == [bad.trace_id]
    assert len(list_runs(saved, name="SUPP", limit=1)) == 1
    assert list_runs(saved, name="billing") == []


@pytest.mark.full
def test_other_systems_traces_parse_and_have_no_replay_data():
    if not (data := os.environ.get("OTEL_REPLAY_TEST_DATA")):
        pytest.skip("needs OTEL_REPLAY_TEST_DATA")
    files = list(Path(data, "trace-files").glob("*.json"))
    assert len(files) == 8
    for file in files:
        with pytest.raises(NoTape, match="this trace has no replay data") as caught:
            load(file)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"", TraceNotFound, "no spans"),
        (b"<html>Sign in</html>", SourceError, "line 1 is cut short or is not JSON"),
        (b"name,age\n" * 100_000, SourceError, "line 1 is cut short or is not JSON"),
        (b'{\n "resourceSpans": [\n  {,', SourceError, "line 3"),
        (b'{"name": "package"}', SourceError, "holds no spans"),
        (b'{"resourceSpans":[{"scopeSpans":[{"spans":[{}]}]}]}', SourceError, "lacks its 'traceId'"),
        (b'[{"traceId": "\\u001b[2J", "id": "1"}]', SourceError, "is not an id"),
        (b"\x1f\x8bnonsense", SourceError, "compressed data"),
        (b"\0\0\1\0\nshort", SourceError, "message 1 is cut short"),
        (b"\n\x01\x02\x03", SourceError, "not an OTLP trace message"),
        (b"[" * 100_000, LimitExceeded, "nested too deeply"),
    ],
    ids=range(11),
)
def test_a_file_of_something_else_is_refused_by_cause(tmp_path, content, error, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(error, match=message):
        load(tmp_path / "file")


@pytest.mark.parametrize("filler", [b"\n", b"x"])
def test_a_compression_bomb_is_refused(tmp_path, filler):
    (tmp_path / "bomb.zst").write_bytes(zstandard.compress(filler * (1 << 24)) * 1000)
    with pytest.raises(LimitExceeded, match="unpacks to over"):
        load(tmp_path / "bomb.zst")


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_DOCUMENT", 1 << 20)
    (tmp_path / "line.json").write_bytes(b"x" * (2 << 20))
    with pytest.raises(LimitExceeded, match="single line or document"):
        load(tmp_path / "line.json")
