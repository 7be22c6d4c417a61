"""What the fuzzers share. Run one as `python tests/safety/fuzz/readers.py CORPUS -max_total_time=600`."""

import json
import random
import sys
from pathlib import Path

import atheris

ODD = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**63,
    10**30,
    1.5,
    float("inf"),
    "",
    "0",
    "²",
    "\ud800",
    "~!ref 0",
    [],
    {},
]


def run(target, seeds):
    """Fuzz `target`, starting from `seeds` and whatever the corpus folder already holds."""
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-artifact_prefix={corpus}/", "-timeout=20", "-max_len=16384"]
    atheris.Setup([*sys.argv, *options], target, custom_mutator=_mutate)
    atheris.Fuzz()


def _mutate(data, longest, seed):
    """Native parsers reject most changed bytes unseen, so mostly change a value inside one JSON line."""
    dice = random.Random(seed)
    lines = data.split(b"\n")
    chosen = dice.randrange(len(lines))
    if dice.random() < 0.7:
        try:
            document = [json.loads(lines[chosen])]
            places = list(_places(document))
            holder, key = dice.choice(places)
            other_holder, other_key = dice.choice(places)
            if dice.random() < 0.15 and holder is not document:
                del holder[key]
            else:
                holder[key] = json.loads(json.dumps(dice.choice([dice.choice(ODD), other_holder[other_key]])))
            lines[chosen] = json.dumps(document[0], separators=(",", ":")).encode()
            return b"\n".join(lines)[:longest]
        except (ValueError, RecursionError):
            pass
    return atheris.Mutate(data, longest)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])
