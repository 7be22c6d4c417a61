"""Kinds for the builtins and the standard library.

Each goes through the base type's own methods, so that a subclass's overrides never run.
"""

from __future__ import annotations

import datetime
import gc
import os
import sys
import time
from collections import ChainMap, OrderedDict, defaultdict, deque
from types import MappingProxyType, SimpleNamespace
from typing import Any

from otel_replay._codec.kinds import Kind, add
from otel_replay._codec.tags import Missing, expect

# Held in a tuple because freezegun swaps these classes in every module's globals.
_CLOCK = (datetime.date, datetime.time, datetime.datetime)
_timedelta, _timezone = datetime.timedelta, datetime.timezone

# The only classes that are stored as values. Any other would let a forged tape plant a callable.
PLAIN_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (list, dict, set, frozenset, tuple, str, bytes, int, float, bool, deque, OrderedDict)
}


def _int_text(number: int) -> str:
    # Python refuses decimal text past a limit that can be set as low as 640 digits.
    return int.__repr__(number) if int.bit_length(number) <= 2000 else hex(number)


def _class_name(cls: type) -> str:
    if PLAIN_CLASSES.get(cls.__name__) is not cls:
        raise TypeError(cls)
    return cls.__name__


def _tuple_items(value: Any) -> Any:
    items = list(tuple.__iter__(value))
    names = getattr(type(value), "_fields", None)
    # A named tuple keeps each name beside its value, where redaction looks for it.
    return dict(zip(names, items, strict=True)) if type(names) is tuple else items


def _make_tuple(cls: Any, items: Any) -> Any:
    if type(items) is dict:
        items = [items[name] for name in cls._fields]
    return tuple.__new__(cls, expect(list, items))


def _in_order(base: Any, items: list[Any]) -> Any:
    """Find an order of insertion that makes a set iterate, and so print, as it did when recorded.

    Members whose hashes collide are placed by who came first, which a set doesn't remember.
    """
    if len(base(expect(list, items))) != len(items) or len(items) > 100:
        return items
    wanted = list(map(id, items))
    order = items
    for attempt in range(40):
        # A set made from a dict sizes its table up front, as a literal or a copy does.
        for source in (order, dict.fromkeys(order)):
            if list(map(id, base(source))) == wanted:
                return source
        order = [item for _, item in sorted((hash((attempt, at)), item) for at, item in enumerate(items))]
    return items


def _fill_ordered(target: Any, items: dict[Any, Any]) -> None:
    for name, item in items.items():
        OrderedDict.__setitem__(target, name, item)


def _proxied(proxy: Any) -> dict[Any, Any]:
    if not _reads_natively(proxy):
        raise TypeError("reading the mapping would run its own code")
    return dict(proxy)


def _reads_natively(mapping: Any) -> bool:
    """Tell whether going through `mapping` runs no code of the program's, which could load or use it up."""
    cls = type(mapping)
    if cls is MappingProxyType:  # it shows what it wraps only to the garbage collector
        return all(map(_reads_natively, gc.get_referents(mapping)))
    if cls is ChainMap:  # it looks each key up in each map, which would fill a defaultdict
        return all(type(each) is dict for each in mapping.maps)
    base = OrderedDict if issubclass(cls, OrderedDict) else dict
    names = ("keys", "__iter__", "__getitem__", "__getattribute__")
    return cls is defaultdict or all(getattr(cls, name, None) is getattr(base, name) for name in names)


def _make_defaultdict(cls: Any, factory: Any) -> Any:
    made = defaultdict.__new__(cls)
    defaultdict.__init__(made, factory if isinstance(factory, type | Missing) else None)
    return made


def _make_deque(cls: Any, maxlen: int | None) -> Any:
    made = deque.__new__(cls)
    deque.__init__(made, (), maxlen)
    return made


