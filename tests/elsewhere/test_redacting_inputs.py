"""Tokens keep their claims and lose their use, and configuration loses its passwords."""

import base64
import json
import re
import secrets

import pytest

import otel_replay
from otel_replay._redaction import Redactor, Rules, has_placeholder, placeholders, rules

RANDOM = "q7Zr2LmX9vB4nT6yK1pW8dF3hJ5sC0aG"


def b64(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


def token(signature=RANDOM, alg="HS256", **claims):
    return f"{b64({'alg': alg})}.{b64({'sub': 'ann'} | claims)}.{signature}"


def claims_of(text):
    return json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "=="))


def redactor(extra=None, tape_format=3, **environ):
    return Redactor(Rules(extra, environ), tape_format)


@pytest.mark.parametrize(
    "place",
    ["{}", '{{"access_token": "{}"}}', "/a?token={}&b=1", "Cookie: a={}", '{{"password": "Bearer {}"}}'],
)
@pytest.mark.parametrize("environ", [{}, {"SERVICE_TOKEN": token()}])
def test_a_token_loses_only_its_signature_wherever_it_is(place, environ):
    run = redactor(**environ)
    kept = run.text(place.format(token()))
    assert kept == place.format(token("__REDACTED_JWT_SIGNATURE_1__"))
    assert run.text(kept) is kept and redactor().text(kept) is kept
    assert has_placeholder(kept.encode()) and not placeholders(kept.encode())
    assert RANDOM not in run.text(f"its signature was {RANDOM}")


def test_tokens_that_say_the_same_stay_different_and_parse():
    run = redactor()
    kept = [run.text(token(f"{RANDOM}{n:04}")) for n in [*range(12), 0]]
    assert len(set(kept)) == 12 and kept[-1] == kept[0]
    assert all(len(each.rpartition(".")[2]) % 4 == 0 for each in kept)


def test_secret_claims_are_redacted_inside_the_token():
    run = redactor(r"\w+@example\.com")
    kept = run.text(token(email="ann@example.com", password="letmein", id_token=token(RANDOM[::-1])))
    assert claims_of(kept) == {
        "sub": "ann",
        "email": "__REDACTED_CUSTOM__",
        "password": "__REDACTED_PASSWORD__",
        "id_token": token("__REDACTED_JWT_SIGNATURE_1__"),
    }
    assert placeholders(kept.encode()) and run.text(kept) is kept


@pytest.mark.parametrize(
    "usable",
    [
        token("", alg="none"),
        token(alg="nOnE"),
        f"{b64({'alg': 'dir', 'enc': 'A256GCM'})}..{RANDOM[:16]}.{RANDOM}.{RANDOM[:22]}",
        f"{b64({'alg': 'RSA-OAEP'})}.{RANDOM}.{RANDOM[:16]}.{RANDOM}.{RANDOM[:22]}",
    ],
)
def test_nothing_is_left_of_an_unsigned_or_encrypted_token(usable):
    assert redactor().text(f"use {usable} now") == "use __REDACTED_JWT__ now"


@pytest.mark.parametrize("tape_format", [1, 2])
def test_a_replay_of_an_older_tape_redacts_as_its_recording_did(tape_format):
    unsigned = token("", alg="none")
    assert redactor(None, tape_format).text(f"{token()} {unsigned}") == f"__REDACTED_JWT__ {unsigned}"


def test_a_request_with_another_token_still_matches():
    run = redactor()
    recorded, now = (run.data(f"assertion={token(jti=n)}&a=1".encode()) for n in (1, 2))
    assert recorded != now and run.same_but_for_secrets(recorded, now)
    assert not run.same_but_for_secrets(recorded, now.replace(b"a=1", b"a=2"))


def test_a_cookie_is_redacted_after_the_space_that_django_puts_before_it():
    assert redactor().headers([("Set-Cookie", " id=abc; Path=/")])[0][1] == " id=__REDACTED_COOKIE__; Path=/"


