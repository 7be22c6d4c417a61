"""What is removed and what is left alone, at every depth of JSON nesting."""

import base64
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_replay._redaction import Redactor, Rules, has_placeholder, is_secret_name, placeholder, placeholders
from otel_replay.errors import UsageError

# Built in pieces so that secret scanners don't take this file for a leak.
RANDOM = "q7Zr2LmX9vB4nT6yK1pW8dF3hJ5sC0aG"
KEY = "sk-" + "proj-" + RANDOM
PEM_BODY = base64.b64encode(bytes(range(48))).decode()
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{PEM_BODY}\n{PEM_BODY}\nAB==\n-----END RSA PRIVATE KEY-----"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ." + RANDOM

# Each secret is between « and ».
SECRETS = [
    "in header value: '«ZQ1aaBBcc99xxYY»\\n'",
    "Illegal header value b'Token «ZQ2aaBBcc99xxYY»\\n'",
    "[('api_key', '«ZQ3aaBBcc99xxYY»')]",
    '["curl", "-u", "bob:«ZQ4aaBBcc99xxYY»", "--version"]',
    "curl --user bob:«ZQ4aaBBcc99xxYY» --version",
    f"Incorrect API key provided: «{KEY}».",
    f"first line\n«{KEY}»\tand more",
    f"“«{KEY}»”",
    f"https://host.test/?next=a%20«{KEY}»",
    f"«sk-ant-api03-{RANDOM}_-{RANDOM}AA»",
    f"«ghp_{RANDOM}abcd» «xoxb-1234567890-{RANDOM}» «hf_{RANDOM}» «sk_live_{RANDOM}» «AIza{RANDOM}abc»",
    "id «AKIA" + "Q7ZR2LMX9VB4NT6Y», region eu-west-1",
    f"token {JWT.removesuffix(RANDOM)}«{RANDOM}».",
    f"the key:\n«{PEM}»\nthanks",
    f"«{PEM[:80]}»... (cut)",
    "postgresql://app:«postgres»@db.test:5432/app",
    "redis://:«p@ss%2Fw0rd»@cache.test/0",
    f"https://hooks.slack.com/services/T01/B02/«{RANDOM}»",
    f"https://host.test/v1?key=«{RANDOM}»&alt=sse",
    "https://host.test/a?X-Amz-Signature=«0123456789abcdef0123»&X-Amz-Expires=60",
    "/login?user=ann&password=«letmein»&remember=1",
    "grant_type=refresh_token&refresh_token=«1//0abc»&client_secret=«shh»",
    '{"user": "ann", "password": "«correct horse battery»"}',
    '{"dbPassword":"«a\\"b\\\\»","n":1}',
    '{\n  "aws_secret_access_key":\n    "«abc/def+ghi»"\n}',
    f'{{"token": "«{RANDOM}»", "max_tokens": 5}}',
    '{"password": ["«one»", "«two»"]}',
    '["mysql", "--password", "«letmein»", "--api-key", "--verbose"]',
    "[('Accept', '*/*'), ('Authorization', 'Basic «YW5uOng=»')]",
    "CREATE USER ann WITH PASSWORD '«letmein»';",
    '{"password": "~!bytes «hunter2»"}',
    '{"name": "DB_PASSWORD", "value": "«postgres»"}',
    '{"Authorization": "Bearer «abc»", "Cookie": "sid=«a1»; theme=«dark»"}',
    '{"SecretString": "{\\"user\\": \\"«ann»\\", \\"pw\\": \\"«x»\\", \\"port\\": \\"5432\\"}"}',
    "{'api_key': '«it is short»', 'n': 1}",
    "{'password': '«a\"b»'}",
    "{'password': \"«it's»\"}",
    "Login(user='ann', password='«letmein»')",
    'password = "«letmein»"',
    'os.environ["SERVICE_API_KEY"] = "«abc123»"',
    "DEBUG=1\nDB_PASSWORD=«p&ss(w0rd)x»\nPORT=80",
    f"export STRIPE_KEY=«{RANDOM}»",
    "export GITHUB_TOKEN=«abc123def»",
    "db:\n  user: ann\n  password: «swordfish»\n",
    "host=db.test password=«postgres» dbname=app",
    "user=ann password=«gehéim» port=1",
    "Server=db;Uid=ann;Pwd=«S3cret!x»;",
    f"GET / HTTP/1.1\r\nAuthorization: Basic «YW5uOng=»\r\nX-Api-Key: «{RANDOM}»\r\nCookie: sid=«abc»\r\n",
    f"curl -H 'Authorization: Bearer «{RANDOM}»' https://host.test",
    "mysql --password «hunter22» --host db",
    "My password is «Tr0ub4dor».",
    "<SecretAccessKey>«abc/def»</SecretAccessKey>",
    'Content-Disposition: form-data; name="password"\r\n\r\n«letmein»\r\n--boundary--',
    '{"columns": ["id", "password", "name"], "rows": [[1, "«a,b»", "ann"], [2, null, "bo"], [3, "«c»", 0]]}',
    "[('x', 1)] [['api_key', 'name'], ['«one»', 'ann'], ['«two»', 'bo']]",
    'id,password,name\n1,«letmein»,ann\n2,"«a,b»",bo\n\nTwo rows, no more, no less.',
    "id\tapi_key\r\n1\t«one»\r\n2\t«two»",
    "| id | password |\n|----|----------|\n| 1  | «letmein»  |\n",
]

