"""Decides what a program is told about a variable, wherever it looks: the environment, a file or settings."""

from __future__ import annotations

import os
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import lru_cache

from otel_replay._boundary import Scope, Session, current, untracked
from otel_replay._boundary.supplied import chosen_by_test, lasting, supplied
from otel_replay._data.text import line
from otel_replay._instrumentors.auth.checks import was_presented
from otel_replay._instrumentors.machine import loading, meanings
from otel_replay._instrumentors.machine.facts import Facts, Value
from otel_replay._redaction import is_secret_variable, placeholder, rules
from otel_replay._redaction.placeholder_text import PLACEHOLDER_IN_TEXT, is_redacted_copy

facts = Facts("variable")
hidden = ContextVar("otel_replay.hidden", default="")  # a variable that a settings library is not to see

JSON = " (JSON)"  # ends the holder of a setting that is no text, such as a list

_declared_secret: set[str] = set()
_MOST_NAMED = 12
# A report has one line for each of these, which ends with the names.
_DIFFERS = "the recorded value won over this machine's (--env NAME=VALUE overrides it) for"
_LACKING = "the tape has no value, so this machine's was read, for"
_LIVE = "what may run for real takes no address or key from a tape, so this machine's was read for"
_OBEYED = "what may run for real obeys this machine, so its value won over the recorded one for"
_CODE = "a tape that is not your own may not choose code, so give --env NAME=VALUE for"


class _Named:
    """The variables that a replay's report names, by the clause that they end."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {}


def replay_with_variables(scope: Scope | None) -> Session | None:
    """Return the session of `scope`, if that is the replay of a tape that holds variables."""
    session = scope.session if scope else None
    return session if session and session.replaying and session.has_inputs("environment") else None


def look_up(
    name: str, here: Value, reader: str, *, holder: str = "", secret: bool = False, by_library: bool = False
) -> Value:
    """Return what the function `reader` is to be told of a variable that is `here` on this machine.

    `holder` names the file or class that it comes from, unless that is the environment. With `secret`, it
    is one whatever its name.
    """
    scope, key, value = current(), key_of(name, holder), here
    session = replay_with_variables(scope)
    if meanings.is_the_machines(name) or (scope and scope.session.replaying and not session):
        return here
    if session and name in session.surroundings.env and not holder.endswith(JSON):
        value = session.surroundings.env[name]
    elif scope and session and not _is_overridden(session, name):
        if key in facts.recorded(session):
            recorded = _without_keys(name, facts.recall(session, key, reader))
            value = _choose(scope, name, recorded, here, by_library)
        elif here is not None and not (by_library or scope.live or holds_placeholder(here)):
            _name(session, _LACKING, name)
    facts.note(scope, key, storable(name, value, secret), reader)
    return value


def told(scope: Scope, name: str, value: Value, reader: str) -> None:
    """Say that `reader` was told a value that the program itself has put in the environment."""
    if not meanings.is_the_machines(name):
        facts.note(scope, name, storable(name, value), reader)


def note(name: str, value: Value, holder: str = "", secret: bool = False) -> None:
    """Have later runs carry a variable that was read before there was a patch to see it."""
    key = key_of(name, holder)
    if not (meanings.is_the_machines(name) or facts.knows(key)):
        facts.note(None, key, storable(name, value, secret))


def recall_flag(key: str, here: bool) -> bool:
    """Return whether something was so in the recording, such as that a file had variables."""
    scope, value = current(), str(here)
    if (session := replay_with_variables(scope)) and key in facts.recorded(session):
        value = str(facts.recall(session, key, "") == "True")
    facts.note(scope, key, value)
    return value == "True"


def key_of(name: str, holder: str) -> str:
    """Return the key under which a tape has a variable."""
    return f"{holder}/{name}" if holder else name


def recorded_names(holder: str) -> list[str]:
    """On replay, return the names of the tape's variables that came from `holder`."""
    session, start = replay_with_variables(current()), key_of("", holder)
    keys = facts.recorded(session) if session else ()
    return [key.removeprefix(start) for key in keys if key.startswith(start)]


def is_secret(name: str) -> bool:
    """Tell whether a variable or a field is named like a secret, in any case."""
    return is_secret_variable(name.upper())


