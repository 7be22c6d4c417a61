"""A support agent with a bug. docs/tutorial.md finds it, fixes it and keeps it fixed."""

import json
import sys

from openai import OpenAI

import otel_replay

ORDERS = {"A-17": {"item": "teapot", "total": 4999}}  # in cents


@otel_replay.tool(read_only=True)
def look_up(order_id):
    return ORDERS[order_id]


@otel_replay.tool
def refund(order_id, dollars):
    with open("ledger.txt", "a") as ledger:
        print(order_id, dollars, file=ledger)
    return "refunded"


def offer(name, **types):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [offer("look_up", order_id="string"), offer("refund", order_id="string", dollars="number")]


def use(call):
    arguments = json.loads(call.function.arguments)
    if call.function.name == "look_up":
        order = look_up(**arguments)
        return f"{order['item']}, total {order['total']}"
    if arguments["dollars"] > 500:
        raise ValueError(f"a refund of ${arguments['dollars']} is over the limit")
    return refund(**arguments)


@otel_replay.record("support")
def support(ticket):
    client = OpenAI()
    messages = [{"role": "user", "content": ticket}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": use(call)})


if __name__ == "__main__":
    otel_replay.instrument()
    print(support(sys.argv[1]))
