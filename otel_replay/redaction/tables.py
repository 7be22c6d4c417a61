"""The cells under a column that is named as a credential: in CSV, in a drawn table, or in rows of JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_replay.redaction.names import is_stand_in
from otel_replay.redaction.syntax import Found, closing_quote

_REACH = 2000  # How far a header may extend on either side of the name.
_NEXT_TO_NAME = re.compile(rb"""\\*+["']? {0,80}+(?:[,|;\t\]\r\n]|\\+[trn])""")
_LIST_HEAD = re.compile(rb"""\[\s*(?:(\\*["'])[\w .-]+\1,\s*)*(\\*["'])\Z""")
_LIST_TAIL = re.compile(
    rb"""(\\*["'])((?:,\s*\1[\w .-]+\1)*+)\s*\],\s*(?:\1(?:rows|data|values|results|records)\1: ?\[\s*)?(?=[\[(])"""
)
_OUTER_LIST = re.compile(rb"\[\s*\Z")
_ROW_TOKEN = re.compile(rb"""(\\*+["'])|([\[({])|([\])}])|(,)""")
_ROW_GAP = re.compile(rb",\s*(?=[\[(])")
_NEWLINE = re.compile(rb"\r?\n|(?:\\+r)?\\+n")
_HEADING = re.compile(rb' *(?:\\*")?(?:[\w.-]+(?: [\w.-]+)?)?(?:\\*")? *')
_RULE = re.compile(rb"[-+|=: ]+")


def find(data: bytes, start: int, end: int, kind: str) -> list[Found]:
    """The cells below the name at `start:end`, if it stands in a table's header."""
    if not _NEXT_TO_NAME.match(data, end):
        return []
    cells = list(_in_lists(data, start, end)) or _in_lines(data, start, end)
    return [(low, high, kind) for low, high in cells if not is_stand_in(data[low:high])]


def _in_lists(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    tail = _LIST_TAIL.match(data, end, end + _REACH)
    opening = data.rfind(b"[", max(0, start - _REACH), start)
    head = _LIST_HEAD.match(data, opening, start) if tail and opening >= 0 else None
    if not tail or not head:
        return
    if b":" not in tail[0] and not _OUTER_LIST.search(data, max(0, opening - 40), opening):
        return  # Neither {"columns": [...], "rows": [...]} nor the first of a list of rows.
    wanted = head[0].count(b",")
    at, depth, column = tail.end(), 0, 0
    while token := _ROW_TOKEN.search(data, at):
        at = token.end()
        if token[1]:
            close = closing_quote(data, at, token[1])
            if close is None:
                return
            if depth == 1 and column == wanted:
                yield at, close
            at = close + len(token[1])
        elif token[4]:
            column += depth == 1
        elif (depth := depth + (1 if token[2] else -1)) == 0:
            gap = _ROW_GAP.match(data, at)
            if gap is None:
                return
            at, column = gap.end(), 0


def _in_lines(data: bytes, start: int, end: int) -> list[tuple[int, int]]:
    newline = _NEWLINE.search(data, end, end + _REACH)
    if newline is None:
        return []
    # A newline with n backslashes lies in a string whose own quotes have n - 1.
    escapes = len(newline[0].rpartition(b"r")[2]) - 1 if b"\\" in newline[0] else 0
    outer_quote = rb'(?<!\\)\\{0,%d}"' % (escapes - 1) if escapes else rb"\A\Z"
    line_end = re.compile(rb"%b|%b|\Z" % (re.escape(newline[0]), outer_quote))
    window = max(0, start - _REACH)
    edges = [edge.end() for edge in line_end.finditer(data, window, start) if edge[0]]
    first = edges[-1] if edges else window
    header = data[first : newline.start()]
    for delimiter in (b"|", b"\\" * escapes + b"t" if escapes else b"\t", b",", b";"):
        names = header.split(delimiter)
        # Prose and argument lists put a space after each comma, or end the line with one.
        listed = delimiter in b",;" and (delimiter + b" " in header or not names[-1] or header[:1] == b" ")
        if len(names) > 1 and not listed and all(map(_HEADING.fullmatch, names)):
            break
    else:
        return []
    wanted = data.count(delimiter, first, start)
    cell = re.compile(rb'%b *+(?:\\*+"(.*?)\\*"|(.*?)) *+(?=%b|\Z)' % ((re.escape(delimiter),) * 2))
    found = []
    at = newline.end()
    while stop := line_end.search(data, at):
        line = data[at : stop.start()]
        if not _RULE.fullmatch(line):
            row = list(cell.finditer(delimiter + line)) if len(line) < 10 * _REACH else []
            if len(row) != len(names):
                break
            low, high = row[wanted].span(row[wanted].lastindex or 0)
            found.append((at + low - len(delimiter), at + high - len(delimiter)))
        if stop[0] != newline[0]:
            break
        at = stop.end()
    return found
