"""Kinds for numpy and pandas, which are used only where the program has imported them."""

from __future__ import annotations

import base64
import re
import sys
from typing import Any

from otel_replay._codec.kinds import Kind, add
from otel_replay._codec.tags import expect

# Up to this many numbers are listed, for people to read. More are packed, which is far quicker.
_LISTED = 1024
# A tape may ask for wide, empty strings; this keeps that from filling the memory.
_MAX_BYTES = 1 << 30
_PANDAS_DTYPE = re.compile(r"str|string|boolean|U?Int\d+|Float\d+")


def _numpy() -> Any:
    return sys.modules["numpy"]


def _pandas() -> Any:
    return sys.modules["pandas"]


def _array_parts(array: Any) -> dict[str, Any]:
    """Take an array apart into its dtype, its shape and its data in the form that suits the dtype."""
    dtype, flat = array.dtype, array.ravel()
    parts: dict[str, Any] = {"dtype": dtype.str, "shape": list(array.shape)}
    if dtype.names:
        parts["columns"] = {name: array[name] for name in dtype.names}
    elif dtype.kind in "mM":
        parts["data"] = flat.astype("int64").tolist()
    elif dtype.char in "gG" or (dtype.kind in "biufc" and dtype.itemsize > 1 and array.size > _LISTED):
        parts["packed"] = base64.b64encode(flat.tobytes()).decode()
    elif dtype.kind == "V" or (dtype.kind in "biu" and array.size > _LISTED):
        # An array of bytes may be text, which redaction has to see.
        parts["bytes"] = flat.tobytes()
    else:
        parts["data"] = flat.tolist()
        if dtype.kind == "T":
            parts["dtype"] = "T"
    return parts


def _make_array(_: Any, parts: dict[str, Any]) -> Any:
    """Build an array from what `_array_parts` gave, refusing sizes and items that no array had."""
    numpy, shape = _numpy(), expect(list, parts["shape"])
    if "columns" in parts:
        columns = parts["columns"].items()
        dtype = numpy.dtype([(name, column.dtype, column.shape[len(shape) :]) for name, column in columns])
        array = numpy.empty(next(iter(columns))[1].shape[: len(shape)], dtype)
        for name, column in columns:
            array[name] = column
        return array
    dtype = numpy.dtype(expect(str, parts["dtype"]))
    if "data" not in parts:
        raw = base64.b64decode(parts["packed"], validate=True) if "packed" in parts else parts["bytes"]
        return numpy.frombuffer(raw, dtype).reshape(shape).copy()
    data = expect(list, parts["data"])
    if dtype.itemsize * len(data) > _MAX_BYTES:
        raise ValueError("the array is too large")
    if dtype.kind == "O":
        return numpy.fromiter(data, object, len(data)).reshape(shape)
    if any(type(item) not in (bool, int, float, complex, str, bytes) for item in data):
        raise TypeError("the array's items are not scalars")
    return numpy.array(data, "int64" if dtype.kind in "mM" else dtype).astype(dtype).reshape(shape)


def _scalar_parts(scalar: Any) -> dict[str, Any]:
    return _array_parts(_numpy().asarray(scalar))


def _column(values: Any) -> dict[str, Any]:
    """The values of a Series or Index, with their dtype."""
    dtype = values.dtype
    if isinstance(dtype, _numpy().dtype):
        return {"array": values.to_numpy()}
    if dtype.name == "category":
        return {"codes": values.array.codes, "categories": dtype.categories, "ordered": dtype.ordered}
    if getattr(dtype, "tz", None):
        return {"utc": values.array.tz_convert(None).to_numpy(), "zone": dtype.tz}
    if dtype.name.startswith("period"):
        return {"periods": values.array.asi8, "freq": values.array.freqstr}
    if not _PANDAS_DTYPE.fullmatch(dtype.name):
        raise TypeError(dtype)
    return {"dtype": dtype.name, "data": values.array.to_numpy(object, na_value=None).tolist()}


