"""Sends the public recordings' requests, and runs the airline agent's conversations."""

import base64
import hashlib
import json
from functools import partial

import httpx2
import openai
from clients.dialects import public
from clients.programs import URL, note_effect

import otel_replay

http = httpx2.Client(base_url=URL)
client = openai.OpenAI(base_url=URL, api_key="any")


def _traffic(numbers):
    seen = []
    for number in numbers:
        for index, exchange in enumerate(public("provider-traffic")[number]["exchanges"]):
            headers = {"content-type": exchange["request_type"], "x-exchange": f"{number} {index}"}
            content = base64.b64decode(exchange["request_base64"])
            with http.stream("POST", exchange["path"], content=content, headers=headers) as response:
                digest = hashlib.sha256(b"".join(response.iter_raw())).hexdigest()
            seen.append([response.status_code, digest, response.headers.raw])
    return seen


def _airline(number):
    script, messages = public("airline-runs")[number]["messages"], []

    @otel_replay.tool(name="airline")
    def act(function):
        note_effect(function)
        return script[len(messages)]

    while len(messages) < len(script):
        role = script[len(messages)]["role"]
        if role == "assistant":
            reply = client.chat.completions.create(model=f"run {number}", messages=messages)
            messages.append(reply.choices[0].message.to_dict())
        elif role == "tool":
            asked = next(each for each in reversed(messages) if each["role"] == "assistant")
            messages.append(act(asked["tool_calls"][0]["function"]))
        else:
            messages.append(script[len(messages)])
    return hashlib.sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()


SCENARIOS = {f"traffic {n}": partial(_traffic, [n]) for n in range(len(public("provider-traffic")))}
SCENARIOS |= {f"airline {n}": partial(_airline, n) for n in range(len(public("airline-runs")))}
