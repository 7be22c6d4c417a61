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