def _moment(base: Any, names: str) -> Kind:
    """A time or datetime is ISO text, with its zone and fold beside it where the text can't hold them."""

    def value(moment: Any) -> Any:
        zone = moment.tzinfo
        if not moment.fold and (zone is None or (type(zone) is _timezone and len(_zone_args(zone)) == 1)):
            return base.isoformat(moment)
        naive = base(*(getattr(moment, name) for name in names.split()))
        return {"local": naive.isoformat(), "zone": zone, "fold": moment.fold}

    def make(cls: Any, stored: Any) -> Any:
        plain = type(stored) is str
        parsed = base.fromisoformat(stored if plain else stored["local"])
        zone, fold = (parsed.tzinfo, 0) if plain else (stored["zone"], stored["fold"])
        return base.__new__(cls, *(getattr(parsed, name) for name in names.split()), zone, fold=fold)

    return Kind(base.__name__, base, make, value, text=True, base=True)


def _zone_args(zone: Any) -> list[Any]:
    return list(zone.__getinitargs__())


def _make_date(cls: Any, text: str) -> Any:
    day = _CLOCK[0].fromisoformat(text)
    return _CLOCK[0].__new__(cls, day.year, day.month, day.day)


def _zone_key(zone: Any) -> Any:
    return expect(str, zone.key)


def _decimal() -> Any:
    return sys.modules["decimal"].Decimal


def _stream(name: str) -> Kind:
    def make(cls: Any, stored: list[Any]) -> Any:
        made = cls(stored[0])
        made.seek(stored[1])
        return made

    return Kind(name, f"io:{name}", make, lambda stream: [stream.getvalue(), stream.tell()])


def _record(name: str, home: type) -> Kind:
    return Kind(name, home, lambda cls, parts: cls(*parts), lambda record: list(record.__reduce__()[1]))


def _make_sqlite_row(cls: Any, columns: list[dict[str, Any]]) -> Any:
    # A Row takes its names from a cursor, and only a query gives a cursor names.
    names = ",".join('0 AS "{}"'.format(name.replace('"', '""')) for column in columns for name in column)
    scratch = sys.modules["sqlite3"].Connection(":memory:")
    try:
        return cls(scratch.execute(f"SELECT {names}"), tuple(v for c in columns for v in c.values()))
    finally:
        scratch.close()


def _flat_view(view: memoryview) -> bytes:
    if view.format != "B" or view.ndim != 1:
        raise TypeError(view.format)
    return view.tobytes() if view.readonly else bytearray(view)  # type: ignore[return-value]


OBJECT = Kind("object", object, lambda cls, _: object.__new__(cls), base=True)

