"""A tool's arguments: the key that matches them, and changes that the tool made to them."""

import collections
import dataclasses
import functools
import os
import subprocess
import sys
import threading

import httpx
import numpy as np
import pydantic

from otel_replay._codec import dumps, key, loads, readable, restore


class Query:
    def __init__(self, text):
        self.text = text

    @functools.cached_property
    def words(self):
        return self.text.split()


class Store:
    def __init__(self, calls):
        self.calls, self.lock = calls, threading.Lock()


@dataclasses.dataclass
class State:
    items: list
    client: object = None


class Cart(pydantic.BaseModel):
    items: list[str] = []
    total: int = 0


SCRIPT = """
import dataclasses, sys, threading
from otel_replay._codec import key
@dataclasses.dataclass
class Filter:
    tags: set
sys.stdout.buffer.write(key({"f": Filter({"a", "b", frozenset("cde")}), "lock": threading.Lock()}))
"""


def test_a_key_is_the_same_in_every_process_and_names_no_module():
    (only,) = {
        subprocess.check_output([sys.executable, "-c", SCRIPT], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert readable(only) == {"f": {"__class__": "Filter", "tags": ["a", "b", list("cde")]}, "lock": "<lock>"}


def test_data_is_keyed_by_its_value():
    row, used = [(1,)], Query("a b")
    assert used.words
    assert key([row, row]) == key([[(1,)], [(1,)]])
    assert key(used) == key(Query("a b")) != key(Query("c"))
    assert key(Cart(total=0)) == key(Cart()) != key(Cart(total=1))


def test_services_are_keyed_by_type_alone():
    graph = Query([Query(n) for n in range(1000)])
    with httpx.Client() as client:
        keyed = key({"store": Store(1), "state": State([1], client), "graph": graph})
    assert readable(keyed) == {
        "store": "<Store>",
        "state": {"__class__": "State", "items": [1], "client": "<Client>"},
        "graph": "<Query>",
    }


def test_cycles_and_doubling_values_get_a_key():
    cycle, doubling = [], []
    cycle.append(cycle)
    for _ in range(60):
        doubling = [doubling, doubling]
    assert key(cycle) == b'["~!ref cycle"]'
    assert len(key(doubling)) < 2_000_000


def test_an_argument_is_brought_to_its_later_state():
    for before, after in [
        ([1, 2], [2, 3, 4]),
        ({"a": 1, "b": 2}, {"b": 3, "c": 1}),
        ({1}, {2}),
        (bytearray(b"a"), bytearray(b"bc")),
        (collections.deque([1]), collections.deque([2, 1])),
        (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)),
        (Cart(), Cart(items=["tea"], total=3)),
        (np.zeros(2), np.ones(2)),
        (([1],), ([1, 2],)),
    ]:
        assert restore(before, loads(dumps(after)))
        assert dumps(before) == dumps(after)


def test_parts_that_the_program_holds_see_the_change():
    first, second, lock = {"n": 2}, {"n": 1}, threading.Lock()
    items = [first, second]
    state = State(items, lock)
    later = dumps(State([{"n": 1}, {"n": 2}, {"n": 3}], lock))
    assert restore(state, loads(later, partial=True))
    assert items == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert items[0] is second
    assert state.client is lock


def test_what_cannot_be_changed_in_place_is_reported():
    assert not restore((1,), (2,))
    assert not restore([1], {"a": 1})
    assert not restore(np.zeros(2), np.zeros(3))
    assert not restore([], loads(dumps([threading.Lock()]), partial=True))
