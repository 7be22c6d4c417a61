"""`input()` and `getpass()`. A replay shows the prompt and answers it from the tape."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Call, Original, Patcher, Replacement, begin, current, fail_open
from otel_replay._boundary.rebinding import builtin

ASKS_FOR_SECRET = re.compile(r"(?i)\b(?:password|passphrase|secret|api[ _-]?key|token)\b(?: \(.*\))?\W*$")


def _ask(name: str, prompt: str, secret: bool, ask: Callable[[], str], screen: Any) -> str:
    """Make a step of the question that `ask` puts to a person. A replay prints it on `screen`."""
    step = begin(Call("input", name, body=codec.key({"prompt": prompt})))
    if not step.live:
        print(prompt, end="", file=screen, flush=True)
    # Redaction knows a secret by the name before it.
    field = "password" if secret else "answer"
    answer: str = step.pull(lambda: {field: ask()}, last=True)[field]
    if not step.live and screen is not None and screen.isatty():
        print("" if name == "getpass" else answer, file=screen)
    return answer


class _Input(Replacement):
    """The built-in `input`."""

    reads_values = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current() is None or kwargs or len(args) > 1:
            return self.__wrapped__(*args, **kwargs)
        return fail_open(_input, self.__wrapped__, None, tuple(map(str, args)), {})


def _input(wrapped: Original, _instance: None, args: tuple[str, ...], _kwargs: Any) -> str:
    prompt = args[0] if args else ""
    secret = bool(ASKS_FOR_SECRET.search(prompt[-200:]))
    return _ask("input", prompt, secret, lambda: wrapped(*args), getattr(sys, "stdout", None))


def _getpass(wrapped: Original, /, *args: Any, **kwargs: Any) -> Any:
    if current() is None:
        return wrapped(*args, **kwargs)
    given = dict(zip(("prompt", "stream"), args, strict=False)) | kwargs
    prompt, screen = str(given.get("prompt", "Password: ")), given.get("stream") or sys.stderr
    return _ask("getpass", prompt, True, lambda: wrapped(*args, **kwargs), screen)


def install(module: ModuleType, patch: Patcher) -> None:
    """Make a step of each question that is asked at the terminal."""
    if module.__name__ == "builtins":
        patch.rebind(_Input(builtin(module, "input"), "builtins"))
        return
    # `getpass.getpass` is one of these, unless a notebook or a mock has taken its name for now.
    for function in (module.unix_getpass, module.win_getpass, module.fallback_getpass):
        patch.intercept(function, _getpass)
