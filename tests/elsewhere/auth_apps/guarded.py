"""Services that check credentials in the usual ways. With no argument they serve, and else they replay."""

import hashlib
import hmac
import json
import os
import secrets
import sqlite3
import sys
import threading
import time
import warnings
from hmac import compare_digest
from wsgiref.simple_server import make_server

import django
import flask
import flask_jwt_extended as extended
import jose.jwt
import joserfc.jwk
import joserfc.jwt
import jwt
import stripe
import uvicorn
from cryptography.hazmat.primitives import serialization
from django.conf import settings
from fastapi import Depends, FastAPI, HTTPException, Request, security
from fastapi.responses import JSONResponse
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware as TracedAsgi
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware as TracedWsgi
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_tracer_provider
from pydantic import SecretStr
from pydantic_settings import BaseSettings
from slack_sdk.signature import SignatureVerifier
from starlette.middleware.sessions import SessionMiddleware

import otel_replay
from otel_replay import web

with warnings.catch_warnings(record=True):
    import authlib.jose

set_tracer_provider(TracerProvider())
otel_replay.instrument()
stripe.enable_telemetry = False
env = os.environ
SESSION_SECRET = env.get("SESSION_SECRET", "only-for-development-and-long-enough")


@otel_replay.tool
def count_request():
    return secrets.token_hex(4)


class Settings(BaseSettings):
    api_key: SecretStr


class LateSettings(BaseSettings, env_file="late.env"):
    late_key: str


def allow(holds):
    if not holds:
        raise HTTPException(401)
    return "welcome"


api = FastAPI(dependencies=[Depends(count_request)])
api.add_middleware(SessionMiddleware, secret_key=SESSION_SECRET)
api.add_exception_handler(
    ValueError, lambda _, error: JSONResponse([type(error.__cause__).__name__, str(error.__cause__)], 401)
)
KEY = Depends(security.APIKeyHeader(name="x-api-key"))
QUERY_KEY = Depends(security.APIKeyQuery(name="api_key"))
BASIC, BEARER = Depends(security.HTTPBasic()), Depends(security.OAuth2PasswordBearer("login"))
published = jwt.PyJWKClient(env["JWKS_URL"])


def is_in_database(key):
    rows = sqlite3.connect(env["DATABASE"]).execute(
        "select digest from keys where digest = ?", [digest := hashlib.sha256(key.encode()).hexdigest()]
    )
    return any(compare_digest(stored, digest) for (stored,) in rows.fetchall())


KEY_CHECKS = {
    "equal": lambda key: key == env["API_KEY"],
    "set": lambda key: key in set(env["PARTNER_KEYS"].split(",")),
    "any": lambda key: any(compare_digest(key, each) for each in env["PARTNER_KEYS"].split(",")),
    "settings": lambda key: secrets.compare_digest(key, Settings().api_key.get_secret_value()),
    "late": lambda key: key == LateSettings().late_key,
    "listed": lambda key: key in json.loads(env["LISTED_KEYS"]),
    "token": lambda key: key == env["ANON_KEY"],
    "at-import": lambda key: secrets.compare_digest(key.encode(), SESSION_SECRET.encode()),
    "hashed": is_in_database,
    "peppered": lambda key: hashlib.sha256(b"pepper" + key.encode()).hexdigest() == env["PEPPERED_CHECKSUM"],
}


def by_joserfc(token):
    claims = joserfc.jwt.decode(token, joserfc.jwk.OctKey.import_key(env["JWT_SECRET"])).claims
    joserfc.jwt.JWTClaimsRegistry(aud={"value": "shop"}).validate(claims)
    return claims


def by_authlib(token):
    claims = authlib.jose.jwt.decode(token, env["JWT_SECRET"], claims_options={"aud": {"value": "shop"}})
    claims.validate()
    return claims


def by_two_keys(token):
    try:
        return jwt.decode(token, env["API_KEY"], ["HS256"], audience="shop")
    except jwt.InvalidSignatureError:
        return jwt.decode(token, env["JWT_SECRET"], ["HS256"], audience="shop") | {"old": True}


OPTIONS = {"algorithms": ["HS256"], "audience": "shop"} | json.loads(sys.argv[1] if sys.argv[1:] else "{}")
TOKEN_CHECKS = {
    "pyjwt": lambda token: jwt.decode(token, env["JWT_SECRET"], **OPTIONS),
    "jose": lambda token: jose.jwt.decode(token, env["JWT_SECRET"], **OPTIONS),
    "joserfc": by_joserfc,
    "authlib": by_authlib,
    "two-keys": by_two_keys,
    "published": lambda token: jwt.decode(token, published.get_signing_key_from_jwt(token), audience="shop"),
}
SIGNERS = {
    "HS256": lambda claims: jwt.encode(claims, env["JWT_SECRET"]),
    "RS256": lambda claims: jwt.encode(claims, env["RSA_PRIVATE_KEY"], "RS256"),
    "ES256": lambda claims: jwt.encode(claims, env["EC_PRIVATE_KEY"], "ES256"),
    "loaded": lambda claims: jwt.encode(
        claims, serialization.load_pem_private_key(env["RSA_PRIVATE_KEY"].encode(), None), "RS256"
    ),
    "jose": lambda claims: jose.jwt.encode(claims, env["RSA_PRIVATE_KEY"], "RS256"),
    "joserfc": lambda claims: joserfc.jwt.encode(
        {"alg": "RS256"}, claims, joserfc.jwk.RSAKey.import_key(env["RSA_PRIVATE_KEY"])
    ),
    "authlib": lambda claims: authlib.jose.jwt.encode({"alg": "RS256"}, claims, env["RSA_PRIVATE_KEY"]),
}


