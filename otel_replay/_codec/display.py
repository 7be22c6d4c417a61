"""Stored values as plain data for people to read. No class is looked up or rebuilt."""

from __future__ import annotations

from typing import Any

import orjson

from otel_replay._codec.reader import entries, parse
from otel_replay._codec.tags import ID, TAG, has_tag
from otel_replay.errors import DamagedTape


def readable(data: bytes) -> Any:
    """Plain JSON data for the output of `dumps` or `key`. An object's class is under "__class__"."""
    tree = parse(data)
    try:
        return _plain(tree) if has_tag(data) else tree
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise DamagedTape(f"A stored value is malformed: {error!r:.200}") from None


def _plain(node: Any) -> Any:
    """Return a stored node without its tags."""
    if type(node) is str:
        return _text(node) if node.startswith(TAG) else node
    if type(node) is list:
        return [_plain(item) for item in node if not (type(item) is str and item.startswith(ID + " "))]
    if type(node) is not dict:
        return node
    if TAG in node:
        return _instance(node)
    return {_name(_plain(name)): _plain(item) for name, item in entries(node)}


def _name(key: Any) -> str:
    return key if type(key) is str else orjson.dumps(key).decode()


def _text(node: str) -> str:
    kind, _, text = node[len(TAG) :].partition(" ")
    if kind == "timedelta" and text.replace("-", "").replace(" ", "").isdigit():
        days, seconds, microseconds = map(int, text.split())
        return f"{days * 86400 + seconds + microseconds / 1e6}s"
    shown = {"latin1": f"<{len(text)} bytes>", "lacks": f"<{text}>", "ref": "<same as above>"}
    return shown.get(kind, text)


def _instance(node: dict[str, Any]) -> Any:
    """Return a stored instance as its content, with its class and fields where it has any."""
    kind = node[TAG]
    name = node.get("class", kind).rpartition(":")[2].rpartition("<locals>.")[2]
    content = _plain(node.get("items", node.get("value")))
    fields = _plain(node.get("fields", {}))
    if type(fields) is not dict:
        fields = {"fields": fields}
    if kind == "enum":
        return f"{name}.{content}"
    if kind == "mapped" and type(content) is dict:
        return {"__class__": name, **content.get("attributes", {})}
    if kind == "error" and type(content) is dict:
        if content.get("args") == [content.get("message")]:
            del content["args"]
        return {"__class__": name, "message": content.pop("message", None), **content, **fields}
    if type(extra := fields.get("__pydantic_extra__")) is dict:
        fields.update(extra)
    fields = {field: item for field, item in fields.items() if not field.startswith("__pydantic_")}
    if content is None:
        return {"__class__": name, **fields}
    return {"__class__": name, "value": content, **fields} if fields else content
