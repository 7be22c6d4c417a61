"""The cells under columns that are named as credentials: in CSV, in a drawn table, or in rows of JSON."""

from __future__ import annotations

import re

from otel_replay._redaction.names import credential, is_stand_in
from otel_replay._redaction.syntax import Found, closing_quote, name_around

_REACH = 2000  # How far a header may extend on either side of a name.
_NEXT_TO_NAME = re.compile(rb"""(?:\\*+["'])? {0,80}+(?:[,|;\t\]\r\n]|\\+[trn])""")
_HEADER_LIST = re.compile(
    rb"""\[\s*+((\\*+["'])[\w .-]++\2(?:,\s*+\2[\w .-]++\2)*+)\s*+\],\s*+"""
    rb"""(\2(?:rows|data|values|results|records)\2: ?\[\s*+)?(?=[\[(])"""
)
_ROW_TOKEN = re.compile(rb"""(?<!\\)(\\*+["'])|([\[({])|([\])}])|(,)""")
_ROW_GAP = re.compile(rb",\s*(?=[\[(])")
_NEWLINE = re.compile(rb"\r?\n|(?<!\\)(?:\\++r)?\\++n")
_HEADING = re.compile(rb' *+(?:\\*+")?(?:[\w.-]++(?: [\w.-]++)?)?(?:\\*+")? *+')
_RULE = re.compile(rb"[-+|=: ]+")


def find(data: bytes, at: int) -> tuple[list[Found], int]:
    """The secret cells of the table whose header has a name at `at`, and where the next table can begin."""
    start, end = name_around(data, at)
    if not _NEXT_TO_NAME.match(data, end) or not _secret_columns([data[start:end]]):
        return [], end
    cells, resume = _in_lists(data, start) or _in_lines(data, start, end)
    return [cell for cell in cells if not is_stand_in(data[cell[0] : cell[1]])], resume


def _secret_columns(names: list[bytes]) -> dict[int, str]:
    named = (credential(name.decode("latin-1")) for name in names)
    return {column: found.kind for column, found in enumerate(named) if found and found.sure}


def _in_lists(data: bytes, start: int) -> tuple[list[Found], int] | None:
    """{"columns": [...], "rows": [[...]]}, or a list of rows of which the first is the header."""
    opening = data.rfind(b"[", max(0, start - _REACH), start)
    header = _HEADER_LIST.match(data, opening, start + _REACH) if opening >= 0 else None
    if header is None or header.end(1) < start:
        return None
    if not header[3] and not data[max(0, opening - 40) : opening].rstrip().endswith(b"["):
        return None
    wanted = _secret_columns(header[1].split(b","))
    found: list[Found] = []
    at, depth, column = header.end(), 0, 0
    while token := _ROW_TOKEN.search(data, at):
        at = token.end()
        if token[1]:
            close = closing_quote(data, at, token[1])
            if close is None:
                return found, at
            if depth == 1 and column in wanted:
                found.append((at, close, wanted[column]))
            at = close + len(token[1])
        elif token[4]:
            column += depth == 1
        elif (depth := depth + (1 if token[2] else -1)) == 0:
            gap = _ROW_GAP.match(data, at)
            if gap is None:
                return found, at
            at, column = gap.end(), 0
    return found, len(data)


def _in_lines(data: bytes, start: int, end: int) -> tuple[list[Found], int]:
    """Return the secrets in a text table whose heading holds the hit, and where to look next."""
    newline = _NEWLINE.search(data, end, end + _REACH)
    # A name in the JSON around a table must not hide the table, which lies in a later string.
    if newline is None or b'":' in data[end : newline.start()]:
        return [], end if data.find(b'":', end, end + _REACH) >= 0 else end + _REACH // 2
    # A newline with n backslashes lies in a string whose own quotes have n - 1.
    escapes = min(newline[0].rpartition(b"r")[2].count(b"\\"), 16)
    outer_quote = rb'|(?<!\\)\\{0,%d}"' % (escapes - 1) if escapes else b""
    line_end = re.compile(re.escape(newline[0]) + outer_quote + rb"|\Z")
    first = _line_start(line_end, data, start)
    header = data[first : newline.start()]
    for delimiter in (b"|", b"\\" * escapes + b"t" if escapes else b"\t", b",", b";"):
        names = header.split(delimiter)
        # Prose and argument lists put a space after each comma, or end the line with one.
        listed = delimiter in b",;" and (delimiter + b" " in header or not names[-1] or header[:1] == b" ")
        if len(names) > 1 and not listed and all(map(_HEADING.fullmatch, names)):
            break
    else:
        return [], newline.end()
    wanted = _secret_columns(names)
    cell = re.compile(
        rb'%b *+(?:\\*+"(.{0,2000}?)\\*"(?= *(?:%b|\Z))|((?:(?!%b).)*+))' % ((re.escape(delimiter),) * 3)
    )
    found: list[Found] = []
    at = newline.end()
    while stop := line_end.search(data, at):
        line = delimiter + data[at : stop.start()]
        if not _RULE.fullmatch(line, len(delimiter)):
            row = list(cell.finditer(line))
            if len(row) != len(names):
                break
            for column, kind in wanted.items():
                group = row[column].lastindex or 0
                low = at - len(delimiter) + row[column].start(group)
                found.append((low, low + len(row[column][group].rstrip()), kind))
        at = stop.end()
        if stop[0] != newline[0]:
            break
    return found, at


def _line_start(line_end: re.Pattern[bytes], data: bytes, at: int) -> int:
    for reach in (_REACH // 20, _REACH):
        if edges := [edge.end() for edge in line_end.finditer(data, max(0, at - reach), at) if edge[0]]:
            return edges[-1]
    return max(0, at - _REACH)