@api.get("/key/{how}")
def with_key(how: str, key=KEY):
    return allow(KEY_CHECKS[how](key))


@api.get("/query")
def in_query(key=QUERY_KEY):
    return allow(key == env["API_KEY"])


@api.post("/body")
def in_body(body: dict):
    return allow(body["api_key"] == env["API_KEY"])


@api.get("/basic")
def basic(given=BASIC):
    return allow(given.username == "ann" and given.password == env["ADMIN_PASSWORD"])


@api.get("/token/{how}")
def with_token(how: str, token=BEARER):
    try:
        return TOKEN_CHECKS[how](token)
    except Exception as error:
        raise ValueError from error


@api.get("/sign/{how}")
def sign(how: str):
    token = SIGNERS[how]({"sub": "ann", "exp": int(time.time()) + 60})
    if how != "HS256" and how != "ES256":
        jwt.decode(token, env["RSA_PUBLIC_KEY"], ["RS256"])
    return {"access_token": token}


@api.post("/hook/{sender}")
async def hook(sender: str, request: Request):
    body, headers, secret = await request.body(), request.headers, env["WEBHOOK_SECRET"]
    if sender == "slack":
        return allow(SignatureVerifier(secret).is_valid_request(body, dict(headers)))
    if sender == "github":
        expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return allow(hmac.compare_digest(expected, headers["x-hub-signature-256"]))
    try:
        return stripe.WebhookSignature.verify_header(body.decode(), headers["stripe-signature"], secret, 300)
    except stripe.SignatureVerificationError:
        return allow(False)


@api.get("/session")
def starlette_session(request: Request):
    request.session["visits"] = request.session.get("visits", 0) + 1
    request.session.setdefault("csrf_token", secrets.token_hex(16))
    return request.session["visits"]


site = flask.Flask("site")
site.config.update(SECRET_KEY=SESSION_SECRET, JWT_TOKEN_LOCATION=["headers", "cookies"])
site.before_request(lambda: count_request() and None)
extended.JWTManager(site)


@site.get("/session")
def flask_session():
    flask.session["visits"] = flask.session.get("visits", 0) + 1
    flask.session["basket"] = ["the same thing, which compresses well"] * 9
    return [flask.session["visits"]]


@site.get("/login")
def flask_login():
    return {"access_token": extended.create_access_token("ann")}


@site.get("/me")
@extended.jwt_required()
def flask_me():
    return [extended.get_jwt_identity()]


@site.get("/key")
def flask_key():
    return ["welcome"] if flask.request.headers["X-Api-Key"] == env["API_KEY"] else flask.abort(401)


settings.configure(
    SECRET_KEY=SESSION_SECRET,
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
)
django.setup()


def django_views():
    from django.http import JsonResponse
    from django.urls import path
    from rest_framework_simplejwt.authentication import JWTStatelessUserAuthentication
    from rest_framework_simplejwt.exceptions import InvalidToken
    from rest_framework_simplejwt.tokens import AccessToken

    def view(request, what):
        count_request()
        if what == "session":
            request.session["visits"] = request.session.get("visits", 0) + 1
            return JsonResponse([request.session["visits"]], safe=False)
        if what == "login":
            (token := AccessToken())["user_id"] = "ann"
            return JsonResponse({"access_token": str(token)})
        try:
            return JsonResponse([JWTStatelessUserAuthentication().authenticate(request)[0].id], safe=False)
        except InvalidToken:
            return JsonResponse({}, status=401)

    return [path("<what>", view)]


def django_app():
    from django.core.wsgi import get_wsgi_application

    return get_wsgi_application()


urlpatterns = django_views()
APPS = {"fastapi": TracedAsgi(api), "flask": TracedWsgi(site), "django": TracedWsgi(django_app())}

if sys.argv[1:]:
    for line in sys.stdin:
        app, trace, headers = json.loads(line)
        player = otel_replay.replay(trace)
        try:
            web.resend(player, APPS[app], headers)
            print(json.dumps("exact" if player.report.exact else str(player.report)))
        except otel_replay.Diverged as error:
            print(json.dumps(str(error)))
else:
    ports = dict(zip(APPS, map(int, env["PORTS"].split()), strict=True))
    for name in ("flask", "django"):
        server = make_server("127.0.0.1", ports[name], APPS[name])
        threading.Thread(target=server.serve_forever, daemon=True).start()
    uvicorn.run(APPS["fastapi"], port=ports["fastapi"], log_level="warning")