add(
    OBJECT,
    Kind(
        "str", str, lambda cls, text: str.__new__(cls, expect(str, text)), str.__str__, text=True, base=True
    ),
    Kind("int", int, lambda cls, text: int.__new__(cls, text, 0), _int_text, text=True, base=True),
    Kind("float", float, float.__new__, float.__repr__, text=True, base=True),
    Kind("complex", complex, complex.__new__, complex.__repr__, text=True, base=True),
    Kind(
        "bytes", bytes, lambda cls, data: bytes.__new__(cls, expect(bytes, data)), bytes.__bytes__, base=True
    ),
    Kind(
        "bytearray",
        bytearray,
        lambda cls, _: bytearray.__new__(cls),
        items=lambda data: bytes(memoryview(data)),
        fill=bytearray.extend,
        base=True,
    ),
    Kind("memoryview", memoryview, lambda cls, data: cls(data), _flat_view),
    Kind("tuple", tuple, _make_tuple, _tuple_items, base=True),
    Kind("list", list, lambda cls, _: list.__new__(cls), items=list.copy, fill=list.extend, base=True),
    Kind(
        "dict",
        dict,
        lambda cls, _: dict.__new__(cls),
        items=lambda mapping: dict(dict.items(mapping)),
        fill=dict.update,
        base=True,
    ),
    Kind(
        "set",
        set,
        lambda cls, _: set.__new__(cls),
        items=lambda members: list(set.__iter__(members)),
        fill=lambda target, items: set.update(target, _in_order(set, items)),
        base=True,
    ),
    Kind(
        "frozenset",
        frozenset,
        lambda cls, items: frozenset.__new__(cls, _in_order(frozenset, items)),
        lambda members: list(frozenset.__iter__(members)),
        base=True,
    ),
    Kind(
        "OrderedDict",
        OrderedDict,
        lambda cls, _: OrderedDict.__new__(cls),
        items=lambda mapping: dict(OrderedDict.items(mapping)),
        fill=_fill_ordered,
        base=True,
    ),
    Kind(
        "defaultdict",
        defaultdict,
        _make_defaultdict,
        vars(defaultdict)["default_factory"].__get__,
        lambda mapping: dict(dict.items(mapping)),
        dict.update,
        base=True,
    ),
    Kind(
        "deque",
        deque,
        _make_deque,
        vars(deque)["maxlen"].__get__,
        lambda queue: list(deque.__iter__(queue)),
        deque.extend,
        base=True,
    ),
    Kind("namespace", SimpleNamespace, lambda cls, _: SimpleNamespace.__new__(cls), base=True),
    Kind("mappingproxy", MappingProxyType, lambda cls, items: cls(expect(dict, items)), _proxied),
    Kind("dict_keys", type({}.keys()), lambda _, keys: dict.fromkeys(expect(list, keys)).keys(), list),
    Kind(
        "dict_values", type({}.values()), lambda _, items: dict(enumerate(expect(list, items))).values(), list
    ),
    Kind("dict_items", type({}.items()), lambda _, items: expect(dict, items).items(), dict),
    # Stored as text: as a list, a forged tape could pass off a huge range wherever items are expected.
    Kind(
        "range",
        range,
        lambda cls, text: cls(*map(int, text.split())),
        lambda r: f"{r.start} {r.stop} {r.step}",
        text=True,
    ),
    Kind("slice", slice, lambda cls, parts: cls(*expect(list, parts)), lambda s: [s.start, s.stop, s.step]),
    Kind("ellipsis", type(...), lambda *_: ..., lambda _: "...", text=True),
    Kind("type", type, lambda _, name: PLAIN_CLASSES[name], _class_name, text=True),
    Kind("date", _CLOCK[0], _make_date, _CLOCK[0].isoformat, text=True, base=True),
    _moment(_CLOCK[1], "hour minute second microsecond"),
    _moment(_CLOCK[2], "year month day hour minute second microsecond"),
    Kind(
        "timedelta",
        _timedelta,
        lambda cls, text: _timedelta.__new__(cls, *map(int, text.split())),
        lambda span: f"{span.days} {span.seconds} {span.microseconds}",
        text=True,
        base=True,
    ),
    Kind("timezone", _timezone, lambda cls, args: cls(*expect(list, args)), _zone_args),
    Kind("tzinfo", datetime.tzinfo, lambda cls, _: datetime.tzinfo.__new__(cls), base=True),
    Kind("ZoneInfo", "zoneinfo:ZoneInfo", lambda cls, name: cls(name), _zone_key, text=True),
    _record("struct_time", time.struct_time),
    _record("stat_result", os.stat_result),
    Kind(
        "Decimal",
        "decimal:Decimal",
        lambda cls, text: _decimal().__new__(cls, expect(str, text)),
        lambda number: _decimal().__str__(number),
        text=True,
        base=True,
    ),
    Kind(
        "Fraction",
        "fractions:Fraction",
        lambda cls, text: cls(*(int(part, 0) for part in text.split("/"))),
        lambda number: f"{_int_text(number.numerator)}/{_int_text(number.denominator)}",
        text=True,
    ),
    Kind("UUID", "uuid:UUID", lambda cls, text: cls(text), str, text=True),
    *(
        Kind(name, f"{module}:{name}", lambda cls, text: cls(text), str, text=True)
        for module, names in [
            ("pathlib", "PosixPath WindowsPath PurePosixPath PureWindowsPath"),
            ("ipaddress", "IPv4Address IPv6Address IPv4Network IPv6Network IPv4Interface IPv6Interface"),
        ]
        for name in names.split()
    ),
    Kind(
        "array",
        "array:array",
        lambda cls, parts: cls(parts[0], expect(list, parts[1])),
        lambda numbers: [numbers.typecode, numbers.tolist()],
    ),
    _stream("BytesIO"),
    _stream("StringIO"),
    Kind(
        "sqlite3.Row",
        "sqlite3:Row",
        _make_sqlite_row,
        lambda row: [{name: item} for name, item in zip(row.keys(), row, strict=True)],
    ),
)
