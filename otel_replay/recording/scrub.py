"""Redacts a finished step, all but its request's body: the wire has that done piece by piece."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from otel_replay import http, outcomes
from otel_replay.boundary import Call
from otel_replay.redaction import Redactor
from otel_replay.tape import Step

# They describe the body as it was sent, so they go when it changes.
_ABOUT_THE_BYTES = ("content-length", "content-encoding", "content-md5", "x-amz-crc32", "x-amz-checksum-")


class Scrubber:
    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._labels: dict[str, str] = {}

    def label(self, text: str) -> str:
        """Redact a name or target, which a run repeats many times."""
        if (known := self._labels.get(text)) is None:
            if len(self._labels) > 1000:
                self._labels.clear()
            known = self._labels[text] = self.redactor.text(text)
        return known

    def request(self, step: Step, call: Call) -> Callable[[], None]:
        """Redact what names the call, and return what redacts its result.

        That has to wait for the request's body, since a result may repeat a secret that only the body names.
        """
        headers = list(call.headers)
        self.redactor.learn_headers(headers)
        step.target, step.name = self.label(call.target), self.label(call.name)
        return partial(self._result, step, call.target, headers)

    def _result(self, step: Step, target: str, headers: list[tuple[str, str]]) -> None:
        redactor = self.redactor
        if step.http and step.parts:
            step.parts = self._response(step.parts, target, headers)
        elif len(step.parts) == 1:
            step.parts = [redactor.data(step.parts[0])]
        elif step.parts:
            step.parts = redactor.items(step.parts)
        if step.changed:
            step.changed = redactor.data(step.changed)
        if step.error:
            step.error = outcomes.redacted(step.error, redactor)

    def _response(self, parts: list[bytes], target: str, sent: list[tuple[str, str]]) -> list[bytes]:
        head = http.Head.loads(parts[0])
        headers = self.redactor.headers(head.headers)
        chunks = parts[1:]
        try:
            plain = http.decoded(head.get("content-encoding"), chunks)
        except ValueError:
            plain = chunks
        clean = self.redactor.response(plain, target, sent)
        if clean != plain:
            chunks = clean
            headers = [pair for pair in headers if not pair[0].lower().startswith(_ABOUT_THE_BYTES)]
        if headers is head.headers:
            return [parts[0], *chunks]
        head.headers = headers
        return [head.dumps(), *chunks]
