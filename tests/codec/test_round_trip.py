"""What tools return comes back exactly, with its types."""

import array
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import io
import ipaddress
import os
import pathlib
import sqlite3
import threading
import time
import types
import typing
import urllib.parse
import uuid
import zoneinfo

import attrs
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_replay._codec import dumps, loads, readable, register_codec
from otel_replay.errors import Unstorable, UsageError


def again(value):
    lacks = []
    data = dumps(value, lacks)
    assert lacks == []
    readable(data)
    return loads(data)


class Colour(enum.Enum):
    RED = 1


class Level(enum.StrEnum):
    HIGH = "high"


class Mode(enum.IntFlag):
    R = 1
    W = 2


class Point(typing.NamedTuple):
    x: int
    y: object


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    id: int
    lines: object = None


@dataclasses.dataclass
class Quote:
    close: float

    def __post_init__(self):
        self.close *= 2


@attrs.frozen
class User:
    name: str


class Name(str):
    def __new__(cls, first, last):
        made = super().__new__(cls, f"{first} {last}")
        made.last = last
        return made

    def __repr__(self):
        return f"Name({str(self)!r}, {self.last})"


class Shouting(dict):
    def __setitem__(self, name, value):
        raise AssertionError("ran the class's own code")

    items = __iter__ = keys = __setitem__


class Day(dt.datetime):
    pass


class Node:
    def __init__(self, parent=None):
        self.parent, self.children = parent, []

    @property
    def expensive(self):
        raise AssertionError("ran a property")


PARIS = zoneinfo.ZoneInfo("Europe/Paris")
VALUES = [
    {"z": 1, "a": 2},
    (1, [2, (3,)], ()),
    b"text",
    b"\xff\x00\x89PNG",
    bytearray(b"ab\xfe"),
    decimal.Decimal("1.500"),
    decimal.Decimal("-sNaN"),
    fractions.Fraction(-3, 7),
    complex(-0.0, float("inf")),
    [float("nan"), float("-inf"), -0.0, 1.0, 1e300],
    [2**90, -(2**63) - 1, 2**64 - 1, 2**64, -(7**1000)],
    ["\ud83d", "\ud83d\ude00", "\ufffd0041\udc80", {"\ud800": 1}],
    ["~!", "~!ref 1", {"~!": "tuple", "value": []}, {"~!id": 1}, ["~!id 1"], 'say "~!'],
    {1: "a", "1": "b", None: 0, (1, 2): 3, b"k": 1, "k": 2, 1.5: 2, Colour.RED: 1, Level.HIGH: 2},
    {float("nan"): 1, float("nan"): 2},
    dt.datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
    dt.datetime(2026, 1, 1, 0, 0, 0, 5, dt.timezone(dt.timedelta(hours=-5), "EST")),
    [dt.datetime(2026, 1, 1, tzinfo=dt.UTC), dt.datetime.min, dt.date.max, dt.time(1, 2, tzinfo=PARIS)],
    [dt.timedelta(-1, 2, 3), dt.time(1, fold=1), Day(2026, 1, 2, tzinfo=dt.UTC)],
    [uuid.UUID(int=5), pathlib.Path("/tmp/\udcff"), pathlib.PureWindowsPath("C:/a")],
    [ipaddress.ip_address("::1"), ipaddress.ip_network("10.0.0.0/8"), urllib.parse.urlparse("http://a/b")],
    [Colour.RED, Level.HIGH, Mode.R | Mode.W, Mode(0)],
    [Point(1, Point(2, None)), Order(1, [Order(2)]), Quote(1.5), User("ann"), Name("Ann", "Lee")],
    [collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), collections.Counter("abb")],
    [collections.deque([1, 2], maxlen=3), collections.ChainMap({"a": 1}), collections.UserList([1])],
    [{8, 0, 16, 24}, frozenset("abcdefg"), set()],
    [{"a": 1}.keys(), {"a": 1}.values(), {"a": 1}.items(), types.MappingProxyType({"a": 1})],
    [range(1, 9, 2), slice(None, 2), ..., types.SimpleNamespace(a=1), array.array("d", [1.5])],
    [time.gmtime(0), os.stat(__file__)],
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_types(value):
    back = again(value)
    assert type(back) is type(value)
    assert repr(back) == repr(value)
    assert dumps(back) == dumps(value)


