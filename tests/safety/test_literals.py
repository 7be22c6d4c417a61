"""Redaction finds the same secrets with and without its native search."""

import sys

from hypothesis import given
from hypothesis import strategies as st

from otel_replay._redaction import literals
from support.programs import Program

WORDS = st.lists(st.sampled_from([b"a", b"b", b".", b"\n", b"\xff"]), min_size=1, max_size=4).map(b"".join)


@given(st.lists(WORDS, min_size=1, unique=True), st.lists(WORDS).map(b"".join), st.booleans())
def test_both_searches_give_the_same_hits(sought, data, short):
    native = literals.searcher(sought, short=short)
    assert "ahocorasick_rs" in sys.modules
    assert literals._by_pattern(sought)(data) == native(data)


def test_a_secret_is_removed_where_the_native_search_is_not_installed(tmp_path):
    source = """
        import sys
        sys.modules["ahocorasick_rs"] = None
        import otel_replay

        @otel_replay.tool
        def log_in():
            return {"password": "correct-horse-42"}

        def main():
            return log_in()
    """
    program = Program(tmp_path, source)
    assert "correct-horse-42" in program.record()
    assert "REDACTED" in program.replay(exact=False)
