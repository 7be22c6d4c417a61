"""Removes secrets from everything that leaves the process. docs/safety.md says what counts as one."""

from otel_replay._redaction.names import is_secret_name, is_secret_variable
from otel_replay._redaction.placeholder_text import has_placeholder, placeholder, placeholders
from otel_replay._redaction.redactor import Redactor
from otel_replay._redaction.rules import Rules

__all__ = [
    "Redactor",
    "Rules",
    "has_placeholder",
    "is_secret_name",
    "is_secret_variable",
    "placeholder",
    "placeholders",
]
