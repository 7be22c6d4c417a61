"""Recording changes nothing for a program that uses an agent framework or MCP."""

import json
import os

import cloudpickle
import pytest

from support.envs import IMPORT_PATH, ROOT
from support.injection import assert_unchanged
from support.programs import Project, refusing_proxy

pytestmark = pytest.mark.full

EXAMINE = ROOT / "tests/frameworks/small/examine.py"
PROGRAMS = {
    "langchain": ("frameworks", "langchain"),
    "langgraph": ("frameworks", "langgraph"),
    "pydantic_ai": ("frameworks", "pydantic_ai"),
    "openai_agents": ("frameworks", "openai_agents"),
    "llama_index": ("frameworks", "llama_index"),
    "smolagents": ("frameworks", "smolagents"),
    "crewai": ("crewai", "crewai"),
    "mcp2": ("frameworks", "mcp"),
    "mcp2.3": ("mcp-2.3", "mcp"),
    "mcp1": ("crewai", "mcp"),
}


class Examined:
    """What examine.py found out about one framework's small program."""

    def __init__(self, environment, framework, folder):
        self.framework, self.folder = framework, folder
        (folder / "cloudpickle").symlink_to(cloudpickle.__path__[0])  # not every environment has it
        project = Project(folder, environment, HOME=folder, HF_HUB_OFFLINE=1, CREWAI_TESTING="true")
        project.settings["PYTHONPATH"] = os.pathsep.join([IMPORT_PATH, str(folder)])
        with refusing_proxy() as proxy:
            self.done = project.python(EXAMINE, f"small_{framework}", status=None, **proxy)

    def __getitem__(self, examination):
        path = self.folder / f"{examination}.json"
        assert path.exists(), self.done.stderr
        return json.loads(path.read_text())


@pytest.fixture(scope="module", params=PROGRAMS.values(), ids=PROGRAMS)
def examined(request, tmp_path_factory):
    return Examined(*request.param, tmp_path_factory.mktemp("small"))


def test_a_tools_errors_and_pauses_reach_the_program_and_are_no_faults_of_ours(examined):
    found = examined["outcomes"]
    result, acts = found["bare"]
    assert acts
    assert found["recorded"] == [result, acts]
    assert found["replayed"] == [result, []]
    assert found["exact"], found["report"]


def test_no_fault_of_ours_changes_the_result_or_how_often_a_tool_runs(examined):
    found = assert_unchanged(examined.done)
    assert found["expected"] == repr(tuple(examined["outcomes"]["bare"]))


def test_tools_and_agents_are_copied_and_pickled_as_without_us(examined):
    found = examined["copies"]
    assert found["recorded"] == found["bare"]
    assert found["steps after"] == found["steps"]


def test_uninstrument_takes_everything_off_and_instrument_puts_it_back(examined):
    found = examined["leftovers"]
    assert found["on"]
    assert found["off"] == []
    assert found["steps after"] == found["steps"]


def test_a_moved_name_switches_the_instrumentor_off_with_a_warning(examined):
    found = examined["moved"]
    assert any(said.startswith(f"{examined.framework} was not recorded") for said in found["said"])
    assert found["steps"] != examined["leftovers"]["steps"]
    assert found["recorded"] == examined["outcomes"]["bare"]
