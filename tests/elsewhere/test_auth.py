"""An authenticated request replays whichever keys the laptop has, and a refused one is refused again."""

import base64
import hashlib
import hmac
import json
import os
import secrets
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

import otel_replay
from support.programs import Project, refusing_proxy
from support.servers import free_addresses, running

pytestmark = pytest.mark.full

LATE_KEY = secrets.token_hex(12)  # it is in a file that only a request has the service read
SERVICE = Path(__file__).parent / "auth_apps" / "guarded.py"
CUSTOMERS_KEY, WRONG = "cus_" + secrets.token_hex(16), secrets.token_hex(20)


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def pem(key):
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()


def new_keys(count=3):
    keys = {
        name: secrets.token_hex(20) for name in ("API_KEY", "JWT_SECRET", "WEBHOOK_SECRET", "SESSION_SECRET")
    }
    return keys | {
        "ADMIN_PASSWORD": f"pa$$:{secrets.token_hex(4)}",
        "PARTNER_KEYS": ",".join(secrets.token_hex(12) for _ in range(count)),
        "LISTED_KEYS": json.dumps([secrets.token_hex(12) for _ in range(count)]),
        "ANON_KEY": bearer(secrets.token_hex(20), n=count)["authorization"].split()[1],
        "RSA_PRIVATE_KEY": pem(rsa.generate_private_key(65537, 2048)),
        "EC_PRIVATE_KEY": pem(ec.generate_private_key(ec.SECP256R1())),
    }


def bearer(key, alg="HS256", kid="one", **claims):
    claims = {"sub": "ann", "aud": "shop", "exp": int(time.time()) + 600} | claims
    message = ".".join(b64(json.dumps(part).encode()) for part in ({"alg": alg, "kid": kid}, claims)).encode()
    if alg == "RS256":
        signature = key.sign(message, padding.PKCS1v15(), hashes.SHA256())
    else:
        signature = hmac.digest(key.encode(), message, f"sha{alg[2:]}")
    return {"authorization": f"Bearer {message.decode()}.{b64(signature)}"}


def webhook(sender, secret, body):
    now = str(int(time.time()))
    start = {"slack": f"v0:{now}:", "stripe": f"{now}.", "github": ""}[sender]
    mac = hmac.new(secret.encode(), (start + body).encode(), "sha256").hexdigest()
    return {
        "slack": {"x-slack-request-timestamp": now, "x-slack-signature": f"v0={mac}"},
        "stripe": {"stripe-signature": f"t={now},v1={mac}"},
        "github": {"x-hub-signature-256": f"sha256={mac}"},
    }[sender]


@contextmanager
def publishing(key):
    """The address of a key set, which is served for the length of the block."""
    member = {"kty": "RSA", "kid": "one", "e": "AQAB", "n": b64(key.public_numbers().n.to_bytes(256))}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": [member]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/keys"
        finally:
            server.shutdown()


class Production:
    """The requests that the services have answered, by name, and the secrets that they were given."""

    def __init__(self, project, keys, addresses):
        self.project, self.keys, self.runs, self.sent = project, keys, {}, []
        self.addresses = dict(zip(("fastapi", "flask", "django"), addresses, strict=True))
        self.client = httpx.Client(trust_env=False, timeout=120)

    def ask(self, name, status, path, headers=None, app="fastapi", content=None, **options):
        trace = os.urandom(16).hex()
        self.sent += [value.rpartition(".")[2] for name, value in (headers or {}).items() if "auth" in name]
        headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"} | (headers or {})
        method, url = "POST" if content else "GET", f"http://{self.addresses[app]}{path}"
        response = self.client.request(method, url, headers=headers, content=content, **options)
        assert status in (None, response.status_code), (name, response.text)
        self.sent += [cookie.value[-20:] for cookie in self.client.cookies.jar]
        self.runs[name] = app, trace
        return response

    def replay(self, names, keys, headers=None, **options):
        """By name, "exact" or what was said instead. `options` change how the service decodes a token."""
        lines = "".join(json.dumps([*self.runs[name], headers]) + "\n" for name in names)
        done = self.project.python(SERVICE, json.dumps(options), input=lines, **keys)
        return dict(zip(names, map(json.loads, done.stdout.splitlines()), strict=True))


