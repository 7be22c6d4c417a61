"""Which files are the program's own, and requests that name the project's folder."""

import pytest

from support.programs import Project
from support.provider import Provider

ASK = """
import json, os, urllib.request

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": str(text)}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
COMMAND = "--", "python", "agent.py"
PYTEST = "-m", "pytest", "-p", "otel_replay.pytest_plugin"


@pytest.fixture(scope="module")
def provider():
    def answer(request):
        message = {"role": "assistant", "content": "See early.md and late.md."}
        return {"id": "c", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}

    with Provider(answer) as server:
        yield server


def project_with(folder, provider, files):
    project = Project(folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **provider.env)
    for name, text in {"model.py": ASK, **files}.items():
        project.write(name, text)
    return project


def test_a_file_that_is_read_and_written_through_one_opening_comes_from_the_tape(tmp_path, provider):
    source = """
        import os
        for name, mode in [("update", "r+"), ("update", "r+"), ("append", "a+"), ("new", "a+")]:
            with open(name, mode) as file:
                file.seek(0), print(name, repr(file.read()))
                mode == "r+" and file.seek(0), file.write("written by the run")
        descriptor = os.open("descriptor", os.O_RDWR)
        print(os.read(descriptor, 100), os.write(descriptor, b"!"))
    """
    files = {"agent.py": source}
    project = project_with(
        tmp_path / "server", provider, files | dict.fromkeys(("update", "append", "descriptor"), "old")
    )
    recorded = project.cli("run", *COMMAND)
    for place in project, project_with(tmp_path / "laptop", provider, files):
        done = place.cli("replay", recorded.trace, *COMMAND)
        assert done.stdout == recorded.stdout and "exactly" in done.stderr


def test_a_large_log_that_is_opened_to_read_too_may_have_grown(tmp_path, provider):
    files = {"agent.py": "with open('journal', 'a+') as file: file.write('more')", "journal": "x" * (2 << 20)}
    project = project_with(tmp_path, provider, files)
    assert "exactly" in project.cli("replay", project.cli("run", *COMMAND).trace).stderr


@pytest.mark.parametrize("edit", ["be kind, and never refund", pytest.param("no", marks=pytest.mark.full)])
def test_a_call_that_changes_no_content_hides_no_edit(tmp_path, provider, edit):
    source = """
        import os, pathlib, model
        pathlib.Path("touched").touch(), os.chmod("permitted", 0o600), open("appended", "a").close()
        open("empty", "a").close()
        texts = [pathlib.Path(name).read_text() for name in ("touched", "permitted", "appended", "empty")]
        os.utime("permitted", (1, 1))
        with open("updated", "r+") as file:
            print(*texts, file.read(), sep="|")
        model.ask(texts)
    """
    names = "touched", "permitted", "appended", "updated"
    project = project_with(
        tmp_path, provider, {"agent.py": source, "empty": ""} | dict.fromkeys(names, "be kind")
    )
    recorded = project.cli("run", *COMMAND)
    for name in (*names, "empty"):
        project.write(name, edit)
    fork = project.cli("replay", recorded.trace, "--fork-at", "1")
    assert fork.stdout == "|".join([edit] * 5) + "\n"
    for trace, options, done in (recorded.trace, ["--files", "recorded"], recorded), (fork.trace, [], fork):
        again = project.cli("replay", trace, *options, *COMMAND)
        assert again.stdout == done.stdout and "exactly" in again.stderr


def test_only_a_file_that_the_model_named_first_comes_from_the_tape_and_pytest_lists_it(tmp_path, provider):
    tests = """
        import pathlib, pytest, model

        @pytest.mark.replay(exact=True)
        def test_agent():
            model.ask(pathlib.Path("early.md").read_text())
            model.ask([pathlib.Path(name).read_text() for name in ("late.md", "state")])
            pathlib.Path("state").write_text("newer")
    """
    files = {"test_agent.py": tests} | dict.fromkeys(("early.md", "late.md", "state"), "old")
    project = project_with(tmp_path, provider, files)
    project.python(*PYTEST, "--replay-record=all")
    project.write("late.md", "new")
    listed = project.python(*PYTEST).stdout.partition("changed files that were read from the tape")[2]
    assert listed.count("test_agent: late.md has changed") == listed.count("test_agent: state has") == 1
    project.write("early.md", "new")
    assert "early.md has changed, and was read as it is now" in project.python(*PYTEST, status=1).stdout


@pytest.mark.parametrize("has_base", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_marked_test_reads_its_fixtures_temporary_files_as_they_are(tmp_path, provider, has_base):
    tests = """
        import pathlib, tempfile, pytest, model

        @pytest.fixture
        def paths(tmp_path):
            with tempfile.TemporaryDirectory() as folder:
                paths = [tmp_path / "tone", pathlib.Path(folder, "tone")]
                paths[0].write_text(pathlib.Path("tone").read_text()), paths[1].write_text("fixed")
                yield paths

        @pytest.mark.replay(exact=True)
        def test_agent(paths):
            model.ask([(path.resolve().read_text(), path.with_name("none").exists()) for path in paths])
    """
    project = project_with(tmp_path / "project", provider, {"test_agent.py": tests, "tone": "kind"})
    project.settings["TMPDIR"] = Project(tmp_path / "tmp").folder
    command = [*PYTEST, *[f"--basetemp={tmp_path}/base"] * has_base]
    project.python(*command, "--replay-record=all"), project.python(*command)
    project.write("tone", "rude")
    assert "diverged" in project.python(*command, status=1).stdout


@pytest.mark.parametrize(("then", "now"), [("app", "läptop"), ("app", "app/copy"), ("app/first", "app")])
def test_a_request_may_name_the_present_folder_for_the_recorded_one(tmp_path, provider, then, now):
    source = """
        import os, model
        here = os.path.dirname(__file__)
        model.ask(f"file_path:\\n{here}/data/a, in {os.getcwd()}.")
    """
    trace = project_with(tmp_path / then, provider, {"agent.py": source}).cli("run", *COMMAND).trace
    laptop, asked = project_with(tmp_path / now, provider, {"agent.py": source}), len(provider.requests)
    assert "exactly" in laptop.cli("replay", trace, *COMMAND).stderr
    laptop.write("agent.py", source.replace("/data/", "/other/"))
    assert "diverged" in laptop.cli("replay", trace, *COMMAND, status=3).stderr
    assert len(provider.requests) == asked


def test_a_file_outside_the_project_comes_from_the_tape_and_is_named_if_it_differs(tmp_path, provider):
    files = {"agent.py": "import pathlib\nprint(pathlib.Path('../prompt').read_text())"}
    project = project_with(tmp_path / "server", provider, files)
    (tmp_path / "prompt").write_text("old")
    trace = project.cli("run", *COMMAND).trace
    (tmp_path / "prompt").write_text("new")
    done = project.cli("replay", trace)
    assert done.stdout == "old\n" and "prompt has changed, and was read from the tape" in done.stderr


def test_an_added_file_is_seen_unless_a_recorded_run_made_it(tmp_path, provider):
    source = """
        import os, pathlib, subprocess, sys, model
        paths = [pathlib.Path(name) for name in ("AGENTS.md", "made", "later")]
        print([path.exists() and path.read_text() for path in paths], os.listdir("prompts"))
        subprocess.run(["touch", "made", *sys.argv[1:]]), model.ask("go")
    """
    project = project_with(tmp_path, provider, {"agent.py": source, "prompts/a": ""})
    trace = project.cli("run", *COMMAND).trace
    assert "is new" not in project.cli("replay", trace).stderr
    project.cli("run", *COMMAND, "later")
    project.write("AGENTS.md", "rules"), project.write("prompts/b", "")
    done = project.cli("replay", trace, "--fork-at", "2")
    assert done.stdout == "['rules', False, False] ['a']\n"
    assert "AGENTS.md is new" in done.stderr and "prompts/b is new" in done.stderr


def test_a_live_command_is_refused_a_file_that_only_the_overlay_has(tmp_path, provider):
    source = """
        import pathlib, subprocess, otel_replay

        @otel_replay.tool
        def run(command):
            return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

        pathlib.Path("made").write_text("old")
        print(run("cat made")), subprocess.run(["wc", "made"], capture_output=True)
    """
    project = project_with(tmp_path, provider, {"agent.py": source})
    fork = "replay", project.cli("run", *COMMAND).trace, "--fork-at", "1", "--live", "run"
    fork += "--live", "wc"
    assert project.cli(*fork).stdout == "old\n"
    project.write("agent.py", source.replace("old", "new"))
    assert "refused to start a command on made" in project.cli(*fork, status=3).stderr
    project.write("agent.py", source.replace("old", "new").replace("cat made", "true"))
    said = project.cli(*fork, status=3).stderr
    assert "refused to start a command on made" in said and "in run)" not in said
    project.write(
        "agent.py", source.replace("old", "new").replace("cat made", "true").replace('"made"]', '"agent.py"]')
    )
    assert "did not see what the replay wrote to made" in project.cli(*fork).stderr
    project.write("agent.py", source.replace("old", "new"))
    assert project.cli(*fork, "--allow", "files").stdout == "new\n"
