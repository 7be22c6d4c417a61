"""Python values to JSON and back, with their types and without pickle. docs/types.md has the format."""

from otel_replay._codec import arrays, echo, libraries  # noqa: F401 (they add their kinds)
from otel_replay._codec.classes import register_codec
from otel_replay._codec.display import readable
from otel_replay._codec.keys import has_omissions, key
from otel_replay._codec.mutation import is_whole, restore
from otel_replay._codec.reader import loads
from otel_replay._codec.tags import SCALARS
from otel_replay._codec.writer import dumps

__all__ = [
    "SCALARS",
    "dumps",
    "has_omissions",
    "is_whole",
    "key",
    "loads",
    "readable",
    "register_codec",
    "restore",
]
