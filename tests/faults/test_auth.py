"""A fault while a check of a credential is being recorded changes no answer."""

import pytest

from support.injection import assert_unchanged
from support.programs import Program, refusing_proxy
from support.provider import Provider, Reply

SOURCE = """
import hmac, os, secrets, warnings
import jose.jwt, jwt
import otel_replay
from support.injection import check

KEY, OTHER = "a" * 64, "b" * 64

def outcome(function, *args):
    try:
        return function(*args)
    except (jwt.PyJWTError, jose.JOSEError, TypeError) as error:
        return repr(error)

def scenario():
    with otel_replay.record():
        found = [outcome(hmac.compare_digest, KEY, other) for other in (KEY, OTHER, 1)]
        for kid in ("one", "two"):
            token = jwt.encode({"sub": "ann"}, KEY, headers={"kid": kid})
            client = jwt.PyJWKClient(os.environ["URL"])
            found.append(outcome(lambda: client.get_signing_key_from_jwt(token).key))
        for decode in (jwt.decode, jose.jwt.decode):
            for key, algorithm in ((KEY, "HS256"), (OTHER, "HS256"), (KEY, "HS512")):
                found.append(outcome(decode, token, key, [algorithm]))
        return found, secrets.compare_digest(b"a", b"b")

warnings.simplefilter("ignore")
check(scenario, only="otel_replay._instrumentors.auth")
"""


@pytest.mark.full
def test_no_fault_changes_the_answer_of_a_check(tmp_path):
    keys = {"keys": [{"kty": "oct", "kid": "one", "k": "c2VjcmV0"}]}
    with refusing_proxy() as proxy, Provider(lambda request: Reply(keys)) as server:
        found = assert_unchanged(
            Program(tmp_path, SOURCE, "auth").python("agent.py", URL=server.url, **proxy)
        )
    assert "b'secret'" in found["expected"] and "InvalidSignatureError" in found["expected"]
    assert {"_verify", "_look_up", "keep"} <= {name.partition(":")[2] for name in found["broken"]}
