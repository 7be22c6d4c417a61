"""tiktoken, whose tables are megabytes long. A tape holds only how the run's texts were split.

A replay uses the table if this machine has it. If not, its encoding has a `_Cold` in the place of
tiktoken's native core, which answers from the tape.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from typing import Any, NoReturn

from otel_replay._boundary import Original, Patcher, Scope, current, require, require_parameters, untracked
from otel_replay._data.modes import Effect
from otel_replay._guard.kernel.notices import lifted
from otel_replay._instrumentors.downloads.caches import keeping_house, refuse
from otel_replay._instrumentors.downloads.splits import Splits

_FIRST_MADE_UP = 1 << 30  # no table has such an id, so no provider takes it for a word
_UNKNOWN = _FIRST_MADE_UP - 1  # a token of a text for which the tape has only a count

_loading: ContextVar[Scope | None] = ContextVar("otel_replay.loading", default=None)  # for this replay


class _NotCached(Exception):
    """This machine does not have a table's file."""


class _NoRanks(dict[bytes, int]):
    """Stands for a table that this machine does not have. `load` fetches it."""

    def __init__(self, load: Callable[[], dict[bytes, int]]) -> None:
        self.load = load


def install(module: Any, patch: Patcher) -> None:
    """Patch the loading of a table, and the two methods to which nearly all encoding comes down."""
    encoding = module.Encoding
    require(encoding, "_core_bpe", "_special_tokens", "_pat_str", "_mergeable_ranks")
    patch.intercept(module.registry.get_encoding, _load)
    patch.intercept(encoding.encode, _encode)
    patch.intercept(encoding.encode_ordinary, _encode)
    patch.for_replay(lambda helper: helper.wrap(encoding, "__init__", _construct))
    patch.later("tiktoken.load", _install_load)


def _install_load(module: Any, patch: Patcher) -> None:
    require(module, "read_file")
    require_parameters(module.read_file_cached, "blobpath")
    patch.intercept(module.read_file_cached, _read)
    patch.intercept(module.load_tiktoken_bpe, _load_ranks)
    patch.intercept(module.data_gym_to_mergeable_bpe_ranks, _load_ranks)


def _load(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Do what a process does once, untracked."""
    scope = keeping_house()
    if scope is None:
        return original(*args, **kwargs)
    token = _loading.set(scope if scope.session.replaying else None)
    try:
        with untracked():
            return original(*args, **kwargs)
    finally:
        _loading.reset(token)


def _load_ranks(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return _load(original, *args, **kwargs)
    except _NotCached:
        function = original.function
        return _NoRanks(lambda: function(*args, **kwargs))


def _read(original: Original, blobpath: str, expected_hash: str | None = None) -> Any:
    """Read a table's file. A replay only looks in tiktoken's cache; one that may go live also fetches."""
    scope = _loading.get()
    if scope is None:
        return original(blobpath) if expected_hash is None else original(blobpath, expected_hash)
    default = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    places = [os.path.join(folder, hashlib.sha1(blobpath.encode()).hexdigest())] if folder else []
    if "://" not in blobpath or not scope.session.offline:  # a live step may be sent the ids
        places.append(blobpath)
    for place in places:
        try:
            with lifted(*[Effect.NETWORK] * ("://" in place)):
                data = original.__globals__["read_file"](place)
        except (OSError, ImportError):
            continue
        if expected_hash in (None, hashlib.sha256(data).hexdigest()):
            return data
    raise original.raises(_NotCached())


def _encode(original: Original, encoding: Any, /, *args: Any, **kwargs: Any) -> Any:
    tokens = original(encoding, *args, **kwargs)
    if (scope := current()) and not scope.root and scope.session.has_inputs("downloads"):
        text = args[0] if args else kwargs["text"]
        has_special = not set(encoding._special_tokens.values()).isdisjoint(tokens)
        piece = None if _UNKNOWN in tokens[:1] else encoding._core_bpe.decode_single_token_bytes
        scope.session.state(Splits).keep(scope, encoding.name, text, has_special, tokens, piece)
    return tokens


def _construct(wrapped: Original, encoding: Any, args: Any, kwargs: Any) -> Any:
    """Make an encoding, with a `_Cold` for its core if its table is missing."""
    ranks = kwargs.get("mergeable_ranks")
    if not isinstance(ranks, _NoRanks):
        return wrapped(*args, **kwargs)
    construct, size = wrapped.function, kwargs.get("explicit_n_vocab")
    construct(*args, **kwargs | {"mergeable_ranks": {b"": 0}, "explicit_n_vocab": None})
    encoding._mergeable_ranks = ranks
    # Special tokens come after all others.
    encoding.max_token_value = size - 1 if size else encoding.max_token_value
    encoding._core_bpe = _Cold(
        encoding, lambda: construct(*args, **kwargs | {"mergeable_ranks": ranks.load()})
    )
    return None


class _Cold:
    """Splits texts as the tape says, into tokens whose ids are made up, and joins those again.

    It may outlast the replay in tiktoken's registry. Outside one, `warm_up` gives `encoding` its real core.
    """

    def __init__(self, encoding: Any, warm_up: Callable[[], object]) -> None:
        self._encoding, self._warm_up = encoding, warm_up
        self._ids: dict[bytes, int] = {}
        self._pieces = {token: text.encode() for text, token in encoding._special_tokens.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        scope = keeping_house()
        if scope is None or not scope.session.replaying:
            with untracked():
                self._warm_up()
            return getattr(self._encoding._core_bpe, name)
        answers = {
            "encode": self._split,
            "encode_ordinary": self._split,
            "decode_bytes": self._join,
            "decode_single_token_bytes": lambda scope, token: self._join(scope, [token]),
        }
        answer: Any = answers.get(name) or self._refuse(scope)
        return lambda *args: answer(scope, *args)

    def _split(self, scope: Scope, text: str, allowed: Collection[str] = ()) -> list[int]:
        special = {
            each.encode(): self._encoding._special_tokens.get(each) for each in allowed if each in text
        }
        has_special = any(token is not None for token in special.values())
        name = self._encoding.name
        found = scope.session.state(Splits).find(scope.session, name, text, has_special)
        if found is None:
            self._refuse(scope)
        scope.session.note_change(
            f"tiktoken's table {name} is missing, so token ids are made up. {self._cure()}"[:-1]
        )
        if isinstance(found, int):
            return [_UNKNOWN] * found
        return [special.get(piece) or self._id(piece) for piece in found]

    def _id(self, piece: bytes) -> int:
        token = self._ids.setdefault(piece, _FIRST_MADE_UP + len(self._ids))
        self._pieces[token] = piece
        return token

    def _join(self, scope: Scope, tokens: Iterable[int]) -> bytes:
        try:
            return b"".join(self._pieces[token] for token in tokens)
        except KeyError:
            pass
        self._refuse(scope)

    def _cure(self) -> str:
        command = f"""python -c "import tiktoken; tiktoken.get_encoding({self._encoding.name!r})\""""
        return f"Fill its cache (TIKTOKEN_CACHE_DIR) with `{command}`."

    def _refuse(self, scope: Scope) -> NoReturn:
        reason = "This machine does not have it, and the tape only holds how the recorded texts were split."
        refuse(scope, f"download tiktoken's table {self._encoding.name}", reason, self._cure())
