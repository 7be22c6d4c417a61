"""Known native clients are gaps in a recording, and `replay()` alone keeps them from repeating an effect."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.programs import Project, refusing_proxy
from support.provider import Provider

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    with Provider() as server, refusing_proxy() as proxy:
        folder = tmp_path_factory.mktemp("native")
        project = Project(folder, "unrecorded", PORT=server.server_address[1], **proxy)
        project.write("agent.py", Path(__file__).with_name("native.py").read_text())
        (folder / "data").mkdir()
        recorded = project.python("agent.py", "record").stdout
        server.requests.clear()
        done = project.python("agent.py", "replay", input=recorded)
        effects, harmless, changed, method = json.loads(done.stdout)
        return SimpleNamespace(**locals() | {"recorded": json.loads(recorded), "requests": server.requests})


def test_each_effect_is_one_gap(ran):
    gaps = {name: ran.recorded[name]["gaps"] for name in ran.effects}
    assert {name: found for name, found in gaps.items() if len(found) != 1} == {}


def test_a_replay_refuses_each_effect(ran):
    assert {name: said for name, said in ran.effects.items() if "Replay refused to" not in said} == {}
    assert (ran.changed, ran.requests) == ([], [])


def test_work_in_memory_and_reading_replay_exactly(ran):
    assert ran.harmless == {name: ran.recorded[name]["result"] for name in ran.harmless}
    assert ran.harmless["DuckDB in memory"] == "([(2,)], [(1,)])"


def test_these_releases_have_every_seam(ran):
    assert "cannot guard" not in ran.done.stderr


def test_a_native_class_gets_its_own_methods_back(ran):
    assert ran.method == "method_descriptor"
