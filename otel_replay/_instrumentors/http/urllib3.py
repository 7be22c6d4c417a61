"""urllib3, and so requests and botocore. The seam lies below retries and redirects: each try is a step."""

from __future__ import annotations

from functools import partial
from typing import Any

from otel_replay._boundary import Form, Patcher, current, replaying
from otel_replay._instrumentors.http import exchange, responses


def install(module: Any, patch: Patcher) -> None:
    body_to_chunks = module.util.request.body_to_chunks

    def make_request(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
        if current() is None:
            return wrapped(*args, **kwargs)
        conn, method, url = args
        body = kwargs.get("body")
        content = body_to_chunks(body, method=method, blocksize=getattr(conn, "blocksize", 16384))
        streamed = content.chunks is not None and content.content_length is None

        def transmit(chunks: Any) -> Any:
            if tunnel := vars(conn).pop("_otel_replay_tunnel", None):
                tunnel()
            return wrapped(*args, **kwargs | {"body": chunks if streamed else body, "preload_content": False})

        def rebuild(data: bytes) -> Any:
            original = responses.rebuild(method, data)
            return module.HTTPResponse(
                original,
                module.HTTPHeaderDict(original.headers.items()),
                original.status,
                original.version,
                reason=original.reason,
                preload_content=False,
                decode_content=kwargs.get("decode_content", True),
                original_response=original,
                pool=pool,
                connection=kwargs.get("response_conn"),
                retries=kwargs.get("retries"),
                enforce_content_length=kwargs.get("enforce_content_length", True),
                request_method=method,
                request_url=url,
            )

        step, response = exchange.send(
            exchange.locate(method, pool.host, pool.port, url),
            exchange.text((kwargs.get("headers") or {}).items()),
            content.chunks if streamed else b"".join(content.chunks or ()),
            transmit,
            Form(lambda response: responses.store(response._original_response), rebuild),
        )
        if not step.live:
            response.version_string = conn._http_vsn_str
        responses.attach(step, getattr(response, "_original_response", None))
        if kwargs.get("preload_content", True):
            conn, response._connection = response._connection, None  # as when its constructor preloads
            response._body = wrapped.also(response.read)
            response._connection = conn
        return response

    def prepare_proxy(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> None:
        if replaying():
            args[0]._otel_replay_tunnel = partial(wrapped, *args)  # opened only if the step runs live
        else:
            wrapped(*args, **kwargs)

    patch.wrap(module.HTTPConnectionPool, "_make_request", make_request)
    patch.wrap(module.HTTPSConnectionPool, "_prepare_proxy", prepare_proxy)
