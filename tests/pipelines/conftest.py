import pytest

from support.traces import record_agent


@pytest.fixture(autouse=True)
def no_waiting(store, monkeypatch):
    monkeypatch.setenv("OTEL_REPLAY_SOURCE_WAIT", "0")


@pytest.fixture(scope="session")
def good(tmp_path_factory):
    return record_agent(tmp_path_factory.mktemp("good"))


@pytest.fixture(scope="session")
def bad(tmp_path_factory, good):
    """A later run, which failed."""
    return record_agent(tmp_path_factory.mktemp("bad"), None, "openai", "fail")
