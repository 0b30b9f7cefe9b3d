import os
from pathlib import Path

import pytest

from gputool_core.triton_runs import emulate_triton

os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(
    Path(__file__).parents[2] / ".pytest_cache" / "inductor"
)


@pytest.fixture
def gpu():
    with emulate_triton("H100") as emulation:
        yield emulation
