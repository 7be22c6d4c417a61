"""The regression test that docs/tutorial.md ends with. Its last part exports the tape."""

import pytest
from agent import support


@pytest.mark.replay("refund.tape.jsonl")
def test_the_refund_is_in_dollars(player):
    assert "$49.99" in player.run(support)
