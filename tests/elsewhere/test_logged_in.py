"""A logged-in request to Django or Flask replays without the secret key, and its tape holds no credential."""

import base64
import json
import re
import secrets
import zlib
from pathlib import Path

import httpx
import pytest

import otel_replay
from support.programs import Project, refusing_proxy
from support.servers import free_addresses, running

pytestmark = pytest.mark.full

SITES = Path(__file__).parent / "auth_apps" / "logged_in.py"
ACCESS_TOKEN = secrets.token_hex(16)


class Browser:
    """Visits the sites. It has the trace of each visit by name, and the secrets that it has seen."""

    def __init__(self, project, client):
        self.project, self.client, self.runs, self.secrets = project, client, {}, {ACCESS_TOKEN}

    def visit(self, name, status=200, headers=None, **options):
        """The first two words of `name` are the site and the path."""
        app, what = name.split()[:2]
        trace = secrets.token_hex(16)
        headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"} | (headers or {})
        method = "POST" if "post" in name else "GET"
        response = self.client.request(method, f"/{what}", headers=headers, **options)
        assert response.status_code == status, (name, response.text)
        self.runs[name] = app, trace
        self.secrets |= {cookie.value[-20:] for cookie in self.client.cookies.jar}
        return response.text

    def log_in_and_post(self, app, field, refusal):
        self.visit(f"{app} chat as a stranger", 401)
        self.visit(f"{app} login")
        self.visit(f"{app} form")
        token = self.visit(f"{app} form again")
        self.secrets.add(token[-20:])
        self.visit(f"{app} chat post by header", headers={"x-csrftoken": token})
        self.visit(f"{app} chat post by form", data={field: token})
        self.visit(f"{app} chat post by parts", data={field: token}, files={"file": b"text"})
        self.visit(f"{app} chat as before")
        self.visit(f"{app} connect", headers={"authorization": f"Bearer {ACCESS_TOKEN}"})
        self.visit(f"{app} chat with a secret")
        self.visit(f"{app} chat post with a wrong token", refusal, headers={"x-csrftoken": "a1" * 32})

    def replay(self, edit, *names):
        lines = "".join(json.dumps(self.runs[name]) + "\n" for name in names)
        said = self.project.python(SITES, edit, input=lines).stdout.splitlines()
        return dict(zip(names, map(json.loads, said), strict=True))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    folder, addresses, key = tmp_path_factory.mktemp("sites"), free_addresses(2), secrets.token_hex(25)
    with refusing_proxy() as proxy:
        project = Project(folder, "auth", **proxy, OTEL_REPLAY_STORE=folder / "store")
        project.python(SITES, SECRET_KEY=key)
        env = project.environ(SECRET_KEY=key, PORTS=" ".join(each.split(":")[1] for each in addresses))
        client = httpx.Client(base_url=f"http://{addresses[0]}", trust_env=False, timeout=120)
        found = Browser(project, client)
        with running([project.interpreter, SITES], folder, addresses, env), client:
            found.visit("django start")
            found.visit("django login first")
            for name in ("nested", "password", "cached cold", "cached warm"):
                found.visit(f"django {name}")
            client.cookies.clear()
            found.log_in_and_post("django", "csrfmiddlewaretoken", 403)
            client.base_url = f"http://{addresses[1]}"
            found.log_in_and_post("flask", "csrf_token", 400)
            client.cookies.delete("session")
            found.visit("flask chat remembered")
            client.cookies.clear()
            found.visit("flask chat forged", 401, {"cookie": "remember_token=1|" + "ab" * 64})
            httpx.get(client.base_url.join("/last"), trust_env=False)  # by now the others' runs have ended
        (folder / "site.db").unlink()
        yield found


def test_a_logged_in_request_replays_without_the_key(browser):
    said = browser.replay("none", *browser.runs)
    assert "password was read" in said.pop("django password")
    assert "in place of a secret" in said.pop("django chat with a secret")
    others = [f"{name}: {verdict}" for name, verdict in said.items() if verdict != "exact"]
    assert not others, "\n".join(others)


def test_a_change_to_what_the_session_holds_is_not_exact(browser):
    said = browser.replay("session", "flask chat as before", "django chat as before")
    assert "the session in the cookie session differs" in said["flask chat as before"]
    assert "UPDATE" in said["django chat as before"]


def test_no_credential_is_on_a_tape_even_inside_a_session(browser):
    store = browser.project.folder / "store"
    held = b" ".join(
        piece
        for tape in (otel_replay.load(trace, source=store) for _, trace in browser.runs.values())
        for piece in [
            *tape.notes.values(),
            *(each.name.encode() + each.content for each in tape.inputs),
            *(part for step in tape.steps for part in [step.body, *step.parts]),
        ]
    )
    for dot, text in re.findall(rb"(\.?)(e[yJ][\w-]{20,})[.:]", held):
        data = base64.urlsafe_b64decode(text + b"==")
        held += zlib.decompress(data) if dot else data
    assert b'"access_token":"__REDACTED_' in held
    assert [secret for secret in browser.secrets if secret.encode() in held] == []
