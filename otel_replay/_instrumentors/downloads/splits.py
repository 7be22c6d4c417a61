"""How a tokenizer split a run's texts, as inputs that are found by a digest of the text.

Token ids spell their text, so they are never kept: an input has only the length of each token. For a text
that holds a secret it has only their number, under the digest of the redacted text.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence

import orjson

from otel_replay._boundary import Scope, Session, untracked
from otel_replay._instrumentors.downloads.caches import KIND
from otel_replay._redaction import Redactor
from otel_replay._settings import settings
from otel_replay.tape import Input

_MOST_TEXTS = 10_000  # in one run
_MOST_LENGTHS = 100_000  # in one run; later texts have only a count


class Splits:
    """The splits of one run."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._lengths = 0

    def keep(
        self,
        scope: Scope,
        table: str,
        text: str,
        has_special: bool,
        tokens: Sequence[int],
        piece: Callable[[int], bytes] | None,
    ) -> None:
        """Put on the tape how `text` was split, once. `piece` gives a token's bytes, if they are known."""
        key = hash((table, text, has_special))
        if key in self._seen or len(self._seen) >= _MOST_TEXTS:
            return
        self._seen.add(key)
        data = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()  # as tiktoken does
        name, has_secret = _name(table, data, has_special)
        split: int | list[int] = len(tokens)
        if piece and not has_secret and self._lengths + len(tokens) <= _MOST_LENGTHS:
            self._lengths += len(tokens)
            split = list(map(len, map(piece, tokens)))
        scope.session.keep_input(scope, Input(KIND, name, orjson.dumps(split)))

    def find(self, session: Session, table: str, text: str, has_special: bool) -> list[bytes] | int | None:
        """Return the bytes of each token of `text`, or else their number, or None if the tape has neither."""
        data = text.encode()
        for found in session.inputs(KIND, _name(table, data, has_special)[0]):
            try:
                split = orjson.loads(found.content)
            except ValueError:
                continue
            if type(split) is int and 0 <= split <= len(data) + (1 << 16):  # a secret may have been longer
                return split
            if type(split) is list and all(type(size) is int and size > 0 for size in split):
                ends = itertools.pairwise(itertools.accumulate(split, initial=0))
                return [data[start:end] for start, end in ends] if sum(split) == len(data) else len(split)
        return None


def _name(table: str, data: bytes, has_special: bool) -> tuple[str, bool]:
    """Return the name of a text's input, and whether the text holds a secret."""
    with untracked():
        clean = Redactor(settings().rules).data(data)
    digest = hashlib.blake2b(clean, digest_size=6).hexdigest()
    return f"split {table} {digest}{' special' * has_special}", clean != data