def send_keys(production):
    ask, keys = production.ask, production.keys
    right = dict.fromkeys(["equal", "settings"], keys["API_KEY"])
    right |= dict.fromkeys(["set", "any"], keys["PARTNER_KEYS"].split(",")[2])
    right |= {"late": LATE_KEY, "listed": json.loads(keys["LISTED_KEYS"])[2], "token": keys["ANON_KEY"]}
    for how, key in (right | {"at-import": keys["SESSION_SECRET"], "hashed": CUSTOMERS_KEY}).items():
        ask(f"wrong key {how}", 401, f"/key/{how}", {"x-api-key": WRONG})
        ask(f"key {how}", 200, f"/key/{how}", {"x-api-key": key})
    ask("peppered", 200, "/key/peppered", {"x-api-key": CUSTOMERS_KEY})
    ask(
        "body",
        200,
        "/body",
        {"content-type": "application/json"},
        content=json.dumps({"api_key": keys["API_KEY"]}),
    )
    for status, wrong in ((200, None), (401, WRONG)):
        ask(f"query {status}", status, f"/query?api_key={wrong or keys['API_KEY']}")
        ask(f"basic {status}", status, "/basic", auth=("ann", wrong or keys["ADMIN_PASSWORD"]))
        ask(f"flask key {status}", status, "/key", {"x-api-key": wrong or keys["API_KEY"]}, "flask")
        for sender in ("slack", "github", "stripe"):
            headers = webhook(sender, wrong or keys["WEBHOOK_SECRET"], '{"n": 1}')
            ask(f"{sender} {status}", status, f"/hook/{sender}", headers, content='{"n": 1}')


def send_tokens(production, private):
    ask, secret = production.ask, production.keys["JWT_SECRET"]
    for how in ("pyjwt", "jose", "joserfc", "authlib", "two-keys"):
        ask(how, 200, f"/token/{how}", bearer(secret))
        ask(f"{how} expired", 401, f"/token/{how}", bearer(secret, exp=int(time.time()) - 5))
        ask(f"{how} forged", 401, f"/token/{how}", bearer(WRONG))
        ask(f"{how} audience", 401, f"/token/{how}", bearer(secret, aud="bank"))
    for how in ("pyjwt", "jose"):
        ask(f"{how} algorithm", 401, f"/token/{how}", bearer(secret, "HS512"))
        ask(f"{how} forged algorithm", 401, f"/token/{how}", bearer(WRONG, "HS512"))
        for ending in ("-x", "-xx", "-xxx"):  # the first and the last are faulty base64
            damaged = {"authorization": bearer(secret)["authorization"][:-2] + ending}
            ask(f"{how} damaged {ending}", 401, f"/token/{how}", damaged)
    ask("expires soon", None, "/token/pyjwt", bearer(secret, exp=int(time.time()) + 2))
    for cache in ("cold", "warm"):
        ask(f"published {cache}", 200, "/token/published", bearer(private, "RS256"))
    ask("not published", 401, "/token/published", bearer(private, "RS256", kid="two"))
    for how in ("HS256", "RS256", "ES256", "loaded", "jose", "joserfc", "authlib"):
        token = ask(f"signs {how}", 200, f"/sign/{how}").json()["access_token"]
        production.sent.append(token.rpartition(".")[2])
    for app, refusal in (("flask", 422), ("django", 401)):
        token = ask(f"{app} login", 200, "/login", app=app).json()["access_token"]
        ask(f"{app} me", 200, "/me", {"authorization": f"Bearer {token}"}, app)
        ask(f"{app} forged", refusal, "/me", bearer(WRONG), app)


