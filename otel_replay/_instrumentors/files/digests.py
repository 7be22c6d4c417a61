"""Short phrases that tell one file's content from another's, at a bounded cost and without quoting it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

MOST_BYTES = 8 << 20  # of one file that go into its digest

_GZIP, _ZIP = b"\x1f\x8b\x08", b"PK\x03\x04"
_PACKED = (_GZIP, b"BZh", b"\xfd7zXZ\0")
_CHUNK = 1 << 16


class Digest:
    """The digest of bytes that come in pieces. Beyond `MOST_BYTES` it only counts them."""

    def __init__(self) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        self._is_gzip = False

    def add(self, data: Any) -> None:
        if not self.size:
            self._is_gzip = bytes(data[: len(_GZIP)]) == _GZIP
        self._hash.update(data[: max(MOST_BYTES - self.size, 0)])
        self.size += len(data)

    @property
    def short(self) -> str:
        """Enough of the digest to tell two files apart."""
        return self._hash.hexdigest()[:12]

    def __str__(self) -> str:
        if self._is_gzip:  # its header holds the time
            return "compressed data"
        part = f" of the first {MOST_BYTES >> 20} MiB" if self.size > MOST_BYTES else ""
        return f"{size_phrase(self.size)}, digest{part} {self.short}"


def size_phrase(size: int) -> str:
    """Return a size in words, such as "12 bytes"."""
    return f"{size:,} byte{'' if size == 1 else 's'}"


def describe(file: IO[bytes], size: int) -> str:
    """Describe a file of `size` bytes. Of an archive only the contents count, since it also holds times."""
    head = file.read(512)
    is_tar = head[257:262] == b"ustar"
    readers = [_zip] if head.startswith(_ZIP) else [_tar] if is_tar or head.startswith(_PACKED) else []
    for reader in [*readers, _gzip] if head.startswith(_GZIP) else readers:
        with suppress(Exception):  # it is another format, is unfinished, or needs a module that is missing
            file.seek(0)
            return f"an archive whose contents have the digest {_digest(reader(file)).short}"
    file.seek(0)
    digest = _digest(_chunks(file))
    digest.size = size
    return str(digest)


def _digest(pieces: Iterator[bytes]) -> Digest:
    digest = Digest()
    for piece in pieces:
        digest.add(piece)
        if digest.size >= MOST_BYTES:
            break
    return digest


def _chunks(file: Any) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK):
        yield chunk


def _zip(file: IO[bytes]) -> Iterator[bytes]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if member.filename != "docProps/core.xml":  # when an Office document was made
                yield repr((member.filename, member.file_size, member.CRC)).encode()


def _tar(file: IO[bytes]) -> Iterator[bytes]:
    import tarfile

    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            yield repr((member.name, member.size, member.linkname)).encode().ljust(tarfile.BLOCKSIZE)
            if member.isfile():
                yield from _chunks(archive.extractfile(member))


def _gzip(file: IO[bytes]) -> Iterator[bytes]:
    import gzip

    with gzip.GzipFile(fileobj=file) as unpacked:
        yield from _chunks(unpacked)
