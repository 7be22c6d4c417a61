"""The export worker, against a destination that the test controls. Its spans are plain numbers."""

import threading

import pytest

from otel_replay._deliver import worker as module
from otel_replay._deliver.worker import ExportWorker, QueuedSpan


class Worker(ExportWorker):
    linger = 3600  # so that only a full batch or a flush sends anything
    batch_spans, batch_bytes = 3, 100

    def __init__(self):
        super().__init__()
        self.batches, self.stored, self.answer = [], [], lambda: True

    def export(self, batch):
        taken = self.answer()
        if taken:
            self.batches.append([queued.span for queued in batch])
        return taken

    def queued(self, spans, weight=1):
        return [QueuedSpan(span, weight, self.stored.extend) for span in spans]


@pytest.fixture
def worker():
    made = Worker()
    yield made
    made.close()


@pytest.mark.parametrize(
    ("weight", "batches"),
    [(1, [[0, 1, 2], [3]]), (50, [[0, 1], [2, 3]]), (500, [[0], [1], [2], [3]])],
)
def test_spans_leave_in_order_in_batches_of_limited_count_and_size(worker, weight, batches):
    worker.enqueue(worker.queued(range(4), weight))
    assert worker.flush() and worker.idle
    assert (worker.batches, worker.stored) == (batches, [])


def test_a_span_leaves_without_a_flush(worker):
    worker.linger, left = 0, threading.Event()
    worker.enqueue(worker.queued([1]))
    worker.after_export(left.set)
    assert left.wait(60) and worker.batches == [[1]]


@pytest.mark.parametrize("answer", [lambda: False, lambda: 1 / 0], ids=["refuses", "raises"])
def test_what_the_destination_does_not_take_is_stored_before_the_callback(worker, answer):
    worker.answer, seen = answer, []
    worker.enqueue(worker.queued(range(7)))
    worker.after_export(lambda: seen.extend(worker.stored))
    worker.close()
    assert seen == list(range(7))


def test_what_does_not_fit_in_the_queue_is_stored(worker, monkeypatch):
    monkeypatch.setattr(module, "MOST_WAITING", 25)
    worker.enqueue(worker.queued(range(4), 10))
    assert worker.flush()
    assert (worker.batches, worker.stored) == ([[0, 1]], [2, 3])


def test_the_last_flush_stores_what_a_hanging_destination_holds_up(worker):
    released = threading.Event()
    worker.answer = released.wait
    worker.enqueue(worker.queued(range(5)))
    try:
        assert not worker.flush(patience=0.01) and worker.stored == []
        assert not worker.flush(last=True, patience=0.01)
        assert worker.stored == list(range(5))
    finally:
        released.set()


def test_a_backlog_is_read_only_a_batch_ahead(worker):
    backlog, unread = iter(worker.queued(range(9))), []
    worker.answer = lambda: unread.append(backlog.__length_hint__()) or True
    worker.enqueue_backlog(backlog)
    assert worker.flush() and unread == [6, 3, 0]


def test_closing_sends_the_rest_and_ends_the_thread(worker):
    before = set(threading.enumerate())
    worker.enqueue(worker.queued([1]))
    [thread] = set(threading.enumerate()) - before
    worker.close()
    assert worker.batches == [[1]] and not thread.is_alive()


def test_a_worker_with_nothing_to_send_is_not_settled_while_a_callback_waits(worker):
    called = []
    worker.after_export(lambda: called.append(True))
    assert worker.idle and not worker.settled

    assert worker.flush() and called == [True]
