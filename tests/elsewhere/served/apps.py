"""The same service in each framework: `apps.flask` builds the one for Flask."""

import asyncio
import contextlib
import functools
import gc

import work


def _bare_wsgi():
    def app(environ, start_response):
        path = environ["PATH_INFO"]
        start_response("200 OK", [("content-type", "text/plain")])
        if path == "/stream":
            return work.stream()
        if path == "/health":
            return [b"ok"]
        return [work.ask(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])).decode()).encode()]

    return app


def _bare_asgi():
    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        start = {"type": "http.response.start", "status": 200, "headers": []}
        if scope["path"] != "/stream":
            answer = "ok" if scope["path"] == "/health" else await work.aask(body.decode())
            await send(start)
            await send({"type": "http.response.body", "body": answer.encode()})
            return
        await send(start)
        gone = asyncio.ensure_future(receive())
        async with contextlib.aclosing(work.astream()) as chunks:
            async for chunk in chunks:
                if gone.done():
                    return
                await send({"type": "http.response.body", "body": chunk, "more_body": True})

    return app


def _fastapi():
    from fastapi import FastAPI, Request
    from fastapi.responses import PlainTextResponse, StreamingResponse
    from sse_starlette import EventSourceResponse
    from starlette.requests import ClientDisconnect

    app, chat = FastAPI(), FastAPI()
    app.post("/health")(lambda: gc.collect() and "ok")
    app.post("/stream")(lambda: StreamingResponse(work.astream()))
    app.post("/threaded")(lambda: StreamingResponse(work.stream()))
    app.post("/events")(lambda: EventSourceResponse(work.astream(), ping=0.007))

    @app.post("/polling")
    async def polling(request: Request):
        work.note("begun")
        while not await request.is_disconnected():
            await asyncio.sleep(0.005)
            work.note("still there")

    @app.post("/upload")
    async def upload(request: Request):
        with contextlib.suppress(ClientDisconnect):
            async for chunk in request.stream():
                work.note(f"got {len(chunk)}")
        work.note("upload over")

    @chat.post("/{id}")
    async def answer(id: str, request: Request):
        return PlainTextResponse(await work.aask((await request.body()).decode()))

    app.mount("/chat", chat)
    return app


def _starlette():
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.middleware.base import BaseHTTPMiddleware
    from starlette.responses import PlainTextResponse, StreamingResponse
    from starlette.routing import Route

    async def chat(request):
        return PlainTextResponse(await work.aask((await request.body()).decode()))

    async def health(request):
        gc.collect()  # behind the middleware, only this frees the generator of a client that has left
        return PlainTextResponse("ok")

    async def passing_on(request, call_next):
        return await call_next(request)

    handlers = {
        "/health": health,
        "/stream": lambda request: StreamingResponse(work.astream()),
        "/chat/{id}": chat,
    }
    routes = [Route(path, handler, methods=["POST"]) for path, handler in handlers.items()]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=passing_on)])


def _flask():
    from flask import Flask, request

    app = Flask("shop")
    app.post("/health", endpoint="health")(lambda: "ok")
    app.post("/stream")(work.stream)
    app.post("/chat/<string:id>")(lambda id: work.ask(request.get_data(as_text=True)))

    @app.post("/upload")
    def upload():
        work.note("begun")
        try:
            return work.note(f"got {len(request.get_data())}")
        finally:
            work.note("upload over")

    return app


def _quart():
    from quart import Quart, request

    app = Quart("shop")
    app.post("/health", endpoint="health")(lambda: "ok")

    @app.post("/stream")
    async def stream():
        return work.astream()

    @app.post("/chat/<id>")
    async def chat(id):
        return await work.aask(await request.get_data(as_text=True))

    return app


def _litestar():
    from litestar import Litestar, post
    from litestar.response import Stream

    @post("/health", status_code=200)
    async def health() -> str:
        return "ok"

    @post("/stream", status_code=200)
    async def stream() -> Stream:
        return Stream(work.astream())

    @post("/chat/{id:str}", status_code=200)
    async def chat(body: bytes) -> str:
        return await work.aask(body.decode())

    return Litestar([health, stream, chat])


def _falcon():
    import falcon

    class Resource:
        def on_post_health(self, request, response):
            response.text = "ok"

        def on_post_stream(self, request, response):
            response.stream = work.stream()

        def on_post_chat(self, request, response, id):
            response.text = work.ask(request.bounded_stream.read().decode())

    app = falcon.App()
    for path in ("/health", "/stream", "/chat/{id}"):
        app.add_route(path, Resource(), suffix=path.split("/")[1])
    return app


@functools.cache
def _set_up_django():
    import django
    from django.conf import settings
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import path

    async def chat(request, id):
        return HttpResponse(await work.aask(request.body.decode()))

    def stream(request):
        return StreamingHttpResponse(work.astream() if hasattr(request, "scope") else work.stream())

    global urlpatterns
    urlpatterns = [
        path("health", lambda _: HttpResponse("ok")),
        path("stream", stream),
        path("chat/<id>", chat),
    ]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="none", LOGGING_CONFIG=None)
    django.setup()


def _django_wsgi():
    from django.core.handlers.wsgi import WSGIHandler

    _set_up_django()
    return WSGIHandler()


def _django_asgi():
    from django.core.handlers.asgi import ASGIHandler

    _set_up_django()
    return ASGIHandler()


@functools.cache
def __getattr__(name):
    if f"_{name}" not in globals():
        raise AttributeError(name)
    return globals()[f"_{name}"]()
