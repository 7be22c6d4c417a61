"""The subcommands. Each is a module beside this one, imported only when it is used."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import click

from otel_replay._data.text import inert
from otel_replay.errors import OtelReplayError

# The summaries are here so that --help imports none of the modules.
_COMMANDS = {
    "demo": ("demo", "Catch a small agent's rare failure, then replay it. Needs no key."),
    "run": ("run", "Record a Python program, with no change to its code."),
    "replay": ("replay", "Run a program again, with every answer taken from a trace."),
    "list": ("listing", "List recent runs."),
    "show": ("show", "Print a run as a conversation and timeline."),
    "diff": ("diff", "Compare two runs, step by step."),
    "view": ("view", "Open a run in the browser."),
    "export": ("export", "Write a run to a file, to share or to test against."),
    "check": ("check", "Test that a tracing pipeline carries a tape unharmed."),
}


class _Commands(click.Group):
    """Imports a subcommand only when it is used, and turns our errors into messages and exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{_COMMANDS[cmd_name][0]}").command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OtelReplayError as error:
            print(f"otel-replay: {inert(str(error))}", file=sys.stderr, flush=True)
            ctx.exit(error.exit_status)


@click.group("otel-replay", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="otel-replay")
def main() -> None:
    """Record AI agent runs as OpenTelemetry spans, and replay them exactly from a trace id."""