def send_cookies(production):
    for app in ("fastapi", "flask", "django"):
        production.client.cookies.clear()
        for visit in (1, 2):
            assert str(visit) in production.ask(f"{app} visit {visit}", 200, "/session", app=app).text


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    folder, keys, addresses = tmp_path_factory.mktemp("auth"), new_keys(), free_addresses(3)
    private = forms.load_pem_private_key(keys["RSA_PRIVATE_KEY"].encode(), None)
    public = private.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    with closing(sqlite3.connect(folder / "keys.db")) as database, database:
        database.execute("create table keys (digest)")
        database.execute("insert into keys values (?)", [hashlib.sha256(CUSTOMERS_KEY.encode()).hexdigest()])
    with refusing_proxy() as proxy:
        with publishing(private.public_key()) as url:
            project = Project(
                folder,
                "auth",
                **proxy,
                OTEL_REPLAY_STORE=folder / "store",
                JWKS_URL=url,
                DATABASE=folder / "keys.db",
                RSA_PUBLIC_KEY=public.decode(),
                PEPPERED_CHECKSUM=hashlib.sha256(b"pepper" + CUSTOMERS_KEY.encode()).hexdigest(),
            )
            project.write("late.env", f"LATE_KEY={LATE_KEY}")
            env = project.environ(**keys, PORTS=" ".join(address.split(":")[1] for address in addresses))
            found = Production(project, keys, addresses)
            with running([project.interpreter, SERVICE], folder, addresses, env), found.client:
                send_tokens(found, private)
                send_keys(found)
                send_cookies(found)
        yield found


@pytest.mark.parametrize("laptop", ["no keys", "other keys", "the same keys"])
def test_each_check_gives_its_recorded_answer(production, laptop):
    keys = {"no keys": {}, "other keys": new_keys(1), "the same keys": production.keys}[laptop]
    late = {"no keys": "", "other keys": "LATE_KEY=another-one", "the same keys": f"LATE_KEY={LATE_KEY}"}
    production.project.write("late.env", late[laptop])
    refusals = ("expired", "audience", "damaged", "algorithm")  # once is enough for these
    names = [name for name in production.runs if not (keys and any(word in name for word in refusals))]
    verdicts = production.replay(names[::-1], keys)  # the right key comes before its variable has been read
    assert "x-api-key header was redacted, which is the likely cause" in verdicts.pop("peppered")
    others = [f"{name}: {said}" for name, said in verdicts.items() if said != "exact"]
    assert not others, "\n".join(others)


def test_no_key_or_signature_is_on_a_tape(production):
    store = production.project.folder / "store"
    tapes = [otel_replay.load(trace, source=store) for _, trace in production.runs.values()]
    held = b" ".join(
        piece
        for tape in tapes
        for piece in [
            *tape.notes.values(),
            *(each.name.encode() + each.content for each in tape.inputs),
            *(part for step in tape.steps for part in [step.body, *step.parts]),
        ]
    ).decode()
    keys = [part for key in production.keys.values() for part in key.replace("\n", ",").split(",")]
    hidden = [
        *production.sent,
        *(key for key in keys if len(key) > 9 and "---" not in key),
        WRONG,
        CUSTOMERS_KEY,
    ]
    assert [secret for secret in hidden if secret in held] == []


def test_a_change_to_the_check_has_its_effect_but_accepts_no_forgery(production):
    names = [f"{how} {fault}" for how in ("pyjwt", "jose") for fault in ("algorithm", "audience")]
    forged = ["pyjwt forged algorithm", "jose forged algorithm"]
    said = production.replay([*names[::2], *forged], {}, algorithms=["HS256", "HS512"])
    said |= production.replay([*names[1::2], "pyjwt"], {}, audience="bank")
    assert all("status differs" in said[name] and "200" in said[name] for name in names), said
    assert all("body differs" in said[name] for name in forged), said
    assert "status differs" in said["pyjwt"]


def test_a_header_of_the_callers_is_checked_for_real(production):
    secret = secrets.token_hex(20)
    given = bearer(WRONG) | {"x-api-key": WRONG, "x-hub-signature-256": "sha256=" + "0" * 64}
    said = production.replay(
        ["pyjwt", "key settings", "key at-import", "github 200"], {"JWT_SECRET": secret}, given
    )
    assert all("status differs" in each and "401" in each for each in said.values()), said
