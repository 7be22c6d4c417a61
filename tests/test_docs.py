import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"<!-- test -->\n```python\n(.*?)```", page.read_text(), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", ["api", pytest.param("patches", marks=pytest.mark.full)])
def test_a_generated_page_is_current(name):
    generator = runpy.run_path(str(ROOT / "docs" / "generate" / f"{name}.py"))
    assert generator["page"]() == generator["PAGE"].read_text(), "run `make docs`"


def test_every_module_without_an_underscore_is_in_the_reference_or_is_run_by_name():
    names = {path.stem for path in (ROOT / "otel_replay").iterdir() if path.name[0] != "_"} - {"py"}
    described = set(re.findall(r"^## `otel_replay\.(\w+)", (ROOT / "docs" / "api.md").read_text(), re.M))
    assert names - described == {"demo", "pytest_plugin"}


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`(_\w+/[\w/.]*)`", (ROOT / "docs" / "architecture.md").read_text())
    assert paths and [path for path in paths if not (ROOT / "otel_replay" / path).exists()] == []
