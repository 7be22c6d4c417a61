"""In a test that records its own tape, the test's environment wins and the tape fills in."""

from support.programs import Project

TESTS = """
    import os, pytest, otel_replay

    @otel_replay.tool
    def ask(model):
        return model

    @pytest.fixture
    def prepared(monkeypatch):
        if os.getenv("REPLAY_UNSET"):
            monkeypatch.delenv("SHOP_MODEL", raising=False)

    @pytest.mark.replay
    def test_model(prepared):
        ask(os.getenv("SHOP_MODEL"))
"""


def test_a_marked_test_is_steered_by_its_environment_and_passes_without_it(tmp_path):
    project = Project(tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    project.write("test_shop.py", TESTS)
    pytest = ("-m", "pytest", "-p", "otel_replay.pytest_plugin")
    project.python(*pytest, "--replay-record=all", SHOP_MODEL="large")
    project.python(*pytest)
    assert "small" in project.python(*pytest, status=1, SHOP_MODEL="small").stdout
    assert "diverged" in project.python(*pytest, status=1, REPLAY_UNSET=1).stdout


FOLDERS = """
    import os, pytest, otel_replay
    from pathlib import Path

    @otel_replay.tool
    def ask(prompt):
        return "done"

    def move(monkeypatch, folder):
        for name in ("work", "home"):
            (folder / name).mkdir(parents=True)
        monkeypatch.chdir(folder / "work")
        monkeypatch.setenv("HOME", str(folder / "home"))
        return folder

    def agent(folder):
        report = Path("report.md").resolve()
        report.write_text(ask(f"You are in {os.getcwd()}, and write to {report} or {Path.home()}/notes."))
        assert report == folder / "work/report.md" and report.read_text() == "done"
        assert Path.home() == Path(os.environ["HOME"]) == folder / "home"

    @pytest.fixture
    def folder(monkeypatch, tmp_path):
        return move(monkeypatch, tmp_path)

    @pytest.mark.replay(exact=True)
    def test_marked(folder):
        agent(folder)

    def test_in_one_process(folder, monkeypatch):
        with otel_replay.record() as run:
            agent(folder)
        for other in (move(monkeypatch, folder / name) for name in "ab"):
            with otel_replay.replay(run.trace_id) as player:
                agent(other)
            assert player.report.exact
"""


def test_a_test_that_recorded_its_tape_keeps_its_own_folders_and_its_prompts_still_match(tmp_path):
    project = Project(tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    project.write("test_shop.py", FOLDERS)
    pytest = ("-m", "pytest", "-p", "otel_replay.pytest_plugin")
    project.python(*pytest, "--replay-record=all", f"--basetemp={tmp_path / 'first'}")
    assert "2 passed" in project.python(*pytest, f"--basetemp={tmp_path / 'second'}").stdout