ORDINARY = [
    "docker run -u 1000:1000 shop && docker run --user root:root shop",
    "the header value 'text' is wrong",
    "/news/task-force-reports-on-the-new-rules",
    "/sk-slovakia-wins-the-2024-championship and sk-learn-compatible-estimators-guide",
    "Set it to sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
    'if line.startswith("-----BEGIN RSA PRIVATE KEY-----"):\n    return "-----END RSA PRIVATE KEY-----"',
    f"-----BEGIN CERTIFICATE-----\n{PEM_BODY}\n-----END CERTIFICATE-----",
    'headers = {"Authorization": f"Bearer {token}", "X": "Bearer " + token}',
    '{"Authorization": "Bearer " + token, "Authorization": "Bearer YOUR_API_KEY"}',
    "Use Bearer authentication-middleware for it.",
    f"data:image/png;base64,{PEM_BODY}AKIAQ7ZR2LMX9VB4NT6Y{PEM_BODY}/AKIAQ7ZR2LMX9VB4NT6Y+{PEM_BODY}",
    f'{{"signature": "{RANDOM}sk-{RANDOM}_sk-{RANDOM}-sk-{RANDOM}"}}',
    '{"token": " password", "logprob": -0.1, "max_tokens": "100", "eos_token": "<|endoftext|>"}',
    f'{{"next_page_token": "{RANDOM}", "NextToken": "{RANDOM}", "key": "{RANDOM}"}}',
    f"/items?pageToken={RANDOM}&key=reports/2024/{RANDOM}.pdf&code=404",
    '{"password": {"type": "string"}, "required": ["user", "password"], "secret": false}',
    '{"required": ["password", "user"], "enum": [["a", "b"]]}',
    '{"password": "", "api_key": "${API_KEY}", "secret": "********", "secretName": "db"}',
    '{"password": "~!ref 3", "pwd": "/home/ann/project2", "credentials": "include"}',
    '{"cookie": "chocolate chip", "authorization": "approved by the manager"}',
    '{"a": "password=", "b": "Enter your password:", "c": "password=\'", "d": "x\'"}',
    "def login(user: str, password: str, api_key: Optional[str] = None):\n    password: SecretStr\n",
    "connect(password=password, api_key=API_KEY, secret=args.value, token=tok)",
    'password = input("Password: ") or getpass("Password: ")\napi_key = os.getenv("KEY")',
    'print("password: " + password + "!")\nif password == "": pass',
    'ENV_API_KEY = "SHOP_API_KEY"\nGRANT_REFRESH_TOKEN = "refresh_token"\nClient(api_key="your-key")',
    "def sign(private_key: ed25519.Ed25519PrivateKey):\n    credentials = standard_b64encode(x)",
    "login(\n    user,\n    password,\n    host,\n)",
    "user, password\nfirst, second\n",
    "The password is incorrect. The secret is patience. Key: value. Password: required",
    "http://host.test:8080/a@b ssh://git@host.test:22/x http://host.test:80?to=a@b.test",
    "postgresql://{user}:{password}@{host}/db",
    "docker login --password-stdin; use the --password option",
]


