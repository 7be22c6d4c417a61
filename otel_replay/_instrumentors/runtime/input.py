"""`input()` and `getpass()`. A replay shows the prompt and answers it from the tape."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Call, Patcher, Replacement, begin

_ASKS_FOR_SECRET = re.compile(r"(?i)\b(?:password|passphrase|secret|api[ _-]?key|token)\b(?: \(.*\))?\W*$")


def _ask(name: str, prompt: Any, secret: bool, ask: Callable[[], str], screen: Any) -> str:
    step = begin(Call("input", name, body=codec.key({"prompt": str(prompt)})))
    if not step.live:
        print(prompt, end="", file=screen, flush=True)
    # Redaction knows a secret by the name before it.
    field = "password" if secret else "answer"
    answer: str = step.pull(lambda: {field: ask()}, last=True)[field]
    if not step.live and screen.isatty():
        print("" if name == "getpass" else answer, file=screen)
    return answer


class _Input(Replacement):
    def __call__(self, prompt: Any = "", /) -> str:
        secret = bool(_ASKS_FOR_SECRET.search(str(prompt)[-200:]))
        return _ask("input", prompt, secret, lambda: self.__wrapped__(prompt), sys.stdout)


def _getpass(original: Any, prompt: str = "Password: ", stream: Any = None, **options: Any) -> str:
    return _ask("getpass", prompt, True, lambda: original(prompt, stream, **options), stream or sys.stderr)


def install(module: ModuleType, patch: Patcher) -> None:
    if module.__name__ == "getpass":
        patch.intercept(module.getpass, _getpass)
    else:
        patch.rebind(_Input(module.input, "builtins"))
