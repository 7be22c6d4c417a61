"""The `otel-replay` command. Part of this package runs in the user's program, which is spared click."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "main":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from otel_replay._cli.group import main

    return main
