"""Keying and storing look at the program's values, and leave them as they were."""

import argparse
import collections
import copy
import dataclasses
import functools
import gc
import io
import sqlite3
import threading
import types
from collections.abc import Mapping
from contextlib import closing

import httpx
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from otel_replay._codec import dumps, key, loads
from otel_replay._redaction import Redactor, Rules


def look_at(value):
    """Do all that a recording does with a tool's argument or result, bare and inside other values."""
    for whole in (value, {"in": [value, (value,)]}, types.SimpleNamespace(field=value)):
        for stored in (key(whole), key(whole, loaded=True), dumps(whole)):
            Redactor(Rules()).data(stored)


class Countdown:
    def __init__(self):
        self.left = [3, 2, 1]

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (n for n in (1, 2, 3)),
        lambda: iter([1, 2, 3]),
        lambda: map(int, "123"),
        lambda: iter({1: 0, 2: 0, 3: 0}),
        Countdown,
    ],
)
def test_an_iterator_keeps_all_its_items(make):
    items = make()
    assert next(items) == 1
    look_at(items)
    assert list(items) == [2, 3]


async def test_an_async_generator_and_a_coroutine_are_not_started():
    started = []

    async def items():
        started.append("items")
        yield 1

    async def result():
        started.append("result")
        return 2

    generator, coroutine = items(), result()
    look_at([generator, coroutine])
    assert started == []
    assert ([item async for item in generator], await coroutine) == ([1], 2)


def test_a_file_stays_open_at_its_place(tmp_path):
    (tmp_path / "lines").write_text("one\ntwo\n")
    with open(tmp_path / "lines") as text, open(tmp_path / "lines", "rb") as binary:
        files = [text, binary, io.StringIO("one\ntwo\n"), io.BytesIO(b"one\ntwo\n")]
        for file in files:
            next(file)
        look_at(files)
        assert [file.read() for file in files] == ["two\n", b"two\n"] * 2


def test_a_cursor_keeps_its_rows():
    with closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute("select 1 union select 2")
        look_at([database, cursor])
        assert cursor.fetchall() == [(1,), (2,)]


def test_a_streamed_response_is_not_read():
    response = httpx.Response(200, content=iter([b"a", b"b"]))
    look_at(response)
    assert list(response.iter_raw()) == [b"a", b"b"]


