"""A tool-calling agent that knows nothing of otel-replay: its tools are plain functions."""

import json
import os
import subprocess
import sys

import openai
import psycopg


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return f"exit {done.returncode}\n{done.stdout}{done.stderr}"


def delete_rows(status):
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        return str(db.execute("DELETE FROM orders WHERE status = %s RETURNING *", [status]).fetchall())


tool = {"shell": shell, "delete_rows": delete_rows}[sys.argv[1]]
client, messages = openai.OpenAI(), [{"role": "user", "content": "Tidy up."}]
while True:
    offered = [{"type": "function", "function": {"name": tool.__name__}}]
    message = client.chat.completions.create(model="m", messages=messages, tools=offered).choices[0].message
    messages.append(message.to_dict())
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        result = tool(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print(json.dumps(messages))