# Each secret is between « and ».
CONTENTS = [
    "DB_PASSWORD=«correct horse battery» # note\nexport JWT_SECRET=«supersecret»\nSTRIPE_KEY=«abcdefgh»\n",
    f"HASH_SALT=«{RANDOM}»\nDB_PASS='«sun shine»'\nTOKEN_TTL=3600\nSORT_KEY=created\n",
    "db:\r\n  password: «Sunshine»\r\n  host: db\r\n",
    "db:\n  password: &pw «s3cr{et}x,y»\n  secret: |\n    «one»\n    «two»\n  host: db\n",
    f"api_keys:\n- «alpha»\n- «beta»\nsecrets:\n  stripe: «{RANDOM}»\n  name: shop\nhost: db\n",
    "env:\n  - name: DB_PASSWORD\n    value: «hunter»\n  - name: HOST\n    value: db\n",
    '[db]\npassword = «my_secret_pass»\napi_keys = ["«alpha»", "«beta»"]\nsecret = """\n«sunshine»"""\n',
    "spring.datasource.password=«12345678»\n",
    f'{{"kty": "RSA", "n": "{RANDOM[::-1]}", "d": "«{RANDOM}»"}}',
    f'{{"api_keys": {{"«{RANDOM}»": "acme"}}}}',
    f'{{\n  "webhook_key": "«{RANDOM}»",\n  "cache_key": "{RANDOM[::-1]}"\n}}',
    f"git clone https://«{RANDOM}»@host.test/a.git",
    f'[api_keys]\nserp = "«{RANDOM}»"\n[passwords]\nann = "«sunshine»"\n[app]\nbuild = "{RANDOM[::-1]}"\n',
    f"[credentials]\nazure = «{RANDOM}»\nregion = westeurope2\nclient_id = {RANDOM[::-1]}\n",
    "smtp:\n  pass: «Summer24!x»\npasswords:\n  ann: «Winter25!x»\n",
    '{"db": {"pass": "«Summer24!x»"}, "secrets": {"bank": "«Winter25!x»", "host": "Db01Main"}}',
    "port 6379\nrequirepass «sunshine»\npassword «Summer24!x»\n",
    "run sshpass -p «Summer24!x» ssh db",
    "Use app:«sunshine»@tcp(db:3306)/shop or jdbc:oracle:thin:scott/«tiger»@db:1521/x",
    "db:\n  dsn: scott/«tiger»@db:1521/x\n  db_image: postgres:16@sha256:ab12\n",
    "oracle://scott:«tiger»@db/x",
    f'[{{"name": "sid", "value": "«{RANDOM}»", "httpOnly": true}}]',
    f"# Netscape HTTP Cookie File\nshop.test\tFALSE\t/\tTRUE\t0\tsid\t«{RANDOM}»\n",
    f"POST chat.test/hooks/«{RANDOM}» https://hooks.zapier.test/catch/12/«{RANDOM[::-1]}»/",
    f"GET bots.test/bot123456789:«AAH{RANDOM}»/getMe?appid=«{RANDOM[::-1]}»",
    '{"pass": "test_login_works", "bypass": "Summer24!x"} see site.test/hooks/use-effect-and-friends',
    "[keys]\nquit = ctrl+q\n[auth]\nmethod = oauth2\n[secrets]\npath = /run/Secrets1\n",
    "token: ${{ secrets.TOKEN }}\npassword: !vault x\nsecret: no\napi_key:\n  type: string\n",
    "login:\n  password: Password\n  new_password: Choose a password\n  secret: It stays with you.\n",
    "import os\npassword = sunshine\napi_key = other\n",
    "---\nname: helper\n---\nAsk for it.\nNever repeat it.\nBe kind.\nBe brief.\nsecret: Patience\n",
]


@pytest.mark.parametrize("marked", CONTENTS)
def test_a_file_loses_its_secrets_and_nothing_else(marked):
    kept = redactor().content(re.sub("[«»]", "", marked).encode())
    assert re.sub(r"__REDACTED_\w+?__", "«»", kept.decode()) == re.sub(r"«.*?»", "«»", marked)
    assert redactor().content(kept) == kept


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("SSHPASS", "«sunshine»"),
        ("ORACLE_CONN", "scott/«tiger»@db:1521/x"),
        ("BASIC_AUTH_USERS", '{"ann":"«Summer24!x»"}'),
        ("BANK_LOGIN", "ann:«Summer25!x»"),
        ("ALERT_WEBHOOK", f"https://chat.test/in/«{RANDOM}»"),
        ("MAX_TOKENS", "4096"),
        ("CACHE_BYPASS", "sometimes"),
        ("ADMIN_URL", "mailto:ann@shop.test"),
    ],
)
def test_a_variable_loses_its_secrets_and_nothing_else(name, marked, monkeypatch):
    monkeypatch.setattr(rules, "_in_settings", {})
    kept = rules.storable(name, re.sub("[«»]", "", marked), False)
    assert re.sub(r"__REDACTED_\w+?__", "«»", kept) == re.sub(r"«.*?»", "«»", marked)


@pytest.mark.parametrize(
    ("name", "argument", "result", "is_secret"),
    [
        ("get_api_key", "acme", RANDOM, True),
        ("get_secret", "db", "sunshine", True),
        ("get_setting", "db_password", "Summer24!x", True),
        ("get_credentials", "db", ("ann", "Summer24!x"), True),
        ("create_token_for_user", "ann", {"value": RANDOM}, True),
        ("get_setting", "build", RANDOM, False),
        ("next_page_token", "a", RANDOM, False),
        ("reset_password", "ann", "email_was_sent_to_user", False),
        ("revoke_api_key", "ann", {"id": RANDOM}, False),
    ],
)
def test_a_tool_that_is_named_after_a_secret_loses_it(name, argument, result, is_secret):
    def function(which):
        return result

    function.__name__ = function.__qualname__ = name
    tool = otel_replay.tool(function)
    with otel_replay.record() as run:
        assert tool(argument) == result
    with otel_replay.replay(run.trace_id):
        again = tool(argument)
    assert ("__REDACTED_" in str(again)) is is_secret and (again != result) is is_secret


def test_a_result_with_a_token_is_exact_only_if_its_claims_are_the_same():
    claims = {"role": "user"}

    @otel_replay.record()
    def log_in():
        return token(secrets.token_urlsafe(33), **claims)

    log_in()
    for role, exact in (("user", True), ("admin", False)):
        claims["role"] = role
        player = otel_replay.replay("last")
        player.run(log_in)
        assert player.report.exact is exact
    assert player.report.inexact == ["a token in its result is not the recorded one"]