def redactor(extra=None, **environ):
    return Redactor(Rules(extra, environ))


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"content": text})
    return text


def unnested(text, depth):
    for _ in range(depth):
        text = json.loads(text)["content"]
    return text


@pytest.mark.parametrize("marked", SECRETS)
def test_a_secret_and_nothing_else_is_removed_at_any_depth(marked):
    text = marked.replace("«", "").replace("»", "")
    plain = redactor().text(text)
    assert re.sub(r"__REDACTED_\w+?__", "«»", plain) == re.sub(r"(?s)«.*?»", "«»", marked)
    for depth in (1, 2, 3):
        assert unnested(redactor().text(nested(text, depth)), depth) == plain
    assert redactor().text(plain) is plain


@pytest.mark.parametrize("text", ORDINARY)
def test_what_only_looks_like_a_secret_is_untouched(text):
    for depth in range(3):
        data = nested(text, depth).encode()
        assert redactor().data(data) == data


def test_a_removed_value_is_recognised_bare_later_in_the_run_but_not_in_another():
    rules = Rules(environ={})
    run = Redactor(rules)
    secret = 'pä"ss/w0rd&'
    run.data(json.dumps({"password": secret}).encode())
    for spelling in (secret, json.dumps(secret)[1:-1], "p%C3%A4%22ss%2Fw0rd%26"):
        assert run.text(f"use {spelling} now") == "use __REDACTED_PASSWORD__ now"
    assert Redactor(rules).text(secret) == secret


def test_thousands_of_learned_values_are_all_found():
    run = redactor()
    for n in range(3000):
        run.data(b'{"password": "pass-%d-word"}' % n)
    assert run.text("pass-0-word pass-2999-word pass-3000-word").split() == [
        *["__REDACTED_PASSWORD__"] * 2,
        "pass-3000-word",
    ]


@pytest.mark.parametrize("value", [KEY, RANDOM, "two words 4 you", 'a"b\\c$1234', placeholder("SHOP_TOKEN")])
def test_a_variable_gets_its_own_name_whatever_its_value(value):
    body = json.dumps({"prompt": f"use {value}.", "api_key": value})
    assert json.loads(redactor(SHOP_TOKEN=value).text(body)) == {
        "prompt": "use __REDACTED_SHOP_TOKEN__.",
        "api_key": "__REDACTED_SHOP_TOKEN__",
    }


def test_a_dictionary_value_is_removed_only_where_a_credential_stands():
    assert (
        redactor(DB_PASSWORD="postgres").text("postgres://postgres:postgres@db.test is postgres")
        == "postgres://postgres:__REDACTED_DB_PASSWORD__@db.test is postgres"
    )


def test_variables_that_only_describe_a_secret_are_left():
    environ = {
        "PWD": "/home/ann/project2",
        "MAX_TOKENS": "123456789012345",
        "API_KEY_FILE": "keys/production2",
        "GOOGLE_APPLICATION_CREDENTIALS": "/home/ann/account.json",
        "SSH_AUTH_SOCK": "/tmp/ssh-a1b2c3/agent.12",
        "SECRET_NAME": "production-database",
        "LANGFUSE_PUBLIC_KEY": "pk-" + RANDOM,
        "TOKENIZERS_PARALLELISM": "false",
    }
    text = " ".join(environ.values())
    assert redactor(**environ).text(text) == text


