import agent
from flask import Flask, request
from opentelemetry.instrumentation.flask import FlaskInstrumentor

import otel_replay

agent.trace()
otel_replay.instrument()
app = Flask(__name__)
FlaskInstrumentor().instrument_app(app)


@app.post("/ask")
def ask():
    return agent.ask(request.json["question"])


@app.post("/stream")
def stream():
    question = request.json["question"]
    return (agent.ask(question)["answer"] for _ in range(2))