def holds_placeholder(value: object) -> bool:
    """Tell whether `value` is text with a placeholder in it."""
    return isinstance(value, str) and PLACEHOLDER_IN_TEXT.search(value) is not None


def storable(name: str, value: Value, secret: bool = False) -> Value:
    """Return a value without its secrets. What one reader has declared a secret is one for all."""
    if secret:
        _declared_secret.add(name)
    return value and rules.storable(name, value, name in _declared_secret)


def _without_keys(name: str, recorded: Value) -> Value:
    """Return a tape's value without secrets. Only a forged one has any, such as the forger's own key."""
    stored = storable(name, recorded)
    is_signed = stored is not None and stored.startswith("eyJ") and not holds_placeholder(stored)
    return placeholder(name) if is_signed and is_secret(name) else stored


def _is_overridden(session: Session, name: str) -> bool:
    """Tell whether the user has said that this machine's value wins. `--env` has put its own there."""
    with untracked():
        patterns = os.environ.get("OTEL_REPLAY_ENV", "").replace(",", " ").split()
    chosen = tuple(f"{each.upper()}__" for each in (*session.surroundings.env, *chosen_by_test))
    name = name.upper()  # one that is chosen may be a JSON object, which holds the setting of this name
    return f"{name}__".startswith(chosen) or any(fnmatchcase(name, each.upper()) for each in patterns)


def _choose(scope: Scope, name: str, recorded: Value, here: Value, by_library: bool) -> Value:
    """Return the recorded value or this machine's, and tell the report if they differ."""
    session = scope.session
    if (
        recorded
        and (is_secret(name) or PLACEHOLDER_IN_TEXT.fullmatch(recorded))
        and was_presented(session, recorded)
    ):
        here = None  # it was not known in time to be sent with the request
    if holds_placeholder(here):  # a replay has put it there, for a secret that this machine lacks
        here = here if recorded and PLACEHOLDER_IN_TEXT.fullmatch(recorded) else None
    if recorded == here or (recorded and here and _fits(recorded, here)):
        return here
    if here is not None and session.surroundings.own_environment:
        return here
    if here and holds_placeholder(recorded) and (is_secret(name) or name in _declared_secret):
        return here
    if recorded and PLACEHOLDER_IN_TEXT.fullmatch(recorded):
        return here or recorded
    if by_library and any(meanings.steers_a_library(name, value) for value in (recorded, here)):
        return here
    is_address = meanings.is_address(name, recorded, here) or (by_library and meanings.is_account(name))
    is_key = holds_placeholder(storable(name, here))
    allows_effects = supplied(session).allows_effects
    # The program's own code may not start without an address. It gets the tape's, and can't go live with it.
    is_spared = here is not None or by_library or scope.live
    if (is_address or is_key) and (allows_effects or (is_spared and not session.offline)):
        _name(session, _LIVE, name)
        if here and recorded:
            supplied(session).replaced.add((here, recorded))
        return here
    # It may be a switch such as DRY_RUN, which a module reads long before the step that it is meant for.
    if here is not None and (scope.live or (recorded is None and (allows_effects or not session.offline))):
        _name(session, _OBEYED, name)
        return here
    if recorded and not loading.trusts(session) and _names_code(name, recorded):
        _name(session, _CODE, name)
        return here
    if not session.surroundings.own_environment:
        _name(session, _DIFFERS, name)
    if recorded:
        loading.supply(session, name, recorded)
        if is_address:
            supplied(session).addresses.add(name)
    return recorded


def _names_code(name: str, value: str) -> bool:
    with untracked():
        return meanings.names_code(name, value)


@lru_cache(maxsize=256)
def _fits(recorded: str, here: str) -> bool:
    """Tell whether this machine's value is the recorded one, with secrets in place of its placeholders."""
    return is_redacted_copy(recorded.encode(errors="surrogatepass"), here.encode(errors="surrogatepass"))


def _name(session: Session, clause: str, name: str) -> None:
    """Add a variable to that line of the report. Its value is never shown."""
    names = lasting(session).state(_Named).names.setdefault(clause, [])
    if (name := line(name, 60)) not in names and len(names) <= _MOST_NAMED:
        names.append(name if len(names) < _MOST_NAMED else "and more")
        session.note_change(f"{clause} {', '.join(names)}")
