"""`python -m otel_replay` is the `otel-replay` command."""

from otel_replay._cli.group import main

main(prog_name="otel-replay")
