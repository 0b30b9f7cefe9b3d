"""Each fuzz target under seeded mutations: only the project's own errors may come out."""

import random
import re
import runpy

import pytest

from support import ROOT

TARGETS = runpy.run_path(str(ROOT / "tests" / "fuzz" / "targets.py"))["TARGETS"]
ROUNDS = 150
EDGE_NUMBERS = (b"0", b"-1", b"255", b"1025", b"4294967296", b"18446744073709551616", b"1e999")
EDGE_VALUES = (b"null", b"true", b"[]", b"{}", b'""', b'"\\ud800"', b"[[1]]")
EDGE_WORDS = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\0\x80")


def mutated(data, draw):
    # Headers and tables stand at the two ends of a binary.
    at = draw.choice([draw.randrange(len(data)), draw.randrange(128), -draw.randrange(1, 1024)])
    at %= len(data)
    token = re.compile(rb'[0-9]+|"[^"\n]*"').search(data, at)
    match draw.randrange(6):
        case 0:
            return data[:at] + data[at + draw.choice([1, 8, 64, len(data)]) :]
        case 1:
            return data[:at] + data[draw.randrange(len(data)) :][:40] + data[at:]
        case 2 | 3 if token:
            edge = draw.choice(EDGE_NUMBERS * 2 + EDGE_VALUES)
            return data[: token.start()] + edge + data[token.end() :]
        case 4:
            return data[: at & ~3] + draw.choice(EDGE_WORDS) + data[(at & ~3) + 4 :]
    return data[:at] + draw.randbytes(1) + data[at + 1 :]


@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_input_is_read_or_refused(name):
    target, draw = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    outcomes = {target.survives(mutated(draw.choice(seeds), draw)) for _ in range(ROUNDS)}
    assert outcomes == {True, False}, "the mutations must reach both the answer and a refusal"
