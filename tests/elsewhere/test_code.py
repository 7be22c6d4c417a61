"""A tape names its code, and a replay that differs says what has changed since."""

import json
import re

import pytest

from support.programs import Project

AGENT = """
import sys
import otel_replay, shelf_label, wording

@otel_replay.tool
def say(text):
    return text

with otel_replay.record("agent"):
    say(wording.GREETING + shelf_label.MARK)
    import late_comer
"""
MOCKING = """
from contextlib import ExitStack
from unittest import mock
import otel_replay

@otel_replay.tool
def say(text):
    return text

names = "subprocess.run subprocess.Popen builtins.open os.listdir pathlib.Path.read_text".split()
with otel_replay.record("agent"), ExitStack() as stack:
    mocks = [stack.enter_context(mock.patch(name)) for name in names]
    say("hello")
print([name for name, each in zip(names, mocks) if each.called])
"""


def install(project, distribution, module, version, source=""):
    for old in project.folder.glob(f"site-packages/{distribution}-*"):
        old.rename(old.with_suffix(".gone"))
    project.write(f"site-packages/{module}/__init__.py", source)
    project.write(f"site-packages/{distribution}-{version}.dist-info/RECORD", f"{module}/__init__.py,,\n")


def git(project, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return project.run(["git", *who, *words], GIT_CONFIG_GLOBAL="/dev/null").stdout.strip()


def code_of(project, trace="last"):
    return json.loads(project.cli("show", trace, "--json").stdout)["code"]


@pytest.fixture
def project(tmp_path, store):
    project = Project(tmp_path / "project", OTEL_RESOURCE_ATTRIBUTES="service.version=1.4.2")
    project.settings["PYTHONPATH"] = f"{project.environ()['PYTHONPATH']}:{project.folder / 'site-packages'}"
    project.write("agent.py", AGENT)
    project.write("wording.py", "GREETING = 'hello'")
    install(project, "Secret_Token_Tools", "shelf_label", "1.0", "MARK = '!'")
    install(project, "late_comer", "late_comer", "3.1")
    install(project, "idle", "idle", "9")
    return project


@pytest.fixture
def committed(project):
    git(project, "init", "-q")
    git(project, "add", "agent.py", "wording.py")
    git(project, "commit", "-qm", "first")
    return project


def test_show_and_export_keep_the_commit_the_version_and_the_packages_in_use(committed):
    committed.python("agent.py")
    code = code_of(committed, committed.cli("export", "last").stdout.strip())
    commit = git(committed, "rev-parse", "HEAD")
    assert (code["commit"], code["dirty"], code["version"]) == (commit, False, "1.4.2")
    assert code["packages"].items() >= {"secret-token-tools": "1.0", "late-comer": "3.1"}.items()
    assert "idle" not in code["packages"] and code["modules"].keys() == {"agent", "wording"}
    shown = " ".join(committed.cli("show", "--full").stdout.split())
    assert f"version 1.4.2 · commit {commit}, clean" in shown and "late-comer 3.1" in shown


def test_an_uncommitted_change_is_named_also_in_a_linked_working_tree_with_packed_refs(committed, tmp_path):
    git(committed, "worktree", "add", "-q", "-b", "other", tmp_path / "linked")
    git(committed, "pack-refs", "--all")
    (tmp_path / "linked" / "wording.py").write_text("GREETING = 'hi'")
    committed.python(tmp_path / "linked" / "agent.py")
    code = code_of(committed)
    assert (code["commit"], code["dirty"]) == (git(committed, "rev-parse", "HEAD"), True)


def test_an_image_with_no_repository_has_its_commit_from_the_build(project):
    project.python("agent.py", GIT_COMMIT="0a1b2c3")
    code = code_of(project)
    assert (code["commit"], code["dirty"]) == ("0a1b2c3", None)


def test_a_program_that_watches_for_children_sees_none(committed):
    committed.edit("agent.py", "import sys", "import signal; signal.signal(signal.SIGCHLD, print)")
    assert committed.python("agent.py").stdout == ""
    assert code_of(committed)["commit"] == git(committed, "rev-parse", "HEAD")


def test_a_programs_mocks_see_nothing_of_the_search(committed):
    committed.write("agent.py", MOCKING)
    assert committed.python("agent.py").stdout == "[]\n"
    code = code_of(committed)
    assert (code["commit"], code["dirty"]) == (git(committed, "rev-parse", "HEAD"), True)


def test_a_divergence_names_what_has_changed_and_an_exact_replay_does_not(committed):
    committed.python("agent.py")
    before = git(committed, "rev-parse", "HEAD")
    committed.write("wording.py", "GREETING = 'hello'  # as ever")
    git(committed, "commit", "-qam", "second")
    assert "Since" not in committed.cli("replay", "last").stderr

    install(committed, "Secret_Token_Tools", "shelf_label", "2.0", "MARK = '?'")
    said = re.search("Since the recording: .*", committed.cli("replay", "last", status=3).stderr)[0]
    assert said == (
        f"Since the recording: wording.py changed; the commit was {before[:12]} and is "
        f"{git(committed, 'rev-parse', 'HEAD')[:12]}; secret-token-tools went from 1.0 to 2.0."
    )
    assert said in committed.cli("replay", "last", "--match", "ordered").stderr
