"""What is drawn on a terminal: columns of an exact width, and the progress bar."""

import io
import sys

import pytest

from otel_replay._storage.sources.progress import progress
from otel_replay._viewer.terminal import fit


@pytest.mark.parametrize(
    ("text", "fitted"),
    [
        ("abc", "abc   "),
        ("abcdef", "abcdef"),
        ("abcdefg", "abcde…"),
        ("日本語", "日本語"),
        ("日本語です", "日本 …"),
        ("cafe\u0301", "cafe\u0301  "),
    ],
)
def test_text_is_fitted_by_the_columns_that_it_takes(text, fitted):
    assert fit(text, 6) == fitted


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_progress_bar_is_drawn_on_a_terminal_and_then_erased(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress("Reading big.json", 1) as advance:
        advance(0.5)
        drawn = sys.stderr.getvalue()
    assert "Reading big.json" in drawn and "50%" in drawn
    assert sys.stderr.getvalue().removeprefix(drawn).startswith("\r\033[K")


def test_no_progress_bar_is_drawn_into_a_pipe(capsys):
    with progress("Reading big.json", 1) as advance:
        advance(0.5)
    assert capsys.readouterr() == ("", "")
