"""Tokens keep their claims and lose their use, and configuration loses its passwords."""

import base64
import json
import re
import secrets

import pytest

import otel_replay
from otel_replay._redaction import Redactor, Rules, has_placeholder, placeholders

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
