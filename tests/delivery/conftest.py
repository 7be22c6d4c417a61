import pytest

from otel_replay._storage.store import Store
from support.delivery import Receiver


@pytest.fixture
def receiver(tmp_path):
    with Receiver(tmp_path / "received") as server:
        yield server


@pytest.fixture
def default_store(tmp_path, monkeypatch):
    """No store is named, so a program with an exporter stores only what it must."""
    monkeypatch.delenv("OTEL_REPLAY_STORE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Store()
