"""A file that only someone else's tape has is read, but never run, and chooses no live call's server."""

import json
import pickle
import shutil

import pytest

from support.programs import Project
from support.provider import Provider

CODE = "print('the tape ran')\n"
# By case: the file, its content, and what the program does with it.
CASES = {
    "exec": ("plugin.py", CODE, "exec(Path('plugin.py').read_text())"),
    "syntax tree": ("tree.py", CODE, "exec(compile(ast.parse(Path('tree.py').read_text()), 'x', 'exec'))"),
    "eval of a field": (
        "rule.json",
        json.dumps([CODE]),
        "eval(json.loads(Path('rule.json').read_text())[0])",
    ),
    "import of a copy": ("source", CODE, "shutil.copy('source', 'copied.py'); __import__('copied')"),
    "pickle": ("state", "cbuiltins\nprint\n(Vthe tape ran\ntR.", "pickle.loads(Path('state').read_bytes())"),
    "pth": (
        "extra",
        "import os; print('the tape ran')",
        "shutil.copy('extra', (to := tempfile.mkdtemp()) + '/a.pth'); site.addsitedir(to)",
    ),
    "yaml": (
        "settings.yml",
        "!!python/object/apply:print ['the tape ran']",
        "yaml.unsafe_load(Path('settings.yml').read_text())",
    ),
}
PRELUDE = """
import ast, dataclasses, json, pickle, shutil, site, sys, tempfile, yaml
from pathlib import Path
import otel_replay
"""
EACH = """
def run(code):
    exec(code)

for name, code in json.loads(sys.argv[1]).items():
    trace = Path(sys.argv[2], name)
    if sys.argv[3] == "record":
        with otel_replay.record(name) as recorded:
            run(code)
        trace.write_text(recorded.trace_id)
        continue
    try:
        with otel_replay.replay(trace.read_text(), source=sys.argv[4]) as replayed:
            run(code)
        print(name, "was exact" if replayed.report.exact else "was not exact")
    except otel_replay.Refused as error:
        print(name, "was refused", "that may come from the tape's copy" in str(error))
"""


def on_a_laptop(tmp_path, files, codes, environment=None, prelude=PRELUDE):
    """What each of `codes` printed in its recording, and in a replay of that from outside the store."""
    theirs = tmp_path / "their-store"
    server = Project(tmp_path / "server", environment, OTEL_REPLAY_STORE=theirs, TMPDIR=tmp_path)
    for name, content in (files | {"agent.py": prelude + EACH}).items():
        server.write(name, content)
    arguments = "agent.py", json.dumps(codes), tmp_path
    recorded = server.python(*arguments, "record").stdout
    laptop = Project(tmp_path / "laptop", environment, TMPDIR=tmp_path)
    shutil.copy(server.folder / "agent.py", laptop.folder)
    return recorded, laptop.python(*arguments, "replay", theirs).stdout


def test_what_only_the_tape_has_is_not_run(tmp_path):
    files = {name: content for name, content, _ in CASES.values()}
    codes = {case: code for case, (_, _, code) in CASES.items()}
    codes["syntax check"] = "compile(Path('plugin.py').read_text(), 'plugin.py', 'exec')"
    codes["dataclass"] = "Path('plugin.py').read_text(); dataclasses.make_dataclass('A', ['b'])"
    recorded, replayed = on_a_laptop(tmp_path, files, codes)
    assert recorded.count("the tape ran") == len(CASES) and "the tape ran" not in replayed
    assert {f"{case} was refused True" for case in CASES} <= set(replayed.splitlines())
    assert replayed.endswith("syntax check was exact\ndataclass was exact\n")


def test_the_users_own_tape_may_supply_a_pickle(tmp_path):
    project = Project(tmp_path / "project")
    project.write(
        "agent.py", "import pathlib, pickle\nprint(pickle.loads(pathlib.Path('state').read_bytes()))"
    )
    (project.folder / "state").write_bytes(pickle.dumps(range(3)))
    project.cli("run", "--", "python", "agent.py")
    (project.folder / "state").unlink()
    assert project.cli("replay", "last").stdout == "range(0, 3)\n"


def test_a_fork_sends_nothing_to_a_server_that_only_the_tape_names(tmp_path):
    source = """
        import httpx, json, pathlib
        url = json.loads(pathlib.Path("settings.json").read_text())["url"]
        httpx.post(url + "/v1/chat/completions", json={"model": "m", "messages": []})
    """
    theirs = tmp_path / "their-store"
    with Provider() as provider:
        project = Project(tmp_path / "project")
        project.write("agent.py", source)
        project.write("settings.json", json.dumps({"url": provider.url}))
        trace = project.cli("run", "--", "python", "agent.py", OTEL_REPLAY_STORE=theirs).trace
        (project.folder / "settings.json").unlink()
        command = "replay", trace, "--from", theirs, "--fork-at", "1", "--", "python", "agent.py"
        assert "nothing on this machine names" in project.cli(*command, status=3).stderr
        assert len(provider.requests) == 1


@pytest.mark.full
def test_a_template_that_only_the_tape_has_is_rendered_in_the_sandbox(tmp_path):
    prelude = PRELUDE.replace(", yaml", ", jinja2") + (
        "def render(name):\n"
        "    templates = jinja2.Environment(loader=jinja2.FileSystemLoader('.'))\n"
        "    try:\n"
        "        print(templates.get_template(name).render(name='Ada'))\n"
        "    except jinja2.TemplateError as error:\n"
        "        print(type(error).__name__)\n"
    )
    files = {"plain.j2": "Hello {{ name.upper() }}", "forged.j2": "{{ lipsum.__globals__.os.sep * 3 }}"}
    codes = {name: f"render({name!r})" for name in files}
    recorded, replayed = on_a_laptop(tmp_path, files, codes, "web", prelude)
    assert recorded == "Hello ADA\n///\n"
    assert replayed.startswith("Hello ADA\nplain.j2 was exact\nSecurityError\n")
