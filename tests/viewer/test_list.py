import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from otel_replay._storage.otlp_json import otlp_line
from otel_replay._storage.sources import streams
from support.scripted import Script


def run(name, hours_ago, error=None):
    return Script(name, time.time_ns() - int(hours_ago * 3600e9)).tool("work", {}).close(error)


def names(result):
    return [line.split()[-1] for line in result.stdout.splitlines()[1:]]


@pytest.fixture(params=["store", "file"])
def listed(request, cli, store):
    runs = [
        run("Billing", 50, KeyError()),
        run("support", 5),
        run("billing-retry", 0.5),
        run("triage", 0, OSError()),
    ]
    if request.param == "store":
        for each in runs:
            each.save(store)
        return lambda *options, **more: cli("list", *options, **more)
    Path("traces.jsonl").write_bytes(b"".join(otlp_line(each.spans) for each in runs))
    return lambda *options, **more: cli("list", "--from", "traces.jsonl", *options, **more)


def test_runs_are_listed_newest_first_and_filtered(listed):
    assert names(listed()) == ["triage", "billing-retry", "support", "Billing"]
    assert names(listed("--failed")) == ["triage", "Billing"]
    assert names(listed("--name", "bill")) == ["billing-retry", "Billing"]
    assert names(listed("--since", "2h")) == ["triage", "billing-retry"]
    assert names(listed("--since", "1d", "--until", "10m")) == ["billing-retry", "support"]
    assert names(listed("--until", datetime.fromtimestamp(time.time() - 86400).isoformat())) == ["Billing"]
    assert [each["failed"] for each in json.loads(listed("--json").stdout)] == [True, False, False, True]


def test_a_short_or_empty_list_says_so(listed):
    result = listed("-n", 1)
    assert names(result) == ["triage"] and "--limit" in result.stderr
    result = listed("--name", "nothing")
    assert (result.stdout, result.stderr) == ("", "otel-replay: No runs match.\n")


@pytest.mark.parametrize("text", ["yesterday", "99999999999d", "2026-13-01"])
def test_a_time_that_cannot_be_read_gets_examples(cli, text):
    assert "such as 30m" in cli("list", "--since", text, status=2).stderr


def test_an_empty_store_says_how_to_record(cli):
    assert "otel-replay run" in cli("list").stderr


def test_each_listed_name_picks_one_run_even_where_they_share_a_trace(cli, store):
    front, back = Script("front"), Script("back")
    back.trace_id = back.header.trace_id = front.trace_id
    front.close().save(store)
    back.close().save(store)
    rows = [line.split() for line in cli("list").stdout.splitlines()[1:]]
    assert {cli("show", row[0]).stdout.split()[0] for row in rows} == {"front", "back"}


def test_a_large_store_is_listed_without_reading_the_runs_that_are_not_shown(cli, store, monkeypatch):
    run("rare", 900, KeyError()).save(store)
    for hours in range(500):
        run("common", hours).save(store)
    opened, spans = [], streams.Reader.spans
    monkeypatch.setattr(streams.Reader, "spans", lambda *given: opened.append(1) or spans(*given))
    for options in ([], ["--failed"], ["--name", "rare"], ["--until", "800h"]):
        opened.clear()
        assert len(names(cli("list", *options))) == (1 if options else 20)
        assert len(opened) <= 21