hashables = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(exclude_categories=()) | st.sampled_from("~!\ufffd"))
    | st.sampled_from(["~!", "~!id", "~!at 0", "~!entry 1", "~!int 1", "~!id 1"])
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.fractions()
    | st.uuids()
    | st.datetimes(timezones=st.sampled_from([None, dt.UTC, PARIS]))
    | st.times()
    | st.timedeltas(),
    lambda inner: st.tuples(inner, inner) | st.builds(Order, inner) | st.builds(Point, inner, inner),
    max_leaves=3,
)
values = st.recursive(
    hashables | st.floats() | st.complex_numbers(),
    lambda inner: (
        st.lists(inner)
        | inner.map(lambda shared: [shared, (shared,)])
        | st.dictionaries(hashables, inner)
        | st.dictionaries(hashables, inner).map(collections.OrderedDict)
        | st.builds(Order, inner, inner)
    ),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(values)
def test_any_mix_of_values_comes_back(value):
    assert repr(again(value)) == repr(value)


def test_plain_data_is_stored_as_itself():
    value = {"z": [1, 2.5, None, True], "a": {"$ref": "#/x", "text": "caf\u00e9 ~ !"}}
    assert dumps(value) == orjson.dumps(value)


def test_sets_print_as_they_did():
    sets = [{f"{word}{n}" for word in "abcd"} for n in range(100)]
    assert sum(repr(again(each)) == repr(each) for each in sets) >= 98


def test_shared_parts_stay_shared_and_cycles_close():
    row, root = {"n": 1}, Node()
    root.children.append(Node(root))
    looped = ([],)
    looped[0].append(looped)
    rows, tree, loop = again([[row, row], root, looped])
    assert rows[0] is rows[1]
    assert tree.children[0].parent is tree
    assert loop[0][0][0] is loop[0]


def test_a_value_that_doubles_at_each_level_stays_small():
    value = []
    for _ in range(60):
        value = [value, value]
    assert len(dumps(value)) < 3000


def test_a_subclass_is_stored_without_running_its_code():
    assert dict.copy(again(Shouting()) | {}) == {}
    assert list(dict.items(again(Shouting(a=1)))) == [("a", 1)]


def test_streams_and_rows_keep_their_place_and_names():
    stream = io.BytesIO(b"abc")
    stream.read(1)
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    row = database.execute('SELECT 1 AS id, 2 AS "a""b"').fetchone()
    database.close()
    assert again(stream).read() == b"bc" == stream.read()
    assert dict(again(row)) == {"id": 1, 'a"b': 2}


def test_a_local_class_is_found():
    @dataclasses.dataclass
    class Local:
        n: int

    assert again(Local(1)) == Local(1)


def test_two_local_classes_of_one_name_are_not_guessed_between():
    def make():
        class Twin:
            pass

        return Twin()

    first, second = make(), make()
    with pytest.raises(Unstorable, match="2 classes"):
        again(first)
    del first
    assert type(again(second)) is type(second)


def test_what_cannot_be_stored_is_named_and_left_untouched():
    numbers, lacks = (n for n in range(3)), []
    data = dumps({"ok": 1, "numbers": numbers, "lock": threading.Lock()}, lacks)
    assert lacks == ["generator", "_thread.lock"]
    assert list(numbers) == [0, 1, 2]
    assert readable(data) == {"ok": 1, "numbers": "<generator>", "lock": "<_thread.lock>"}
    with pytest.raises(Unstorable, match=r"generator.*register_codec"):
        loads(data)


def test_nesting_past_the_limit_is_reported():
    value, lacks = [], []
    for _ in range(199):
        value = [value]
    assert again(value) == value
    for _ in range(5000):
        value = Order(1, (value,))
    with pytest.raises(Unstorable, match="nested more than 200"):
        loads(dumps(value, lacks))
    assert len(lacks) == 1


def test_a_defaultdict_with_its_own_factory_fails_only_when_that_is_needed():
    back = loads(dumps(collections.defaultdict(lambda: 5, a=1)))
    assert back["a"] == 1
    with pytest.raises(Unstorable, match="function"):
        back["b"]


def test_a_registered_codec_stores_what_could_not_be():
    class Handle:
        def __init__(self, name):
            self.name, self.lock = name, threading.Lock()

    class Special(Handle):
        pass

    register_codec(Handle, lambda handle: (handle.name,), lambda stored: Handle(*stored))
    assert [each.name for each in again([Handle("a"), Special("b")])] == ["a", "b"]
    with pytest.raises(UsageError, match="stored as JSON"):
        register_codec(dict, list, dict)


def test_a_codec_that_fails_does_not_reach_the_program():
    class Broken:
        pass

    register_codec(Broken, lambda _: 1 / 0, lambda _: None)
    lacks = []
    dumps([Broken()], lacks)
    assert lacks[0].endswith("Broken")
