"""A model provider on loopback that counts its requests and never gives the same answer twice.

    with Provider() as provider:
        subprocess.run([sys.executable, "agent.py"], env=os.environ | provider.env)
        assert len(provider.requests) == 2

By default it calls each offered tool once, one a turn, and then gives a final answer. A handler gets
each `Request` first, and returns a `Reply`, JSON data, or None for that default.
"""

import json
import secrets
import socket
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus


@dataclass
class Request:
    method: str
    path: str  # with the query
    headers: dict  # by lower-case name
    body: bytes

    @cached_property
    def json(self):
        with suppress(ValueError):
            return json.loads(self.body)
        return {}


@dataclass
class Reply:
    """`body` is bytes, JSON data, or an iterator of chunks, each sent as soon as it is yielded."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)  # a list as a value repeats the header
    cut: bool = False  # hang up after the last chunk, without ending the response


def unique():
    return secrets.token_hex(6)


def example(schema, root=None):
    """A value that fits a JSON schema."""
    root = root or schema
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return example(options[0], root)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match (kind[0] if isinstance(kind, list) else kind).lower():
        case "object":
            return {name: example(part, root) for name, part in schema.get("properties", {}).items()}
        case "array":
            return [example(schema.get("items", {}), root)]
        case "integer" | "number":
            return 1 + secrets.randbelow(999)
        case "boolean":
            return True
    return unique()


def next_calls(request):
    """The first offered tool that the conversation has not called yet, as `[(name, arguments)]`."""
    body = request.json
    history = json.dumps(body.get("messages") or body.get("input"))
    for tool in body.get("tools") or ():
        tool = tool.get("function", tool)
        if "name" in tool and f'"name": "{tool["name"]}"' not in history:
            schema = tool.get("parameters") or tool.get("input_schema") or {"type": "object"}
            return [(tool["name"], example(schema))]
    return []


def answer(request, text=None, calls=None):
    """A model's reply in the form that `request` asks for: `text`, or `calls` of `(name, arguments)`."""
    if calls is None:
        calls = next_calls(request) if text is None else []
    if text is None and not calls:
        schema = request.json.get("response_format", {}).get("json_schema", {}).get("schema")
        text = json.dumps(example(schema)) if schema else f"The answer is {unique()}."
    path = request.path.partition("?")[0]
    dialect = {"completions": _chat, "messages": _messages, "responses": _responses}[path.rpartition("/")[2]]
    whole, events = dialect(request.json.get("model", "model"), text, calls)
    if request.json.get("stream"):
        return Reply(map(event, events), headers={"content-type": "text/event-stream"})
    return Reply(whole)


def event(data):
    """One server-sent event."""
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text or ""), 5)]


def _chat(model, text, calls):
    head = {"id": f"chatcmpl-{unique()}", "created": 1_700_000_000 + secrets.randbelow(10**7), "model": model}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    finish = "tool_calls" if calls else "stop"
    tool_calls = [
        {
            "id": f"call_{unique()}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        for name, args in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": tool_calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    events = [
        chunk({"role": "assistant", "content": ""}),
        *(chunk({"content": piece}) for piece in pieces(text)),
        *(chunk({"tool_calls": [{"index": index, **call}]}) for index, call in enumerate(tool_calls)),
        chunk({}, finish) | {"usage": usage},
        "[DONE]",
    ]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _messages(model, text, calls):
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": f"toolu_{unique()}", "name": n, "input": args} for n, args in calls]
    usage = {"input_tokens": 11, "output_tokens": 7}
    head = {"id": f"msg_{unique()}", "type": "message", "role": "assistant", "model": model, "usage": usage}
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events = [{"type": "message_start", "message": {**head, "content": [], **dict.fromkeys(stop)}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        else:
            parts = pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]
    return {**head, "content": blocks, **stop}, events


def _responses(model, text, calls):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "role": "assistant", "content": content}] if text else []
    output += [
        {"type": "function_call", "call_id": f"call_{unique()}", "name": name, "arguments": json.dumps(args)}
        for name, args in calls
    ]
    output = [item | {"id": f"item_{unique()}", "status": "completed"} for item in output]
    whole = {
        "id": f"resp_{unique()}",
        "object": "response",
        "created_at": 1_700_000_000 + secrets.randbelow(10**7),
        "model": model,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 11,
            "output_tokens": 7,
            "total_tokens": 18,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(output):
        events.append(("output_item.added", {"output_index": index, "item": item}))
        if item["type"] == "message":
            where = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
            events += [("output_text.delta", {**where, "delta": piece}) for piece in pieces(text)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [
        {"type": f"response.{kind}", "sequence_number": n, **data} for n, (kind, data) in enumerate(events)
    ]


def default(request):
    path = request.path.partition("?")[0]
    if request.method == "CONNECT":  # as HTTPS_PROXY, it keeps a stray request on this machine
        return Reply(status=403)
    if request.method == "POST" and path.endswith(("/completions", "/messages", "/responses")):
        return answer(request)
    if path.endswith("/embeddings"):
        data = [{"object": "embedding", "index": 0, "embedding": [secrets.randbelow(999) / 8, 0.5]}]
        usage = {"prompt_tokens": 3, "total_tokens": 3}
        return {"object": "list", "model": request.json.get("model"), "data": data, "usage": usage}
    return {"path": request.path, "answer": unique()}


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError, EOFError):  # the client went away
            while self._send(self._receive()):
                pass
        self.server.connections.discard(self.connection)

    def _line(self):
        if not (line := self.rfile.readline()):
            raise EOFError
        return line.decode("latin-1").strip()

    def _receive(self):
        method, path, _ = self._line().split()
        pairs = (line.partition(":") for line in iter(self._line, ""))
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        if "expect" in headers:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if "transfer-encoding" not in headers:
            return Request(method, path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        body = b""
        while size := int(self._line(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self._line()
        return Request(method, path, headers, body)

    def _send(self, request):
        """Answer, and say whether the connection stays open."""
        self.server.requests.append(request)
        reply = self.server.handler and self.server.handler(request)
        reply = default(request) if reply is None else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        body, headers = reply.body, {"x-request-id": f"req_{unique()}"}
        if isinstance(body, dict | list):
            body, headers["content-type"] = json.dumps(body).encode(), "application/json"
        whole = isinstance(body, bytes)
        headers |= {"content-length": len(body)} if whole else {"transfer-encoding": "chunked"}
        reason = next((status.phrase for status in HTTPStatus if status == reply.status), "Other")
        lines = [f"HTTP/1.1 {reply.status} {reason}"]
        for name, values in (headers | reply.headers).items():
            lines += [f"{name}: {value}" for value in (values if isinstance(values, list) else [values])]
        head = "\r\n".join([*lines, "", ""]).encode("latin-1")
        self.wfile.write(head + body if whole and request.method != "HEAD" else head)
        if not whole:
            for chunk in filter(None, body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if not reply.cut:
                self.wfile.write(b"0\r\n\r\n")
        return not reply.cut and request.headers.get("connection") != "close"


class Provider(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.handler = handler
        self.requests = []
        self.connections = set()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        # What points the openai and anthropic clients here.
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": f"sk-proj-{secrets.token_hex(24)}",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": f"sk-ant-api03-{secrets.token_hex(24)}",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
