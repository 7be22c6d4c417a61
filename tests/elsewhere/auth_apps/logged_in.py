"""A Django site and a Flask site with logins, sessions and CSRF protection.

With no argument it serves both. With one, it replays the traces on its standard input, with that edit.
"""

import json
import os
import sys
import threading
from wsgiref.simple_server import make_server

import django
import flask
import flask_login
from django.apps import apps
from django.conf import settings
from django.contrib import auth
from django.core.cache import cache
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import transaction
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from flask_wtf import csrf

import otel_replay
from otel_replay import web

otel_replay.instrument()

KEY = os.environ.get("SECRET_KEY", "a laptop's")
EDIT = "".join(sys.argv[1:])


@otel_replay.tool
def ask():
    return f"answer {os.urandom(3).hex()}"


def asking(get_response):
    """A middleware that gives even a refused request a tape."""
    return lambda request: ask() and get_response(request)


settings.configure(
    SECRET_KEY=KEY,
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        f"{__name__}.asking",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
)
django.setup()
User, Group = auth.get_user_model(), apps.get_model("auth.Group")


def view(request, what):
    answer = ask()
    if what == "login":
        auth.login(request, User.objects.get())
    elif what == "start":
        request.session["history"] = [answer]
    elif not request.user.is_authenticated:
        return HttpResponse(status=401)
    elif what == "form":
        answer = get_token(request)
    elif what == "chat":
        said = "something else" if EDIT == "session" else answer
        request.session["history"] = [*request.session.get("history", []), *[said] * 9]
    elif what == "connect":
        request.session["access_token"] = request.headers["Authorization"].split()[1]
    elif what == "nested":
        with transaction.atomic():
            Group.objects.get_or_create(name=answer)
            request.user.save()
    elif what == "password":
        request.user.has_usable_password()
    elif what == "cached":
        cache.add("visits", 0)
        answer = f"{cache.get_or_set('greeting', lambda: {'text': ask()})} {cache.incr('visits')}"
        answer += repr(cache.get_or_set("a pickle, which stays bytes", b"cos\ngetcwd\n(tR."))
    return HttpResponse(answer, headers={"Allow": "GET, POST" if EDIT else "POST, GET"})


urlpatterns = [path("<what>", view)]

site = flask.Flask(__name__)
site.secret_key = KEY
site.before_request(lambda: ask() and None)
csrf.CSRFProtect(site)


class Ann(flask_login.UserMixin):
    id = 1


flask_login.LoginManager(site).user_loader(lambda _: Ann())


@site.route("/<what>", methods=["GET", "POST"])
def page(what):
    answer = ask()
    if what == "login":
        flask_login.login_user(Ann(), remember=True)
    elif not flask_login.current_user.is_authenticated:
        flask.abort(401)
    elif what == "form":
        answer = csrf.generate_csrf()
    elif what == "chat":
        said = "something else" if EDIT == "session" else answer
        flask.session["history"] = [*flask.session.get("history", []), *[said] * 9]
    elif what == "connect":
        flask.session["access_token"] = flask.request.headers["Authorization"].split()[1]
    return answer


APPS = {"django": get_wsgi_application(), "flask": site}

if EDIT:
    for line in sys.stdin:
        app, trace = json.loads(line)
        player = otel_replay.replay(trace)
        try:
            web.resend(player, APPS[app])
            print(json.dumps("exact" if player.report.exact else str(player.report)))
        except otel_replay.Diverged as error:
            print(json.dumps(str(error)))
elif "PORTS" in os.environ:
    for app, port in zip(APPS.values(), os.environ["PORTS"].split(), strict=True):
        threading.Thread(target=make_server("127.0.0.1", int(port), app).serve_forever, daemon=True).start()
    threading.Event().wait()
else:
    call_command("migrate", verbosity=0)
    User.objects.create_user("ann", password=KEY[::-1])
