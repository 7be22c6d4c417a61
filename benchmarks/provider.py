"""The model, in a process of its own so that its work is not counted. Prints its URL.

Given a number of clients, it answers once all have asked, which keeps them at the same turn.
"""

import sys
import threading

from workloads import airline_runs

from support.provider import Provider, answer, unique

everyone = threading.Barrier(int(sys.argv[1]), timeout=300)


def reply(request):
    provider.requests.clear()
    if request.path.endswith(("/traces", "/discard")):
        return {}
    everyone.wait()
    call = ("search", {"query": unique()})
    if "generateContent" in request.path:
        part = {"functionCall": {"name": call[0], "args": call[1]}}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return {"candidates": [candidate], "modelVersion": "gemini", "responseId": unique()}
    model = request.json["model"]
    if model.startswith("airline-"):
        message = airline_runs()[int(model[8:])][len(request.json["messages"])]
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {
            "id": unique(),
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [choice],
        }
    return answer(request, calls=[call])


with Provider(reply) as provider:
    print(provider.url, flush=True)
    sys.stdin.read()
