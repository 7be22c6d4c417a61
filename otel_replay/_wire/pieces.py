"""Compressed events as short ASCII attributes that each prove their own place and content."""

from __future__ import annotations

import binascii
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

from otel_replay._data.spans import Span
from otel_replay.errors import DamagedTape, NewerFormat

_PIECE_FORMAT = 1  # how a piece is spelled, which has a version apart from that of the events in it
LONGEST_PIECE = 2048
PIECES_A_SPAN = 100

RUN_ATTRIBUTE = "otel_replay.run"
OUTCOME_ATTRIBUTE = "otel_replay.outcome"
STEPS_ATTRIBUTE = "otel_replay.steps"
SPILL_NAME = "otel_replay tape"
_TAPE_ATTRIBUTE = "otel_replay.tape_"
_NAMES = [f"{_TAPE_ATTRIBUTE}{number}" for number in range(PIECES_A_SPAN)]

# Log scrubbers mask any value that spells "auth", "secret", "jwt" and the like. Base64 does so by
# chance; without these letters it cannot.
_LETTERS, _SIGNS = b"aAeEsSwW", b"!#()*;?~"
_HIDE, _SHOW = bytes.maketrans(_LETTERS, _SIGNS), bytes.maketrans(_SIGNS, _LETTERS)
_VERSION = re.compile(r"tape(\d{1,4}):")
_PLACE = re.compile(r"tape1:([0-9a-f]{16}):(\d{1,9}):(\d{1,9}):(\d{1,9}):")


class Piece(NamedTuple):
    """One attribute's share of an event: piece `number` out of `of`."""

    run_id: str
    event: int
    number: int
    of: int
    text: bytes


def is_tape(attribute: str) -> bool:
    return attribute.startswith(_TAPE_ATTRIBUTE)


def cut(run_id: str, event: int, data: bytes, length: int) -> list[str]:
    """The pieces of one event, each at most `length` characters."""
    text = binascii.b2a_base64(data, newline=False).translate(_HIDE).decode()
    start = f"tape1:{run_id}:{event}:"
    room = max(length - len(start) - 2 * len(str(len(text))) - len(":::00000000"), 1)
    count = -(-len(text) // room)
    pieces = []
    for number in range(count):
        piece = f"{start}{number}:{count}:{text[number * room : (number + 1) * room]}"
        pieces.append(f"{piece}:{zlib.crc32(piece.encode()).to_bytes(4).hex()}")
    return pieces


def parse(value: object) -> Piece:
    """Check one attribute. The DamagedTape that it raises says what was done to it."""
    text = str(value)
    place = _PLACE.match(text)
    if place is None:
        version = _VERSION.match(text)
        if version and int(version[1]) > _PIECE_FORMAT:
            raise NewerFormat(
                f"This tape's pieces are in format {version[1]}, which this release can't read. "
                "To replay it, upgrade otel-replay."
            )
    content = text.encode("ascii", "replace")[:-9]
    if place and text[-9:] == f":{zlib.crc32(content):08x}":
        return Piece(place[1], int(place[2]), int(place[3]), int(place[4]), content[place.end() :])
    if "****" in text or not "tape1:".startswith(text[:6]):
        raise DamagedTape("was masked or replaced; exempt otel_replay.* from the pipeline's redaction")
    if place is None or text[-9:-8] != ":" or len(text) < place.end() + 9:
        raise DamagedTape(
            f"was cut at {len(text)} characters; raise the pipeline's limit, or record with "
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT at or below it"
        )
    raise DamagedTape("was altered and fails its checksum")


def run_of(value: object) -> str | None:
    """The run that a piece names, even if the rest of it is damaged."""
    place = _PLACE.match(str(value))
    return place[1] if place else None


def join(texts: list[bytes]) -> bytes:
    return binascii.a2b_base64(b"".join(texts).translate(_SHOW))


def spread(span: Span, pieces: list[str], room: int, new_id: Callable[[], str]) -> list[Span]:
    """Put pieces on `span`, and on children of it where it would pass `room` attributes. It comes last."""
    attributes, own = span.attributes, 0
    for piece in pieces:
        if own == PIECES_A_SPAN or len(attributes) >= room:
            break
        attributes[_NAMES[own]] = piece
        own += 1
    else:
        return [span]
    each = min(PIECES_A_SPAN, room)
    spills = [
        Span(
            span.trace_id,
            new_id(),
            span.span_id,
            SPILL_NAME,
            span.end_ns,
            span.end_ns,
            dict(zip(_NAMES, pieces[start : start + each], strict=False)),
            service=span.service,
        )
        for start in range(own, len(pieces), each)
    ]
    return [*spills, span]
