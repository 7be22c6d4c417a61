"""The search for many literals gives the leftmost and then longest, as a regular expression would."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_replay._redaction import literals

WORDS = st.lists(st.sampled_from([b"a", b"b", b"\0", b"\n", b"\xff"]), min_size=1, max_size=4).map(b"".join)


@settings(derandomize=True, deadline=None)
@given(st.lists(WORDS, min_size=1, unique=True), st.lists(WORDS).map(b"".join))
def test_it_finds_what_a_pattern_of_the_longest_first_finds(sought, data):
    pattern = b"|".join(map(re.escape, sorted(sought, key=len, reverse=True)))
    expected = [(sought.index(hit[0]), *hit.span()) for hit in re.finditer(pattern, data)]
    assert literals.searcher(sought)(data) == expected
