"""The outside world of the agents in this folder. None of them knows that it is recorded."""

import os
import secrets
import threading
import time
from dataclasses import dataclass, field

# The model calls every tool in its first turn if the prompt has these words; else one a turn.
AT_ONCE = "Do it all at once."


def act(name):
    """Leave a mark that the test can count, and give an answer that no second call would."""
    with open(os.environ["EFFECTS_LOG"], "a") as log:
        log.write(f"{name}\n")
    time.sleep(secrets.randbelow(20) / 1000)
    return f"{name}-{secrets.token_hex(4)}"


@dataclass
class Basket:
    items: list[str] = field(default_factory=list)
    last: str = ""
    owner: str = "only the program knows"
    lock: object = field(default_factory=threading.Lock)

    def add(self, item):
        self.items.append(item)
        self.last = item