def _make_column(parts: dict[str, Any]) -> Any:
    """Build the values of a Series or Index from what `_column` gave."""
    pandas = _pandas()
    if "array" in parts:
        return parts["array"]
    if "codes" in parts:
        return pandas.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
    if "utc" in parts:
        return pandas.array(parts["utc"]).tz_localize("UTC").tz_convert(_zone(parts["zone"]))
    if "periods" in parts:
        return pandas.PeriodIndex.from_ordinals(parts["periods"], freq=parts["freq"]).array
    if not _PANDAS_DTYPE.fullmatch(parts["dtype"]):
        raise TypeError(parts["dtype"])
    return pandas.array(expect(list, parts["data"]), parts["dtype"])


def _zone(zone: Any) -> Any:
    # Given text, pandas would have dateutil open it as a file.
    if isinstance(zone, str):
        raise TypeError(zone)
    return zone


def _make_series(cls: Any, parts: dict[str, Any]) -> Any:
    values = _make_column(parts["values"])
    return cls(values, index=parts["index"], name=parts["name"], dtype=values.dtype)


def _frame_parts(frame: Any) -> dict[str, Any]:
    # Each column is under its name, where redaction looks for it.
    data = [{str(name): _column(column)} for name, column in frame.items()]
    return {"columns": frame.columns, "index": frame.index, "data": data, "attrs": frame.attrs}


def _make_frame(cls: Any, parts: dict[str, Any]) -> Any:
    columns = [_make_column(column) for one in parts["data"] for column in one.values()]
    series = {at: _pandas().Series(column, dtype=column.dtype) for at, column in enumerate(columns)}
    frame = cls(series, index=range(len(parts["index"])))
    frame.index, frame.columns, frame.attrs = parts["index"], parts["columns"], parts["attrs"]
    return frame


def _index_parts(index: Any) -> dict[str, Any]:
    freq = None if index.dtype.name.startswith("period") else getattr(index, "freqstr", None)
    return {"name": index.name, "values": _column(index), "freq": freq}


def _make_index(cls: Any, parts: dict[str, Any]) -> Any:
    values = _make_column(parts["values"])
    index = _pandas().Index(values, dtype=values.dtype, name=parts["name"], tupleize_cols=False)
    return cls(index, freq=parts["freq"]) if parts["freq"] else index


def _make_timestamp(cls: Any, parts: list[Any]) -> Any:
    moment = cls(parts[0])
    return moment if parts[1] is None else moment.tz_localize("UTC").tz_convert(_zone(parts[1]))


def _of_pandas(name: str, make: Any, value: Any = None) -> Kind:
    return Kind(f"pandas.{name}", f"pandas:{name}", make, value)


_SCALARS = (
    "bool int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong float16 float32 float64 "
    "longdouble complex64 complex128 clongdouble str_ bytes_ void datetime64 timedelta64"
)

add(
    Kind("ndarray", "numpy:ndarray", _make_array, _array_parts),
    *(
        Kind(f"numpy.{name}", f"numpy:{name}", lambda cls, parts: _make_array(cls, parts)[()], _scalar_parts)
        for name in _SCALARS.split()
    ),
    _of_pandas("DataFrame", _make_frame, _frame_parts),
    _of_pandas("Series", _make_series, lambda s: {"name": s.name, "index": s.index, "values": _column(s)}),
    *(
        _of_pandas(f"{name}Index", _make_index, _index_parts)
        for name in ("", "Datetime", "Timedelta", "Categorical", "Period")
    ),
    _of_pandas(
        "RangeIndex",
        lambda cls, parts: cls(*parts[:3], name=parts[3]),
        lambda index: [index.start, index.stop, index.step, index.name],
    ),
    _of_pandas(
        "MultiIndex",
        lambda cls, parts: cls(parts["levels"], parts["codes"], names=parts["names"]),
        lambda index: {"names": list(index.names), "levels": list(index.levels), "codes": list(index.codes)},
    ),
    _of_pandas("Timestamp", _make_timestamp, lambda moment: [moment.asm8, moment.tzinfo]),
    _of_pandas("Timedelta", lambda cls, span: cls(span), lambda span: span.asm8),
    Kind("pandas.NA", "pandas._libs.missing:NAType", lambda *_: _pandas().NA),
    Kind("pandas.NaT", "pandas._libs.tslibs.nattype:NaTType", lambda *_: _pandas().NaT),
)