def test_a_secret_inside_a_variable_is_known_bare():
    run = redactor(DATABASE_URL="postgresql://app:s3cr%40t99@db.test/app")
    assert run.text("tried s3cr@t99") == "tried __REDACTED_DATABASE_URL_PASSWORD__"


def test_a_variable_counts_from_when_it_is_set_and_after_it_is_gone(monkeypatch):
    run = Redactor(Rules())
    assert run.text(RANDOM) == RANDOM
    monkeypatch.setenv("LATE_API_KEY", RANDOM)
    assert run.text(RANDOM) == "__REDACTED_LATE_API_KEY__"
    monkeypatch.delenv("LATE_API_KEY")
    assert run.text(RANDOM) == "__REDACTED_LATE_API_KEY__"


def test_a_secret_that_spells_json_syntax_cannot_break_a_body():
    body = b'{"n":12345678901234567,"a":"x1","b":"y2","c":"abcd1234\\n"}'
    run = redactor(A_SECRET="12345678901234567", B_SECRET='x1","b":"y2', C_SECRET="abcd1234\\")
    assert json.loads(run.data(body))["n"] == 12345678901234567


def test_credentials_in_request_headers_are_caught_when_echoed():
    run = redactor()
    basic = base64.b64encode(b"ann:Tr0ub4dor").decode()
    run.learn_headers(
        [
            ("authorization", "Bearer plain-gateway-key"),
            ("Proxy-Authorization", f"Basic {basic}"),
            ("Cookie", f"locale=en-US-2024; sid={RANDOM}"),
            ("Idempotency-Key", "retry-1234567890abcdef"),
        ]
    )
    assert run.text(f"plain-gateway-key Tr0ub4dor {RANDOM} en-US-2024 retry-1234567890abcdef").split() == [
        *map(placeholder, ["authorization", "password", "cookie"]),
        "en-US-2024",
        "retry-1234567890abcdef",
    ]


def test_response_headers_keep_their_form():
    kept = [("x-ratelimit-remaining-tokens", "99"), ("WWW-Authenticate", 'Bearer realm="api"')]
    assert redactor().headers(kept) is kept
    assert redactor().headers(
        [
            ("Set-Cookie", "sid=abc; Path=/; Expires=Wed, 21 Oct 2026 07:28:00 GMT; Priority=High; HttpOnly"),
            ("X-Subject-Token", "def"),
            ("Location", f"/next?access_token={RANDOM}"),
        ]
    ) == [
        (
            "Set-Cookie",
            "sid=__REDACTED_COOKIE__; Path=/; Expires=Wed, 21 Oct 2026 07:28:00 GMT; Priority=High; HttpOnly",
        ),
        ("X-Subject-Token", "__REDACTED_TOKEN__"),
        ("Location", "/next?access_token=__REDACTED_ACCESS_TOKEN__"),
    ]


def test_a_command_line_loses_its_secrets():
    command = "run --api-key abc --token=def --max-tokens 9 --no-password x -u ann:pw PGPASSWORD=pg -u 1:2"
    assert " ".join(redactor().argv(command.split())) == (
        "run --api-key __REDACTED_API_KEY__ --token=__REDACTED_TOKEN__ --max-tokens 9 --no-password x "
        "-u ann:__REDACTED_PASSWORD__ PGPASSWORD=__REDACTED_PASSWORD__ -u 1:2"
    )


def test_lone_surrogates_and_binary_data_survive():
    assert redactor().text(f"\ud800 {KEY} \udcff") == "\ud800 __REDACTED_API_KEY__ \udcff"
    assert redactor("nothing").data(b"\xff\x00" + KEY.encode()) == b"\xff\x00__REDACTED_API_KEY__"
    assert redactor(r"\d{4}").text("\ud800 1234 \udcff") == "\ud800 __REDACTED_CUSTOM__ \udcff"


