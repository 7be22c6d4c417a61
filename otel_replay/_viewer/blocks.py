"""What a message says, whichever provider's JSON it is in.

Providers nest the same few things (text, thoughts, calls, results, media) under different names, in
requests, answers and stream events alike. So there is one walk over tables of names, and no endpoints.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from zlib import crc32

from otel_replay._viewer.values import as_json, as_text, tidy


class Block(NamedTuple):
    """One thing that is said or done: a text, a thought, a call, a result, an image and so on."""

    role: str  # "system", "user", "assistant", "tool", ...; empty outside a conversation
    kind: str  # "text", "thinking", "call", "result", "media", "data", "stop", "error", "setting", ...
    text: str
    name: str = ""  # of a tool, an argument or a setting
    brief: str = ""  # says enough in place of `text`, unless all is asked for
    slot: int = -1  # which of a stream's parallel calls a fragment belongs to


_ROLES = {"model": "assistant", "chatbot": "assistant", "function": "tool"}
_THOUGHTS = ["thinking", "reasoning", "reasoning_content", "reasoningContent", "tool_plan", "summary"]
_INSIDE = [
    *("choices", "candidates", "generations", "completions", "results", "outputs", "output", "data"),
    *("contentBlockStart", "contentBlockDelta", "messageStop", "content_block", "item", "start", "delta"),
    *("message", "content", "parts", "guardContent", "reasoningText", "step_details"),
    *("text", "value", "refusal", "transcript", "completion", "generation", "outputText", "response"),
    "incomplete_details",
]
_CALLS = ["tool_calls", "function", "function_call", "functionCall", "toolUse", "custom", "code_interpreter"]
_RESULTS = ["functionResponse", "function_response", "toolResult", "tool_results"]
_STOPS = ["finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "completionReason"]
_ORDER = {name: n for n, name in enumerate([*_THOUGHTS, *_INSIDE, *_CALLS, *_RESULTS, *_STOPS, "reason"])}

_ARGUMENTS = ("arguments", "input", "args", "parameters", "partial_json", "action", "code")
_RETURNED = ("content", "output", "outputs", "response")
_MEDIA = {"image_url", "inlineData", "inline_data", "fileData", "file_data", "input_audio", "file_id"}
_MEDIA_TYPES = {"image", "document", "video", "file", "input_file"}
_UNSAID = {"cachePoint", "role"}
_CUT_SHORT = re.compile("length|max_|filter|guardrail|safety|refusal|recitation|prohibited|malformed", re.I)
_MEDIA_TYPE = re.compile(r'"(?:data:)?((?:image|audio|video|application|text)/[\w.+-]+)')
_ADDRESS = re.compile(r'"((?:https?|gs|s3)://[^"]{1,200})')
_DEEPEST = 16


def blocks(node: Any, role: str, depth: int = 0) -> list[Block]:
    """Return what `node` says, spoken by `role`. An element in no known form becomes a data block."""
    if isinstance(node, str):
        return [Block(role, "text", node)] if node else []
    if depth > _DEEPEST:
        return [Block(role, "data", as_json(node))]
    if isinstance(node, dict):
        return _object(node, role, depth + 1)
    found = []
    for each in node if isinstance(node, list) else ():
        known = isinstance(each, str) or (isinstance(each, dict) and each.keys() & (_ORDER.keys() | _UNSAID))
        found += blocks(each, role, depth + 1) or ([] if known else [Block(role, "data", as_json(each))])
    return found


def _object(node: dict[str, Any], role: str, depth: int) -> list[Block]:
    """Return the blocks of a JSON object, going by its type, its role and its fields' names."""
    form = _word(node.get("type"))
    if said := _word(node.get("role")).lower():
        role = _ROLES.get(said, said)
    if form.endswith(("tool_use", "_call")) or "partial_json" in node:
        return _calls(node, "" if form == "input_json_delta" else form, depth)
    if form.endswith(("tool_result", "_output")) or (said and role == "tool"):
        return _results(node.get("tool_results", node), depth)
    if form in _MEDIA_TYPES or node.keys() & _MEDIA or (len(node) == 1 and node.keys() & _MEDIA_TYPES):
        return [_media(node, role)]
    found = []
    for name in sorted(node.keys() & _ORDER.keys(), key=_ORDER.__getitem__):
        value = node[name]
        if name in _CALLS:
            found += _calls(value, name if name == "code_interpreter" else "", depth)
        elif name in _RESULTS:
            found += _results(value, depth)
        elif name in _STOPS or name == "reason":
            found += [Block(role, "stop", value)] if _CUT_SHORT.search(_word(value)) else []
        elif name in _THOUGHTS:
            if name != "summary" or isinstance(value, list):  # otherwise it is the setting, echoed
                found += _thoughts(blocks(value, role, depth))
        else:
            found += blocks(value, role, depth)
    if "images" in node and said:
        found.append(_media({"images": node["images"]}, role))
    return _thoughts(found) if form == "reasoning" or node.get("thought") is True else found


def _thoughts(found: list[Block]) -> list[Block]:
    return [Block("assistant", "thinking", block.text) for block in found if block.kind != "stop"]


def _calls(node: Any, unnamed: str, depth: int) -> list[Block]:
    """Return the tool calls in `node`. One without a name is called `unnamed`."""
    if depth > _DEEPEST or not node:
        return []
    if isinstance(node, list):
        return [call for each in node for call in _calls(each, unnamed, depth + 1)]
    if not isinstance(node, dict):
        return []
    slot = node["index"] if type(node.get("index")) is int else -1
    if inner := next((name for name in _CALLS if node.get(name)), None):
        found = _calls(node[inner], inner if inner == "code_interpreter" and "id" in node else "", depth + 1)
        return [call._replace(slot=slot) for call in found]
    arguments = next((node[name] for name in _ARGUMENTS if node.get(name) is not None), "")
    return [Block("assistant", "call", as_text(arguments), _word(node.get("name")) or unnamed, slot=slot)]


def _results(node: Any, depth: int) -> list[Block]:
    """Return the tool results in `node`."""
    if isinstance(node, list) and depth <= _DEEPEST:
        return [result for each in node for result in _results(each, depth + 1)]
    if not isinstance(node, dict):
        return []
    returned = next((node[name] for name in _RETURNED if name in node), node)
    texts = []
    for part in returned if isinstance(returned, list) else [returned]:
        if isinstance(part, dict) and part.keys() == {"json"}:
            texts.append(as_json(part["json"]))
        elif isinstance(part, dict) and isinstance(returned, list) and ("type" in part or len(part) == 1):
            texts += [block.text for block in blocks([part], "tool", depth + 1)]
        else:
            texts.append(as_text(part))
    return [Block("tool", "result", tidy("\n".join(texts)), _word(node.get("name")))]


def _media(node: dict[str, Any], role: str) -> Block:
    text = as_json(node)
    what = found[1] if (found := _MEDIA_TYPE.search(text)) else _word(node.get("type")) or next(iter(node))
    if address := _ADDRESS.search(text):
        return Block(role, "media", f"{what} at {address[1]}")
    size, checksum = len(text) * 3 / 4 / 1000, crc32(text.encode(errors="replace"))
    return Block(role, "media", f"{what}, about {size:,.{int(size < 10)}f} kB, checksum {checksum:08x}")


def _word(value: Any) -> str:
    return value if isinstance(value, str) else ""


def finished(found: list[Block]) -> list[Block]:
    """Blocks in the form in which they are shown and compared."""
    return [
        Block(block.role, "call", tidy(block.text or "{}"), block.name) if block.kind == "call" else block
        for block in found
    ]
