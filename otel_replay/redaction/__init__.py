"""Removes secrets from everything that leaves the process. docs/safety.md says what counts as one."""

from otel_replay.redaction.marks import has_placeholder, placeholder, placeholders
from otel_replay.redaction.names import is_secret_name, is_secret_variable
from otel_replay.redaction.redactor import Redactor
from otel_replay.redaction.rules import Rules

__all__ = [
    "Redactor",
    "Rules",
    "has_placeholder",
    "is_secret_name",
    "is_secret_variable",
    "placeholder",
    "placeholders",
]