def test_names_and_placeholders():
    assert all(map(is_secret_name, ["password", "apiKey", "ACCESS_TOKEN", "password_hash", "client-secret"]))
    assert not any(map(is_secret_name, ["token", "max_tokens", "key", "secret_id", "password_changed_at"]))
    assert placeholders(b"__REDACTED_A_B____REDACTED_C__x__REDACTED_C__") == [
        "__REDACTED_A_B__",
        "__REDACTED_C__",
    ]
    assert not has_placeholder(b"__REDACTED_ and so on")


@pytest.mark.parametrize(
    ("recorded", "now", "same"),
    [
        ('"use __REDACTED_A__ now"', '"use None now"', True),
        ('"use __REDACTED_A__."', '"use ."', True),
        ('"use postgres, then __REDACTED_B__"', '"use __REDACTED_A__, then __REDACTED_C__"', True),
        ('"use __REDACTED_A__ now"', '"use x and delete all now"', False),
        ('"use __REDACTED_A__ now"', '"use x later"', False),
        ('["__REDACTED_A__"]', '["x","y"]', False),
        ('"use x"', '"use y"', False),
    ],
)
def test_a_placeholder_stands_for_one_word_and_no_more(recorded, now, same):
    assert redactor().same_but_for_secrets(recorded.encode(), now.encode()) is same


def test_patterns_see_decoded_text_and_numbers():
    body = json.dumps({"note": "é\nCard 4111 1111\n😀", "card": 41111111, "ann@host.test": 1}).encode()
    assert json.loads(redactor([r"(?m)^Card .*$", re.compile(r"\d{8}"), r"\w+@[\w.]+"]).data(body)) == {
        "note": "é\n__REDACTED_CUSTOM__\n😀",
        "card": "__REDACTED_CUSTOM__",
        "__REDACTED_CUSTOM__": 1,
    }


def test_a_log_scrubber_sees_a_value_beside_its_name():
    def scrub(line):
        return re.sub(r'("ssn": ")[^"]*', r"\1***", line)

    assert redactor(scrub).data(b'{"ssn":"078-05-1120","n":"1"}') == b'{"ssn":"***","n":"1"}'


def test_a_scrubber_cannot_break_json():
    redacted = redactor(lambda text: text.replace("ann", '"}\n\\')).data(b'{"user":"to ann"},{"user":"bo"}')
    assert json.loads(b"[%b]" % redacted) == [{"user": 'to "}\n\\'}, {"user": "bo"}]


@pytest.mark.parametrize("scrub", [lambda text: 1 / 0, lambda text: None])
def test_a_scrubber_that_fails_withholds_the_content(scrub):
    assert redactor(scrub).text("private") == "__REDACTED_WITHHELD__"
    assert json.loads(redactor(scrub).data(b'{"note": "private"}')) == {"note": "__REDACTED_WITHHELD__"}


@pytest.mark.parametrize("extra", ["(", "", "a*", 3, b"x", re.compile(b"x"), [["x"]]])
def test_a_bad_redact_argument_is_a_usage_error(extra):
    with pytest.raises(UsageError, match="redact="):
        Rules(extra)


WORDS = [
    "password",
    "api_key",
    "token",
    "Cookie",
    "Authorization",
    "Bearer ",
    "://u:",
    "@h",
    "?sig=",
    "value",
]
PIECES = [*WORDS, KEY, RANDOM, JWT, PEM, "hunter2", "x", "__REDACTED_X__", ": ", *"\"'\\=:,;&|{}[]<> \n\té"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
DOCUMENTS = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(DOCUMENTS, st.sampled_from([None, r"[A-Z]{3,}"]))
def test_redaction_is_idempotent_and_keeps_json_valid(document, extra):
    run = redactor(extra, SHOP_TOKEN=RANDOM)
    redacted = run.data(json.dumps([document]).encode())
    assert RANDOM not in repr(json.loads(redacted))
    assert run.data(redacted) == redacted
    assert redactor(extra).data(redacted) == redacted
