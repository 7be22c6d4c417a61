import os
import random
import stat
from dataclasses import replace
from pathlib import Path

from viewer.runs import janitor

import otel_replay
from otel_replay import _wire as wire
from otel_replay._storage.otlp_json import otlp_line
from otel_replay.exporting import export
from support.programs import Program
from support.provider import Provider
from support.scripted import Script, long_run


def test_an_exported_run_replays_on_its_own(cli, tmp_path):
    source = """
        import openai, uuid
        def main():
            messages = [{"role": "user", "content": str(uuid.uuid4())}]
            return openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0]
    """
    program = Program(tmp_path, source)
    with Provider() as provider:
        recorded = program.record(**provider.env)
        program.trace_id = cli("export", "last").stdout.strip()
        assert program.trace_id.endswith(".tape.jsonl")
        assert program.replay(**provider.env, OTEL_REPLAY_STORE=str(tmp_path / "empty")) == recorded
        assert len(provider.requests) == 1


def test_the_file_is_the_same_however_the_spans_were_shuffled_repeated_or_retyped(store, tmp_path):
    script = janitor(closed=False).tool("large", {}, os.urandom(400_000).hex()).close()
    export(script.save(store), tmp_path / "expected.jsonl")
    expected = (tmp_path / "expected.jsonl").read_bytes()
    for seed in range(10):
        chance = random.Random(seed)
        spans = script.spans + chance.choices(script.spans, k=10) + janitor().spans
        for span in chance.sample(script.spans, 5):  # as another route might deliver it
            attributes = {name: str(value)[:300] for name, value in reversed(span.attributes.items())}
            spans.append(replace(span, attributes=attributes | {"host.name": "web-1"}))
        chance.shuffle(spans)
        folder = tmp_path / f"collector-{seed}"
        folder.mkdir()
        for number in range(3):
            (folder / f"{number}.jsonl").write_bytes(b"".join(otlp_line([span]) for span in spans[number::3]))
        export(script.trace_id, tmp_path / "out.jsonl", source=folder, store=tmp_path / "empty")
        assert (tmp_path / "out.jsonl").read_bytes() == expected
    export(tmp_path / "out.jsonl", tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == expected


def test_the_file_holds_the_tape_and_nothing_that_the_application_put_on_its_spans(cli, store):
    script = janitor()
    script.spans[-1].attributes["enduser.id"] = "private"
    trace = script.save(store)
    cli("export", trace, "-o", "tapes/run.jsonl")
    assert b"private" not in Path("tapes/run.jsonl").read_bytes()
    assert stat.S_IMODE(os.stat("tapes/run.jsonl").st_mode) == 0o600
    assert cli("show", "tapes/run.jsonl", "--json").stdout == cli("show", trace, "--json").stdout
    assert cli("export", trace, "-").stdout_bytes == Path("tapes/run.jsonl").read_bytes()


def test_the_file_is_about_the_size_of_what_was_new(store, tmp_path):
    tape = export(long_run(100, size=2000).save(store), tmp_path / "run.jsonl")
    assert len(otel_replay.load(tmp_path / "run.jsonl")) == len(tape) == 200
    assert (tmp_path / "run.jsonl").stat().st_size < 1.5 * 100 * 2000


def test_a_damaged_run_is_refused_and_an_older_export_is_kept(cli, store):
    script = janitor()
    del script.spans[3]
    Path("run.jsonl").write_text("older")
    assert "damaged" in cli("export", script.save(store), "run.jsonl", status=4).stderr
    assert Path("run.jsonl").read_text() == "older"


def test_the_file_being_read_is_never_overwritten(cli):
    one, other = janitor(), janitor()
    Path("all.jsonl").write_bytes(otlp_line(one.spans + other.spans))
    cli("export", one.trace_id, "all.jsonl", "--from", "all.jsonl", status=2)
    assert Path("all.jsonl").read_bytes().count(wire.OUTCOME_ATTRIBUTE.encode()) == 2


def test_a_place_that_cannot_be_written_is_named(cli, store):
    Path("folder").mkdir()
    assert "Cannot write 'folder'" in cli("export", janitor().save(store), "folder", status=2).stderr


def test_an_unfinished_run_is_exported_with_a_warning(cli, store):
    assert "unfinished" in cli("export", Script().tool("a", {}).save(store), "run.jsonl").stderr
    assert not otel_replay.load("run.jsonl").closed
