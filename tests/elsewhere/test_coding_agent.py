"""A coding agent with no decorator replays in the folder as it left it, and in one with only its source."""

import json
import shutil

import pytest

from support.programs import Project
from support.provider import Provider

AGENT = """
import glob, json, os, shutil, subprocess, sys
from pathlib import Path
import openai

def tree():
    paths = glob.glob("repo/**", recursive=True)
    return [f"{path} {os.path.getsize(path)} {os.path.getmtime(path)}" for path in paths]

def read(path):
    try:
        return Path(path).resolve().read_text()
    except OSError as error:
        return str(error)

def edit(path, old, new):
    shutil.copy2(path, path + ".bak")
    with open(path, "r+") as file:
        text = file.read()
        file.seek(0), file.write(text.replace(old, new)), file.truncate()
    return read(path)

def create(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "x") as file:
        return file.write(text)

def delete(path):
    return shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)

def test():
    done = subprocess.run([sys.executable, "-B", "check.py"], cwd="repo", capture_output=True, text=True)
    return done.returncode, read("repo/result.txt")

messages = [{"role": "system", "content": (Path(__file__).parent / "prompt.txt").read_text()}]
client = openai.OpenAI()
while True:
    said = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    if not (call := json.loads(said)):
        break
    result = repr(globals()[call[0]](*call[1:]))
    print(call[0], result)
    messages += [{"role": "assistant", "content": said}, {"role": "user", "content": result}]
"""
FIRST = [
    ["tree"],
    ["read", "repo/calc.py"],
    ["read", "repo/notes.md"],
    ["read", "repo/missing.py"],
    ["test"],
    ["edit", "repo/calc.py", "a - b", "a + b"],
    ["create", "repo/docs/fix.md", "Added, not subtracted."],
    ["delete", "repo/old"],
    ["delete", "repo/calc.py.bak"],
    ["test"],
    ["tree"],
    [],
]
LATER = [["edit", "repo/notes.md", "wrong", "right"], ["create", "repo/missing.py", "x = 1"], []]


def snapshot(folder):
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")
    }


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The first of two runs of the agent in one folder."""
    calls = iter(FIRST + LATER)

    def answer(request):
        message = {"role": "assistant", "content": json.dumps(next(calls))}
        return {"id": "c", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}

    folder = tmp_path_factory.mktemp("coding")
    with Provider(answer) as provider:
        project = Project(folder / "work", OTEL_REPLAY_STORE=folder / "store", **provider.env)
        project.write("agent.py", AGENT)
        project.write("prompt.txt", "Mend the tests.")
        project.write("repo/calc.py", "def add(a, b):\n    return a - b\n")
        project.write(
            "repo/check.py",
            "import calc, pathlib\npathlib.Path('result.txt').write_text(str(calc.add(2, 1)))",
        )
        project.write("repo/notes.md", "add() is wrong")
        project.write("repo/old/deep/junk.txt", "junk")
        done = project.cli("run", "--", "python", "agent.py")
        assert "test (0, '1')" in done.stdout and "test (0, '3')" in done.stdout
        project.cli("run", "--", "python", "agent.py")
        yield project, done
        assert len(provider.requests) == len(FIRST + LATER)


@pytest.mark.parametrize("place", ["as it was left", "only its source"])
def test_it_replays_exactly_and_changes_no_byte(recorded, place, tmp_path):
    left, done = recorded
    project = left
    if place == "only its source":
        project = Project(tmp_path / "laptop", **left.settings)
        shutil.copy(left.folder / "agent.py", project.folder)
    before = snapshot(left.folder), snapshot(project.folder)
    replayed = project.cli("replay", done.trace, "--", "python", "agent.py")
    assert "exactly" in replayed.stderr and replayed.stdout == done.stdout
    assert (snapshot(left.folder), snapshot(project.folder)) == before


def test_an_edited_prompt_diverges_unless_the_recorded_files_are_asked_for(recorded, tmp_path):
    left, done = recorded
    project = Project(tmp_path / "laptop", **left.settings)
    shutil.copy(left.folder / "agent.py", project.folder)
    project.write("prompt.txt", "Break the tests.")
    diverged = project.cli("replay", done.trace, "--", "python", "agent.py", status=None)
    assert "diverged at step 1" in diverged.stderr and "prompt.txt has changed" in diverged.stderr
    kept = tmp_path / "kept"
    options = "--files", "recorded", "--keep-files", kept
    assert "exactly" in project.cli("replay", done.trace, *options, "--", "python", "agent.py").stderr
    files = {str(path.relative_to(kept)): path.read_text() for path in kept.rglob("*") if path.is_file()}
    assert files == {
        "repo/calc.py": "def add(a, b):\n    return a + b\n",
        "repo/docs/fix.md": "Added, not subtracted.",
    }
