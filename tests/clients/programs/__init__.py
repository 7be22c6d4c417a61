"""Programs that the tests record and replay, and what they share."""

import os
import secrets

import otel_replay

URL = os.environ.get("PROVIDER_URL", "")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {
    "type": "function",
    "function": {"name": "weather", "description": "Look up", "parameters": SCHEMA},
}
QUESTION = {"role": "user", "content": "Is it raining in Zürich?"}
# A key that reaches the program by no route that a recording knows of, as from a vault.
KEY = os.environ.get("FROM_THE_VAULT")


def note_effect(what):
    with open(os.environ["EFFECTS_LOG"], "a") as log:
        print(repr(what), file=log)


def look_outside(city: str) -> str:
    """Tell the weather in a city."""
    note_effect(city)
    return f"{secrets.randbelow(10**6)} drops in {city}"


weather = otel_replay.tool(name="weather")(look_outside)


def outcome(action):
    """What `action` returns, or the class of what it raises."""
    try:
        return action()
    except Exception as error:
        return f"raised {type(error).__name__}"