def test_an_orm_instance_a_query_and_a_result_run_no_statement():
    class Base(orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        buyer_id = orm.mapped_column(sa.ForeignKey("buyers.id"))

    class Buyer(Base):
        __tablename__ = "buyers"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        story = orm.mapped_column(sa.String, deferred=True)
        orders = orm.relationship(Order)

    engine, statements = sa.create_engine("sqlite://"), []
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        expired = Buyer(id=1, orders=[Order()])
        session.add_all([expired, Buyer(id=2)])
        session.commit()
        loaded, result = session.get(Buyer, 2), session.execute(sa.select(Order.id))
        session.add(pending := Buyer(id=3))
        unloaded = [sa.inspect(buyer).unloaded for buyer in (expired, loaded)]
        sa.event.listen(engine, "before_cursor_execute", lambda *args: statements.append(args[2]))

        look_at([expired, loaded, pending, result, session.query(Buyer), session])

        assert statements == []
        assert [sa.inspect(buyer).unloaded for buyer in (expired, loaded)] == unloaded
        assert (list(session.new), list(session.dirty), result.all()) == ([pending], [], [(1,)])
    engine.dispose()


def test_a_librarys_tangle_of_objects_is_given_up_at_its_first_unstorable_part():
    nodes = [argparse.Namespace(lock=threading.Lock()) for _ in range(30)]
    for node in nodes:
        node.neighbours = nodes[:]
    omitted = []
    dumps(nodes[0], omitted)
    assert omitted == ["argparse.Namespace"]


def test_a_defaultdict_gains_no_key():
    made = []
    counts = collections.defaultdict(lambda: made.append("called"), a=1)
    chain = collections.ChainMap(counts, {"b": 2})
    look_at([counts, chain, types.MappingProxyType(counts), types.MappingProxyType(chain)])
    assert (counts, made) == ({"a": 1}, [])


def test_properties_are_not_computed():
    computed = []

    @dataclasses.dataclass
    class Page:
        url: str

        @functools.cached_property
        def body(self):
            computed.append("body")

        @property
        def title(self):
            computed.append("title")

    page = Page("/")
    look_at(page)
    assert (computed, vars(page)) == ([], {"url": "/"})


class OneShot(Mapping):
    def __init__(self, **items):
        self.left = items

    def __getitem__(self, name):
        return self.left.pop(name)

    def __iter__(self):
        return iter(list(self.left))

    def __len__(self):
        return len(self.left)


class OneShotDict(dict):
    def __getitem__(self, name):
        return self.pop(name)


@pytest.mark.parametrize("cls", [OneShot, OneShotDict])
def test_a_mapping_that_gives_each_item_once_still_has_them(cls):
    messages = cls(hello=1, bye=2)
    look_at([messages, types.MappingProxyType(messages), collections.ChainMap(messages), messages.items()])
    assert (messages["hello"], messages["bye"]) == (1, 2)


@pytest.mark.parametrize("cls", [dict, collections.OrderedDict, collections.Counter, collections.ChainMap])
def test_a_read_only_view_of_an_ordinary_mapping_is_stored(cls):
    assert loads(dumps(types.MappingProxyType(cls({"a": 1})))) == {"a": 1}


def watched(base, calls):
    """A subclass of `base` that notes every use of an instance."""

    def noting(name):
        def method(self, *args):
            calls.append(name)
            if not hasattr(base, name):
                raise AttributeError(name)
            return getattr(base, name)(self, *args)

        return method

    special = "getattr getattribute repr str format eq hash bool len iter getitem contains reduce_ex getstate"
    names = [*(f"__{name}__" for name in special.split()), "keys", "items", "values", "copy"]
    return type("Watched", (base,), {name: noting(name) for name in names})


@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (object, ()),
        *((cls, ([1],)) for cls in (list, tuple, set, frozenset, collections.deque, bytes, bytearray)),
        *((cls, ({"a": 1},)) for cls in (dict, collections.OrderedDict)),
        *((cls, ("1",)) for cls in (str, int, float)),
        (collections.defaultdict, (list, {"a": 1})),
    ],
)
def test_no_method_of_the_programs_own_class_runs(base, arguments):
    calls = []
    value = watched(base, calls)(*arguments)
    calls.clear()
    look_at(value)
    assert calls == []


def test_keying_an_exception_does_not_print_its_arguments():
    calls = []
    key(KeyError(watched(object, calls)()))
    assert calls == []


def test_a_lazy_proxy_is_not_loaded():
    loaded = []

    class Lazy:
        __class__ = property(lambda self: loaded.append("class") or Lazy)
        __dict__ = property(lambda self: loaded.append("dict") or {})

    class Job:
        settings = close = Lazy()

        def __init__(self):
            self.settings = {}

    look_at([Lazy(), Job()])
    assert loaded == []


def test_arrays_stay_views_of_the_same_memory():
    whole = np.arange(4000).reshape(2, -1)
    views = [whole.T, whole[:, ::2], whole.view("M8[s]"), np.broadcast_to(whole[0], (3, 2000))]
    before = [(view.strides, str(view.flags), view.tolist()) for view in views]
    look_at(views)
    assert [(view.strides, str(view.flags), view.tolist()) for view in views] == before
    assert all(np.shares_memory(view, whole) for view in views)


def test_no_hold_on_a_buffer_is_kept():
    numbers, data, stream = np.arange(4), bytearray(b"ab"), io.BytesIO(b"ab")
    gc.disable()
    try:
        for buffer in (numbers, data, stream):
            look_at(buffer)
        numbers.resize(6)
        data.extend(b"c")
        stream.truncate(1)
    finally:
        gc.enable()
    assert (len(numbers), data, stream.getvalue()) == (6, b"abc", b"a")


def test_a_frame_and_its_slices_keep_their_values():
    numbers = np.arange(3.0)
    columns = {
        "n": numbers,
        "text": pd.array(["a", None, "c"], "string"),
        "count": pd.array([1, None, 3], "Int64"),
        "kind": pd.Categorical(["x", None, "x"]),
        "at": pd.date_range("2026-01-01", periods=3, tz="Europe/Oslo"),
    }
    frame = pd.DataFrame(columns, copy=False)
    before = copy.deepcopy(frame)
    look_at([frame, frame[1:], frame["text"], frame.groupby("n"), frame.index])
    pd.testing.assert_frame_equal(frame, before)
    assert np.shares_memory(frame["n"].to_numpy(), numbers) and numbers.flags.writeable
