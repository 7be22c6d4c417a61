"""Our patches beside other people's, and on modules that are still being imported."""

import importlib
import inspect
import itertools
import sys
import threading
from unittest import mock

import pytest
import wrapt

import otel_replay
from otel_replay._boundary import Patcher, untracked


def unwrap(owner, name):
    """What `uninstrument()` of an OpenTelemetry instrumentor comes down to."""
    if isinstance(outermost := getattr(owner, name), wrapt.BoundFunctionWrapper):
        setattr(owner, name, outermost.__wrapped__)


def labelled(label):
    return lambda wrapped, instance, args, kwargs: {label, *wrapped(*args, **kwargs)}


@pytest.fixture
def client():
    class Client:
        def send(self, body, *, timeout=5):
            return set()

        @classmethod
        def build(cls, body):
            return set()

        @staticmethod
        def parse(body):
            return set()

        async def asend(self, body):
            return set()

    return Client


@pytest.mark.parametrize("on", list(itertools.permutations(["ours", "theirs"])))
@pytest.mark.parametrize("off", list(itertools.permutations(["ours", "theirs"])))
def test_an_opentelemetry_patch_and_ours_go_on_and_off_in_any_order(client, on, off):
    patch, original = Patcher("test"), vars(client)["send"]
    for who in on:
        wrap = patch.wrap if who == "ours" else wrapt.wrap_function_wrapper
        wrap(client, "send", labelled(who))
    left = set(on)
    for who in off:
        assert client().send("hi") == client.send(client(), "hi") == left
        if who == "ours":
            patch.undo()
        else:
            unwrap(client, "send")
        left.remove(who)
    assert vars(client)["send"] is original


@pytest.mark.parametrize("name", ["build", "parse"])
def test_a_class_or_static_method_that_wrapt_has_wrapped_can_be_patched(client, name):
    patch = Patcher("test")
    wrapt.wrap_function_wrapper(client, name, labelled("theirs"))
    patch.wrap(client, name, labelled("ours"))
    assert getattr(client, name)("hi") == getattr(client(), name)("hi") == {"ours", "theirs"}
    patch.undo()
    assert getattr(client, name)("hi") == {"theirs"}


@pytest.mark.parametrize("name", ["send", "build", "parse", "asend"])
def test_a_patched_method_has_its_signature_and_can_be_mocked_by_it(client, name):
    def looks():
        method = getattr(client(), name)
        with mock.patch.object(client, name, autospec=True) as fake:
            mocked = inspect.signature(fake), hasattr(fake, "assert_awaited")
        return inspect.signature(method), method.__name__, inspect.iscoroutinefunction(method), mocked

    before = looks()
    Patcher("test").wrap(client, name, labelled("ours"))
    assert looks() == before


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Imports a module that calls `halfway()` before it defines `send`."""
    (tmp_path / "slow_library.py").write_text("import sys\nsys.halfway()\nsend = 'defined'\n")
    monkeypatch.syspath_prepend(tmp_path)

    def load(halfway):
        monkeypatch.setattr(sys, "halfway", halfway, raising=False)
        return importlib.import_module("slow_library")

    yield load
    sys.modules.pop("slow_library", None)


@pytest.mark.parametrize("in_another_thread", [False, True])
def test_a_module_that_is_being_imported_is_patched_when_it_is_whole(library, in_another_thread):
    seen = []

    def register():
        Patcher("test").later("slow_library", lambda module, _: seen.append(module.send))

    def register_in_a_thread():
        thread = threading.Thread(target=register)
        thread.start()
        thread.join()

    module = library(register_in_a_thread if in_another_thread else register)
    assert seen == ["defined"]
    assert type(module.__spec__) is importlib.machinery.ModuleSpec


def test_a_module_whose_import_fails_is_patched_at_the_next_attempt(library):
    seen = []

    def fail():
        Patcher("test").later("slow_library", lambda module, _: seen.append(module.send))
        raise KeyError

    with pytest.raises(KeyError):
        library(fail)
    assert seen == []
    library(lambda: None)
    assert seen == ["defined"]


@pytest.mark.parametrize(
    ("outside_runs", "outside"),
    [(True, "wrapper"), (False, "original"), (lambda _: True, "wrapper"), (lambda _: False, "original")],
)
def test_a_wrapper_can_be_left_out_where_there_is_no_run(outside_runs, outside):
    class Shelf:
        def fetch(self):
            return "original"

    Patcher("shelf").wrap(Shelf, "fetch", lambda *_: "wrapper", outside_runs=outside_runs)
    with otel_replay.record():
        assert Shelf().fetch() == "wrapper"
        with untracked():
            assert Shelf().fetch() == outside
