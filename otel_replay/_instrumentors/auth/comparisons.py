"""`hmac.compare_digest`, with which programs check API keys, signed cookies and webhooks.

A tape keeps only whether the two were equal. A replay, whose key may be another or a placeholder, is given
that answer if what it compares came with the recorded request, or is a signature that the tape has lost.
"""

from __future__ import annotations

import base64
import functools
import hmac
import sys
import zlib
from types import CodeType, FrameType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, Role, Scope, fault
from otel_replay._boundary.callsite import Origin, describe, origin
from otel_replay._instrumentors.auth import checks
from otel_replay._redaction import has_placeholder, tokens
from otel_replay.tape import Note

_SHORTEST = 16  # A shorter value may lie in a request by chance.
_SHORTEST_DIGEST = 20
# They compare a session's digest of the user's password with a new one, and a tape has no password.
_OF_PASSWORDS = tuple(f"django.contrib.auth:{name}" for name in ("get_user", "aget_user", "login", "alogin"))
_PYTHON = "{}.{}".format(*sys.version_info)


def install(patch: Patcher) -> None:
    """Patch the function wherever it is held, which includes `secrets`."""
    patch.rebind(_CompareDigest(hmac.compare_digest, "hmac"))


class _CompareDigest(Replacement):
    __slots__ = ()
    _checking = staticmethod(checks.checking)  # a finaliser may call it when this module has been emptied

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        equal = self.__wrapped__(*args, **kwargs)
        try:
            scope = self._checking()
            if scope is None or (frame := _asker(sys._getframe().f_back)) is None:
                return equal
            asker = origin(frame)
            name = f"compare_digest in {asker.name}"
            if scope.session.replaying:
                equal = _recorded(scope, name, frame, equal, [_bytes(each) for each in args])
            checks.keep(scope, name, {"equal": equal, "code": _version(asker), "python": _PYTHON})
        except Exception as error:
            fault(error, "a check of a credential")
        return equal


def _asker(frame: FrameType | None) -> FrameType | None:
    """Return the frame that wants to know, or None if what it does is no part of the run."""
    if frame is not None and frame.f_code.co_name == "constant_time_compare":  # Django's name for it
        frame = frame.f_back
    return frame if frame is not None and origin(frame).records_reads else None


def _recorded(scope: Scope, name: str, frame: FrameType, equal: bool, values: list[bytes]) -> bool:
    """Return what a replay is to be told of `values`, which here are `equal` or not."""
    recorded = checks.remaining(scope, name)
    if not recorded:
        return equal
    if equal:
        # Two secrets of one kind have the same placeholder. A list of keys may be of another length here.
        return not has_placeholder(values[0]) or any(answer.get("equal") is True for answer in recorded)
    answer = recorded[0]
    if answer.get("equal") is not True:
        return False
    if not (origin(frame).name.startswith(_OF_PASSWORDS) or _is_the_recorded(scope, values)):
        return False
    if answer.get("python") == _PYTHON and answer.get("code") != _version(origin(frame)):
        clause = "a check that has been edited got its recorded answer, since its key was redacted"
        scope.session.mark_inexact(f"{clause} ({describe(frame)})")
    return True


def _is_the_recorded(scope: Scope, values: list[bytes]) -> bool:
    """Tell whether these are the two values that the recording compared, but for a secret."""
    if any(map(tokens.has_lost_signature, values)):  # it is the tape's, be it from the request or from a row
        return True
    request = checks.presented(scope.session)
    hidden = any(map(has_placeholder, values))
    # An argument's placeholder proves nothing: it may be that of the program's own key.
    given = request.text + (b"" if hidden else scope.session.recall(Note.ARGUMENTS) or b"")
    for value in values:
        spellings = value, value.hex().encode(), base64.b64encode(value), base64.urlsafe_b64encode(value)
        if len(value) >= _SHORTEST and any(spelling.rstrip(b"=") in given for spelling in spellings):
            return True
    # Two digests, such as that of a key and the one that a database has for it.
    return not hidden and len(values[0]) == len(values[1]) >= _SHORTEST_DIGEST and request.is_unchanged()


def _bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


def _version(asker: Origin) -> int:
    """Return a checksum of the user's function, or 0 for a library's, which may be of another release."""
    return _checksum(asker.code) if asker.role is Role.USER else 0


@functools.lru_cache(maxsize=256)
def _checksum(code: CodeType) -> int:
    constants = [each for each in code.co_consts if isinstance(each, str | bytes | int)]
    return zlib.crc32(code.co_code + ascii((code.co_names, constants)).encode())
