"""One run's spans in the store, and in memory while the store can't be written."""

import pytest

from otel_replay._data.spans import Span
from otel_replay._deliver import buffer as module
from otel_replay._deliver.buffer import SpanBuffer
from otel_replay._storage.store import Store
from otel_replay._wire import spread

TRACE, RUN = "a" * 32, "b" * 16


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs"


def buffer_in(folder, cap=10**9):
    return SpanBuffer(Store(folder), cap, 1, TRACE, RUN)


def step(name, size=10):
    return spread(Span(TRACE, "c" * 16, RUN, name, 1, 2), ["0 " + "x" * size], 128, None)


def names(buffer):
    return [span.name for span in buffer.spans()]


def states(folder):
    return [path.name.split(".")[1] for path in folder.iterdir()]


def test_each_step_is_in_the_store_at_once_and_the_name_tells_the_outcome(folder):
    buffer = buffer_in(folder)
    buffer.add(step("one"))
    assert states(folder) == ["open"] and b'"one"' in next(folder.iterdir()).read_bytes()
    buffer.close(step("run"), "failed")
    assert states(folder) == ["failed"] and names(buffer) == ["one", "run"]


def test_spans_that_were_asked_for_can_be_read_after_the_file_is_gone(folder):
    buffer = buffer_in(folder)
    buffer.add(step("one"))
    earlier = buffer.spans()
    buffer.add(step("two"))
    buffer.discard()
    assert states(folder) == [] and [span.name for span in earlier] == ["one"]


def test_held_spans_reach_the_store_only_when_written(folder):
    buffer = buffer_in(folder)
    buffer.hold(step("one"))
    assert not folder.exists() and names(buffer) == ["one"]
    buffer.write()
    assert states(folder) == ["open"] and names(buffer) == ["one"]


def test_a_run_whose_export_failed_is_not_discarded(folder):
    buffer = buffer_in(folder)
    buffer.add(step("one"))
    buffer.keep_unexported(step("one"))
    buffer.discard(step("run"))
    assert states(folder) == ["ok"] and names(buffer) == ["one", "run"]


def test_spans_whose_export_fails_after_the_discard_are_stored_again(folder):
    buffer = buffer_in(folder)
    buffer.add(step("one") + step("two"))
    buffer.discard()
    buffer.keep_unexported(step("two"))
    assert states(folder) == ["ok"] and names(buffer) == ["two"]


def test_spans_wait_in_memory_until_the_store_can_be_written(folder):
    folder.write_text("in the way")
    buffer = buffer_in(folder)
    buffer.add(step("one"))
    folder.unlink()
    buffer.close(step("run"), "ok")
    assert states(folder) == ["ok"] and names(buffer) == ["one", "run"]


@pytest.mark.parametrize("limit", ["MOST_A_RUN", "MOST_IN_ALL"])
def test_past_a_memory_limit_the_run_is_cut_short_and_never_given_a_hole(folder, monkeypatch, limit):
    monkeypatch.setattr(module, limit, 1000)
    folder.write_text("in the way")
    buffer = buffer_in(folder)
    buffer.add(step("lost", 2000))
    folder.unlink()
    buffer.add(step("later"))
    assert names(buffer) == []


def test_a_run_stops_growing_at_the_stores_cap(folder):
    buffer = buffer_in(folder, cap=1000)
    buffer.add(step("large", 2000))
    buffer.add(step("later"))
    assert names(buffer) == ["large"]
