import math

import pytest

from support.tiers import in_tier


@pytest.fixture(params=[math.inf, 0], ids=["interpreted", "compiled"])
def tier(request):
    """Runs a test once with no section compiled, and once with all of them."""
    with in_tier(request.param):
        yield
