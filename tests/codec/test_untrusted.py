"""A tape may be damaged or come from anyone. Loading one runs nothing and fails with our own errors."""

import collections
import contextlib
import dataclasses
import datetime as dt
import decimal
import random
import subprocess
import sys
import tempfile
import types

import orjson
import pytest

from otel_replay._codec import dumps, loads, readable
from otel_replay.errors import DamagedTape, LimitExceeded, Unstorable


def forged(cls, **fields):
    return orjson.dumps({"~!": "object", "class": cls, "fields": fields})


@dataclasses.dataclass
class Wary:
    n: int

    def __new__(cls, *args):
        raise AssertionError("ran the class's own code")

    __setattr__ = __setstate__ = __reduce__ = __reduce_ex__ = __post_init__ = __new__


def test_no_code_of_the_class_runs():
    assert loads(forged(f"{__name__}:Wary", n=1)).n == 1


def test_no_module_is_imported_even_lazily(monkeypatch):
    asked = []
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = asked.append
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    for name in ("tabnanny:NannyNag", "lazy:Thing"):
        with pytest.raises(Unstorable, match=r"no such class.*register_codec"):
            loads(forged(name))
    assert "Thing" not in asked
    assert "tabnanny" not in sys.modules


@pytest.mark.parametrize(
    "name",
    [
        f"{subprocess.__name__}:Popen",
        f"{tempfile.__name__}:TemporaryDirectory",
        "tempfile:_TemporaryFileCloser",
        "weakref:finalize",
        "functools:partial",
        "logging:FileHandler",
        "builtins:type",
        "os:getcwd",
    ],
)
def test_classes_that_act_on_the_machine_are_not_rebuilt(name):
    with pytest.raises(Unstorable):
        loads(forged(name))


def test_a_tape_cannot_name_a_factory():
    with pytest.raises(Unstorable):
        loads(b'{"~!":"defaultdict","value":"~!type Popen","items":{}}')["missing"]


def test_deep_or_exploding_data_is_refused():
    with pytest.raises(LimitExceeded):
        loads(b"[" * 100_000 + b"]" * 100_000)
    with pytest.raises(LimitExceeded):
        loads(b"[" * 900 + b'"~!bytes a"' + b"]" * 900)
    doubling = [{"~!": "tuple", "value": [], "~!id": 1}]
    doubling += [{"~!": "tuple", "value": [f"~!ref {n}"] * 2, "~!id": n + 1} for n in range(1, 60)]
    with pytest.raises(LimitExceeded):
        loads(orjson.dumps([doubling, {"~!": "set", "items": ["~!ref 60"]}]))


def test_damage_anywhere_gives_only_our_errors():
    shared = [1]
    value = [
        {1: shared, (2, b"x"): shared, "when": dt.datetime(2026, 1, 1, fold=1)},
        ExceptionGroup("g", [OSError(2, "no", "f")]),
        collections.defaultdict(list, a=[{1}, collections.deque([decimal.Decimal(1)]), range(3)]),
        types.SimpleNamespace(a=bytearray(b"a")),
    ]

    def places(node):
        for at in range(len(node)) if type(node) is list else node if type(node) is dict else ():
            yield node, at
            yield from places(node[at])

    draw, refused = random.Random(0), 0
    for _ in range(2000):
        tree, other = orjson.loads(dumps(value)), orjson.loads(dumps(value))
        (node, at), (source, there) = draw.choice(list(places(tree))), draw.choice(list(places(other)))
        node[at] = draw.choice([source[there], source[there], None, "~!", "~!ref 9", {"~!at 0": 1}, 10**15])
        data = orjson.dumps(tree)[: draw.choice([None] * 9 + [100])]
        with contextlib.suppress(DamagedTape):
            readable(data)
        try:
            loads(data)
        except (DamagedTape, Unstorable):
            refused += 1
    assert refused > 500
