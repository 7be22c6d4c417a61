"""What a run found on its machine is shown in short lines, and has no number."""

import json

import pytest
from viewer.test_page import browser, view  # noqa: F401

from otel_replay import _wire as wire
from otel_replay._data.spans import Span
from otel_replay.tape import Input
from support.programs import Project
from support.scripted import Script

WORKER = """
import subprocess, otel_replay
otel_replay.instrument()
subprocess.check_output(["echo", "settings-7"])
with otel_replay.record("job"):
    pass
"""


def reader():
    script = Script().tool("plan", {}, "ok").tool("act", {}, "ok")
    inputs = [
        Input("file", "prompt.txt", b"Be brief.", "read prompt.txt (9 bytes)"),
        Input("file", "absent.txt", b"null"),
        *(Input("file", f"{n}.py", b"", f"read {n}.py \x1b[2J<b>", after=1) for n in range(500)),
        Input("cache", "rates", b"\xff", "rates() from its cache", after=2),
    ]
    span = Span(script.trace_id, "1" * 16, script.header.run_id, "more", 0, 0)
    script._write(wire.Event(inputs=inputs), span)
    return script.close()


def test_show_has_a_few_lines_for_them_between_the_steps(cli, store):
    trace = reader().save(store)
    shown = cli("show", trace).stdout
    order = ["read prompt.txt", "1  tool plan", "read 2.py", "… 497 more", "2  tool act", "rates() from"]
    assert sorted(order, key=shown.index) == order
    assert len(shown.splitlines()) < 26 and "absent" not in shown and "\x1b" not in shown
    assert "read 499.py" in cli("show", trace, "--full").stdout
    assert "prompt.txt" not in cli("show", trace, "--timeline").stdout


def test_an_export_keeps_them(cli, store):
    inputs = json.loads(cli("show", cli("export", reader().save(store)).stdout.strip(), "--json").stdout)[
        "inputs"
    ]
    assert (len(inputs), inputs[0]["content"], inputs[-1]["content"]) == (
        503,
        "Be brief.",
        {"base64": "/w=="},
    )


@pytest.mark.full
def test_the_page_has_them(view):  # noqa: F811
    page = view(reader())
    page.locator("#row-1").click()
    assert "read 2.py" in page.locator("#details").text_content()
    assert not page.locator("#details b").count()
    page.locator("#row-2").click()
    assert "rates() from its cache" in page.locator("#details").text_content()


def test_a_start_up_is_one_line_and_can_be_shown_by_itself(cli, tmp_path):
    project = Project(tmp_path)
    project.write("worker.py", WORKER)
    project.python("worker.py")
    assert "start-up 1 step (process echo)" in " ".join(cli("show").stdout.split())
    assert "settings-7" in cli("show", "--startup").stdout
    assert "--fork-at" not in cli("show", "--startup", "--step", 1).stdout
    assert json.loads(cli("show", "--json").stdout)["startup"][0]["steps"][0]["name"] == "echo"
