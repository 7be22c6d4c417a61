"""Records urllib3, and so requests and botocore, below retries and redirects: each try is a step."""

from __future__ import annotations

from functools import partial
from typing import Any

from otel_replay._boundary import Form, Patcher, current, failsafe, replaying, require, require_parameters
from otel_replay._data.http import Head, text_headers
from otel_replay._instrumentors.http import exchange, inflation, keys, redacted_reads, responses, uploads

_TUNNEL = "_otel_replay_tunnel"  # on a replay's connection: opens its tunnel, should a step run live


def install(module: Any, patch: Patcher) -> None:
    require_parameters(module.HTTPConnectionPool._make_request, "conn", "method", "url", "body", "headers")
    require_parameters(module.HTTPSConnectionPool._prepare_proxy, "conn")
    require(module, "util.request.body_to_chunks", "connection.HTTPConnection._http_vsn_str")
    require(module.HTTPResponse, "_original_response", "_connection", "_pool", "_body", "CONTENT_DECODERS")
    responses.require_names()
    patch.wrap(module.HTTPConnectionPool, "_make_request", partial(_make_request, module))
    patch.wrap(module.HTTPSConnectionPool, "_prepare_proxy", _prepare_proxy)
    for name in filter(vars(module.HTTPResponse).__contains__, ("read", "read1", "read_chunked")):
        patch.wrap(module.HTTPResponse, name, _read, unless=inflation.is_ordinary)
    redacted_reads.watch(patch, module.HTTPHeaderDict, "__getitem__", "getlist", "iteritems", "itermerged")


def _make_request(module: Any, wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Make a step of one try. The body of its response is read, if at all, only once it goes through us."""
    if current() is None:
        return wrapped(*args, **kwargs)
    conn, method, url = args
    body = kwargs.get("body")

    def transmit(sent: Any = body) -> Any:
        if open_tunnel := vars(conn).pop(_TUNNEL, None):
            open_tunnel()
        return wrapped(*args, **kwargs | {"body": sent, "preload_content": False})

    destination = keys.locate(method, pool.host, pool.port, url)
    headers = text_headers((kwargs.get("headers") or {}).items())
    head = redacted_reads.noting(Form(_store, partial(_rebuild, module, pool, method, url, kwargs)))
    content = _content(module, wrapped, conn, method, body)
    if isinstance(content, bytes):
        step, response = exchange.send_whole(destination, headers, content, transmit, head)
    else:
        step, response = exchange.send_streamed(destination, headers, content, transmit, head)
    if not step.live:
        response.version_string = conn._http_vsn_str
    with failsafe(exchange.RESPONSE_BODY):
        responses.attach(step, getattr(response, "_original_response", None))
    if kwargs.get("preload_content", True):
        # urllib3 preloads in the response's constructor, where it has neither a pool nor a connection yet.
        owners, response._pool, response._connection = (response._pool, response._connection), None, None
        response._body = wrapped.also(response.read)
        response._pool, response._connection = owners
    return response


def _content(module: Any, wrapped: Any, conn: Any, method: str, body: Any) -> Any:
    """Return a body as bytes if it is at hand, and otherwise as an iterable that has not been started."""
    if body is None:
        return b""
    if (content := uploads.as_bytes(body)) is not None:
        return content
    if uploads.is_streamed(body) and not hasattr(body, "read"):
        return body
    # Text, a file, or something that urllib3 refuses.
    size = getattr(conn, "blocksize", 16384)
    chunks = wrapped.also(module.util.request.body_to_chunks, body, method=method, blocksize=size).chunks
    return b"".join(chunks) if isinstance(body, str) else chunks


def _read(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    inflates = args[1] if len(args) > 1 else kwargs.get("decode_content")
    if inflates is None and wrapped.__name__ != "read_chunked":
        inflates = response.decode_content
    if inflates and inflation.encoding(response) in response.CONTENT_DECODERS:
        inflation.note_inflating(response)
    return wrapped(*args, **kwargs)


def _store(response: Any) -> bytes:
    return inflation.stored(response, responses.head_of(response._original_response))


def _rebuild(module: Any, pool: Any, method: str, url: str, options: dict[str, Any], data: bytes) -> Any:
    original = responses.rebuild_head(method, data)
    response = module.HTTPResponse(
        original,
        module.HTTPHeaderDict(original.headers.items()),
        original.status,
        original.version,
        reason=original.reason,
        preload_content=False,
        decode_content=options.get("decode_content", True),
        original_response=original,
        pool=pool,
        connection=options.get("response_conn"),
        retries=options.get("retries"),
        enforce_content_length=options.get("enforce_content_length", True),
        request_method=method,
        request_url=url,
    )
    if Head.loads(data).is_inflated:
        response.CONTENT_DECODERS, response.length_remaining = [], None
        inflation.note_rebuilt(response)
    return response


def _prepare_proxy(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> None:
    if replaying():
        vars(args[0])[_TUNNEL] = partial(wrapped, *args)
    else:
        wrapped(*args, **kwargs)
