"""A line that a person enters at a prompt of prompt_toolkit. A replay answers it from the tape."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Call, OpenStep, Original, Patcher, begin, current, require
from otel_replay._instrumentors.runtime.input import ASKS_FOR_SECRET


def install(module: ModuleType, patch: Patcher) -> None:
    """Make a step of each prompt of a `PromptSession`."""
    require(module.PromptSession, "message", "is_password")
    patch.wrap(module.PromptSession, "prompt", _prompt, unless=_is_unrecorded)
    patch.wrap(module.PromptSession, "prompt_async", _prompt_async, unless=_is_unrecorded)


def _is_unrecorded(_session: Any) -> bool:
    scope = current()
    return scope is None or scope.session.format < 3


class _Question:
    """One prompt, and its step."""

    def __init__(self, session: Any, args: Any, kwargs: Any) -> None:
        from prompt_toolkit.formatted_text import to_plain_text

        # A session goes on with the options that its last prompt was given.
        given = dict(zip(["message"], args, strict=False)) | kwargs
        for option in ("message", "is_password"):
            if given.get(option) is not None:
                setattr(session, option, given[option])
        # A function is for the prompt alone to call.
        self._text = "" if callable(session.message) else to_plain_text(session.message)
        is_secret = session.is_password is not False or ASKS_FOR_SECRET.search(self._text[-200:])
        self.field = "password" if is_secret else "answer"  # redaction knows a secret by the name before it
        self.step: OpenStep = begin(Call("input", "prompt", body=codec.key({"prompt": self._text})))

    def answered(self, result: dict[str, Any]) -> Any:
        """Return the answer. A replay shows it after its prompt, unless it is a secret."""
        if not self.step.live:
            print(self._text + str(result.get("answer", "")), file=sys.__stdout__, flush=True)
        return result[self.field]


def _prompt(wrapped: Original, session: Any, args: Any, kwargs: Any) -> Any:
    question = _Question(session, args, kwargs)
    return question.answered(
        question.step.pull(lambda: {question.field: wrapped(*args, **kwargs)}, last=True)
    )


async def _prompt_async(wrapped: Original, session: Any, args: Any, kwargs: Any) -> Any:
    question = _Question(session, args, kwargs)

    async def ask() -> dict[str, Any]:
        return {question.field: await wrapped(*args, **kwargs)}

    return question.answered(await question.step.apull(ask, last=True))
