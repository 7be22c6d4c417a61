"""Redacts a finished step, all but its request's body: the wire has that done piece by piece."""

from __future__ import annotations

from contextlib import suppress

import orjson

from otel_replay._boundary import Call, outcomes
from otel_replay._data import http
from otel_replay._data.signals import from_signal_handler
from otel_replay._data.spans import label
from otel_replay._redaction import Redactor
from otel_replay.tape import Attributes, Input, Step

# They describe the body as it was sent, so they go when it changes.
_ABOUT_THE_BYTES = ("content-length", "content-encoding", "content-md5", "x-amz-crc32", "x-amz-checksum-")


class Scrubber:
    """Redacts one run's steps in place, and gives each the attributes of its span."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        # A run makes the same few calls many times. By name and target: their attributes, then all redacted.
        self._described: dict[tuple[str, str], tuple[Attributes | None, str, str, Attributes]] = {}
        self._contexts: dict[bytes, bytes] = {}  # each one, redacted

    def request(self, step: Step, call: Call) -> None:
        """Redact what names the call."""
        if call.headers:
            call.headers = self.redactor.learn_headers(call.headers)
        known = self._described.get((call.name, call.target))
        if known is None or known[0] != call.attributes:
            known = self._describe(call)
        _, step.name, step.target, attributes = known
        step.attributes, step.partial = attributes.copy(), call.partial
        if call.context:
            if len(self._contexts) > 100:
                self._contexts.clear()
            if (context := self._contexts.get(call.context)) is None:
                context = self._contexts[call.context] = self.redactor.data(call.context)
            step.context = context

    def _describe(self, call: Call) -> tuple[Attributes | None, str, str, Attributes]:
        """Redact a call's name, target and attributes, and remember them for the next such call."""
        redact = self.redactor.text
        target, name = redact(call.target), redact(call.name)
        attributes: Attributes = {
            key: label(redact(value)) if type(value) is str else value
            for key, value in (call.attributes or {}).items()
        }
        if call.kind == "tool":
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": label(name)}
        if len(self._described) > 1000:
            self._described.clear()
        known = self._described[call.name, call.target] = call.attributes, name, target, attributes
        return known

    def result(self, step: Step, call: Call) -> None:
        """Redact the outcome. Do so after the request's body, which may name a secret that it repeats."""
        redactor = self.redactor
        if step.http and step.parts:
            self._response(step, call)
        elif len(step.parts) == 1 and call.kind == "tool":
            step.parts = [redactor.result(step.parts[0], call.name, call.body)]
        elif len(step.parts) == 1:
            step.parts = [redactor.data(step.parts[0])]
        elif step.parts:
            step.parts = redactor.items(step.parts)
        if step.changed:
            step.changed = redactor.data(step.changed)
        if step.error:
            step.error = outcomes.redacted(step.error, redactor)

    def _response(self, step: Step, call: Call) -> None:
        """Redact an HTTP response. Its chunks stay as they came unless inflated, or they held a secret."""
        if call.inflated:
            step.parts = http.inflated(step.parts)
        head, chunks = http.Head(*orjson.loads(step.parts[0])), step.parts[1:]
        headers, plain = self.redactor.headers(head.headers), chunks
        if encoding := http.header(head.headers, "content-encoding"):
            with suppress(ValueError):
                plain = http.decoded(encoding, chunks)
        clean = self.redactor.response(plain, call.target, call.headers)
        if clean != plain:
            chunks = clean
            headers = [pair for pair in headers if not pair[0].lower().startswith(_ABOUT_THE_BYTES)]
        if headers is not head.headers:
            head.headers = headers
            step.parts = [head.dumps(), *chunks]
        step.attributes["http.response.status_code"] = head.status
        if head.status >= 400:
            step.attributes["error.type"] = str(head.status)
        elif call.facts:
            try:
                step.attributes |= call.facts(b"".join(clean))
            except Exception as error:  # the server's answer has an unexpected shape, which is no fault
                if from_signal_handler(error):
                    raise


def redacted_input(found: Input, redactor: Redactor) -> Input:
    """Return an input without its secrets. Its content comes first, since that may teach one."""
    content = redactor.content(found.content)
    name, caption = found.name and redactor.text(found.name), found.caption and redactor.text(found.caption)
    return Input(found.kind, name, content, caption, found.task, found.after, found.site)
