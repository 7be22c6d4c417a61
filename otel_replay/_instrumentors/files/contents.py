"""What a tape may keep of a file's content: a copy, a fingerprint, or the shape of a key file."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from otel_replay._data.system import native_os
from otel_replay._guard.overlay.tree import descriptor_path
from otel_replay._instrumentors.files import keys
from otel_replay._instrumentors.files.answers import Held
from otel_replay._redaction import Redactor
from otel_replay._settings import settings

LARGEST_COPY = 1 << 20

_PIECE = 1 << 20
_MOST_PIECES = 32  # a larger file's fingerprint is made of this many, spread evenly
_MOST_UNPACKED = 8 << 20
_HEAD = 32 << 10
_PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": "zstandard"}
_ZIP = b"PK\x03\x04"
_MOST_LAYERS = 3
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|(?:[\t-~]\0){4}|(?:\0[\t-~]){4}")
_MOST_FINGERPRINTS = 256

_fingerprints: dict[tuple[int, ...], str] = {}  # of large files, which a server reads in run after run


def read_at(descriptor: int, start: int, count: int) -> bytes:
    """Read through the program's own descriptor, and leave that where it was.

    Closing a descriptor of our own would give up the process's `lockf` locks on the file.
    """
    position, data = native_os.lseek(descriptor, 0, os.SEEK_CUR), b""
    try:
        native_os.lseek(descriptor, start, os.SEEK_SET)
        while len(data) < count and (more := native_os.read(descriptor, count - len(data))):
            data += more
    finally:
        native_os.lseek(descriptor, position, os.SEEK_SET)
    return data


def take(descriptor: int, path: str, size: int, room: int) -> tuple[Held, bytes]:
    """Return how a tape with `room` for more is to hold a file's first `size` bytes, and what it keeps."""
    fits = size <= min(room, LARGEST_COPY)
    data = read_at(descriptor, 0, size if fits else min(size, _HEAD))
    paths = [path.replace(os.sep, "/")]
    with suppress(OSError):  # a link may lead to a key file
        paths.append(descriptor_path(descriptor))
    for each in dict.fromkeys(paths):
        if keys.is_key_file(each, data[:_HEAD]):
            return Held.KEY, keys.shape(each, data)
    if fits and not _hides_a_secret(data, _MOST_LAYERS):
        return Held.COPY, data
    return Held.FINGERPRINT, fingerprint(descriptor, size).encode()


def fingerprint(descriptor: int, size: int) -> str:
    """Return a digest of a file's first `size` bytes."""
    status = native_os.fstat(descriptor)
    key = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, size
    if found := _fingerprints.get(key):
        return found
    digest = hashlib.sha256(b"%d" % size)
    pieces = min(-(-size // _PIECE), _MOST_PIECES)
    for number in range(pieces):
        start = max(size - _PIECE, 0) * number // max(pieces - 1, 1)
        digest.update(read_at(descriptor, start, min(size, _PIECE)))
    found = digest.hexdigest()[:16]
    if size > LARGEST_COPY:
        if len(_fingerprints) >= _MOST_FINGERPRINTS:
            _fingerprints.clear()
        _fingerprints[key] = found
    return found


def is_packed(data: bytes) -> bool:
    """Tell whether data is compressed or is UTF-16 text, so that a search for plain text finds nothing."""
    return data.startswith((_ZIP, *_PACKERS)) or bool(_WIDE_TEXT.match(data))


def _hides_a_secret(data: bytes, layers: int) -> bool:
    """Tell whether compressed data or UTF-16 text has a secret, which redaction would not see there.

    Data that is too large or too deeply packed to tell counts as having one.
    """
    room = _MOST_UNPACKED
    try:
        for name, inner in _unpacked(data):
            room -= len(inner)
            if room < 0 or not layers or keys.is_key_file(name, inner[:_HEAD]):
                return True
            if Redactor(settings().rules).data(inner) != inner or _hides_a_secret(inner, layers - 1):
                return True
    except Exception:  # it is damaged or encrypted, or needs a module that is missing
        return True
    return False


def _unpacked(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Give the name and content of each thing that is packed in `data`."""
    if data.startswith(_ZIP):
        import zipfile

        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                with archive.open(member) as file:
                    yield member.filename, file.read(_MOST_UNPACKED + 1)
    elif data[257:262] == b"ustar":
        import tarfile

        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, content.read(_MOST_UNPACKED + 1)
    elif packer := next((name for magic, name in _PACKERS.items() if data.startswith(magic)), None):
        with __import__(packer).open(io.BytesIO(data), "rb") as file:
            yield "", file.read(_MOST_UNPACKED + 1)
    elif _WIDE_TEXT.match(data):
        with suppress(UnicodeError):
            order = "be" if data.startswith((b"\xfe", b"\0")) else "le"
            yield "", data.decode(f"utf-16-{order}").lstrip("\ufeff").replace("\0", "").encode()
