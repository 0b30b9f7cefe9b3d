"""The recorded cases of tests/data/tma_vectors, as pytest parameters."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "data" / "tma_vectors"


def vectors(kind):
    cases = [
        pytest.param(case, id=f"{path.stem}/{case['id']}")
        for path in sorted(FOLDER.glob("*.json"))
        for case in json.loads(path.read_text())["cases"]
        if case["kind"] == kind
    ]
    assert cases, f"no {kind} vectors in {FOLDER}"
    return cases
