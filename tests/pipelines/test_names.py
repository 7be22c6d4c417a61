"""The ways to name a run, and where it is looked for."""

import json
import shutil
from urllib.parse import quote

import pytest

from otel_replay._storage.sources import list_runs, load
from otel_replay._storage.sources.names import TraceName, parse_trace
from otel_replay.errors import AmbiguousTrace, MalformedTraceId, TraceNotFound
from support.traces import CLI, contents, run

ID = "4bf92f3577b34da6a3ce929d0e0e4736"
PANES = {"a": {"datasource": "tempo-1", "queries": [{"refId": "A", "queryType": "traceql", "query": ID}]}}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f" {ID.upper()}\n", TraceName(ID)),
        (f"0x{ID}", TraceName(ID)),
        (f"tr-{ID}", TraceName(ID)),
        ("4bf9:A1", TraceName("4bf9", "a1")),
        (f"00-{ID}-00f067aa0ba902b7-01", TraceName(ID)),
        (f"traceparent: 00-{ID}-00f067aa0ba902b7-01", TraceName(ID)),
        (
            f"http://j.test:16686/trace/{ID}?uiFind=00f067aa0ba902b7",
            TraceName(ID, link="http://j.test:16686"),
        ),
        (f"https://j.test/jaeger/trace/{ID[1:]}", TraceName(ID[1:], link="https://j.test/jaeger")),
        (f"http://z.test/zipkin/traces/{ID}", TraceName(ID, link="http://z.test/zipkin")),
        (f"http://p.test/projects/UHJvamVjdDox/traces/{ID}", TraceName(ID, link="http://p.test")),
        (
            f"https://g.test/explore?schemaVersion=1&panes={quote(json.dumps(PANES))}&orgId=1",
            TraceName(ID, link="https://g.test/api/datasources/proxy/uid/tempo-1", indirect=True),
        ),
        ("runs/a.jsonl", TraceName(file="runs/a.jsonl")),
    ],
)
def test_a_trace_is_named_as_it_was_copied(text, name):
    assert parse_trace(text) == name


@pytest.mark.parametrize(
    "text", ["", "abc", ID + "0", ID[:-1] + "g", "http://j.test/search", "http://[", 7, None]
)
def test_what_names_no_trace_is_refused(text):
    with pytest.raises(MalformedTraceId):
        parse_trace(text)


@pytest.fixture
def own(good, bad, tmp_path):
    folder = tmp_path / "own"
    folder.mkdir()
    for recording in good, bad:
        shutil.copy(recording.file, folder)
    return folder


def test_only_a_run_from_the_users_store_is_their_own(good, bad, own, monkeypatch):
    assert load(good.trace_id[:8], store=own).own
    assert load("last", store=own).own
    assert not load(good.file, store=own).own
    assert not load(good.trace_id, good.file, own).own
    monkeypatch.setenv("OTEL_REPLAY_SOURCE", str(good.file))
    assert not load(good.trace_id).own
    assert load(good.trace_id, store=own).own


def test_the_store_lists_its_newest_runs_past_a_broken_file(good, bad, own):
    (own / f"{9:9>20}-{ID}-{ID[:16]}.open.jsonl").write_text('{"resourceSp')
    assert [run.trace_id for run in list_runs(store=own)] == [bad.trace_id, good.trace_id]
    assert [run.trace_id for run in list_runs(store=own, failed=True)] == [bad.trace_id]
    assert load("last", store=own).trace_id == bad.trace_id


def test_the_store_supplies_spans_that_never_reached_the_source(good, tmp_path, capsys):
    first, *rest = good.file.read_bytes().splitlines(True)
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / good.file.name).write_bytes(b"".join(rest))
    (tmp_path / "traces.jsonl").write_bytes(first)
    tape = load(good.trace_id, tmp_path / "traces.jsonl", tmp_path / "store")
    assert contents(tape) == contents(load(good.file))
    assert not tape.own
    assert "read from the local store" in capsys.readouterr().err


def test_two_runs_in_one_trace_are_listed_and_picked_by_run_id(good, bad, tmp_path):
    both = tmp_path / "traces.jsonl"
    both.write_text(good.file.read_text() + bad.file.read_text().replace(bad.trace_id, good.trace_id))
    run_id = load(bad.file).run_id
    with pytest.raises(AmbiguousTrace, match=f"{good.trace_id}:{run_id}"):
        load(good.trace_id, both)
    assert load(f"{good.trace_id}:{run_id[:8]}", both).outcome.failed
    with pytest.raises(TraceNotFound, match="has no run 0000000"):
        load(f"{good.trace_id}:0000000", both)


def test_unknown_malformed_tapeless_and_damaged_traces_give_four_different_errors(good, tmp_path):
    text = good.file.read_text()
    (tmp_path / "plain.jsonl").write_text(text.replace("otel_replay.", "other."))
    (tmp_path / "damaged.jsonl").write_text(text.split("\n", 1)[1])
    for trace, source, status, message in [
        (ID, good.file, 4, "was not found"),
        ("not-an-id", good.file, 2, "is not a trace id"),
        (good.trace_id, "plain.jsonl", 4, "this trace has no replay data"),
        (good.trace_id, "damaged.jsonl", 4, "is damaged"),
    ]:
        result = run([*CLI, "replay", trace, "--from", source, "--", "python", "agent.py"], tmp_path)
        assert (result.returncode, result.stdout) == (status, "")
        assert message in result.stderr
        assert "Traceback" not in result.stderr
