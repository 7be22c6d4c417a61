"""A step's context, and a tape's outputs and gaps, are shown, compared and exported."""

import json

import pytest
from viewer.test_page import browser, view  # noqa: F401

import otel_replay
from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay.tape import Output, OutputKind
from support.scripted import Script

GAP = "no step covers the call to connect to 'db:6379' (agent.py:7 in cache). Mark cache()."
OUTPUTS = [
    Output(OutputKind.STDOUT, "", "refund 30\n" * 500),
    Output(OutputKind.FILE, "report.txt", "9 bytes"),
    Output(OutputKind.EXCEPTION, "KeyError", "'customer'"),
]


def refund(database="shop", field="?dbname"):
    script = Script().tool("refund", {"amount": 30}, "ok", context=json.dumps({field: database}).encode())
    span = Span(script.trace_id, "1" * 16, script.header.run_id, "more", 0, 0)
    script._write(wire.Event(gaps=[GAP], outputs=OUTPUTS), span)
    return script.close()


def test_show_has_them_briefly(cli, store):
    trace = refund().save(store)
    lines = cli("show", trace).stdout.splitlines()
    shown = " ".join(" ".join(lines).split())
    assert "context dbname: shop" in shown and f"gap {GAP}" in shown and len(lines) < 25
    assert "printed refund 30" in shown and "file report.txt: 9 bytes handled KeyError: 'customer'" in shown
    assert "dbname: shop" in cli("show", trace, "--step", 1).stdout


def test_an_export_keeps_them(cli, store):
    data = json.loads(cli("show", cli("export", refund().save(store)).stdout.strip(), "--json").stdout)
    assert (data["steps"][0]["context"], data["gaps"]) == ({"dbname": "shop"}, [GAP])
    assert [Output(**each) for each in data["outputs"]] == OUTPUTS


@pytest.mark.parametrize("field", ["?dbname", "~dbname"])
def test_diff_sees_a_changed_context(cli, store, field):
    one, same, other = (refund(database, field).save(store) for database in ("shop", "shop", "staging"))
    assert "The runs are the same" in cli("diff", one, same).stdout
    assert "the context's dbname differs" in cli("diff", one, other, status=1).stdout


@pytest.mark.full
def test_the_page_has_them(view):  # noqa: F811
    page = view(refund())
    page.locator("#row-0").click()
    assert page.locator("#details dl.context").inner_text().split() == ["dbname", "shop"]
    page.locator("#row-1").click()
    assert page.locator("#details .gap .text").text_content() == GAP
    assert "report.txt" in page.locator("#details .file").text_content()


def test_what_a_tool_did_in_memory_is_shown_apart_from_its_result(cli):
    class Notebook:
        def __init__(self):
            self.notes = []

        @otel_replay.tool
        def note(self, on_hit):
            self.notes.append("hello")
            on_hit("x")
            return 7

    hits = []
    with otel_replay.record() as run:
        Notebook().note(lambda word: hits.append(word))
    otel_replay.uninstrument()

    shown = " ".join(cli("show", run.trace_id).stdout.split())
    assert "returned 7 " in shown and 'called on_hit(word="x")' in shown and 'self.notes: ["hello"]' in shown
    assert "traits" not in shown
