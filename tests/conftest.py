import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests already fill the cores, and BLAS threads that spin beside them slow small products 40-fold.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"  # Triton's default, which it warns of if left unsaid.
# A kernel from Triton's cache names the path of whichever checkout compiled it first.
os.environ["TRITON_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "triton")

pytest.register_assert_rewrite("support")

# The same examples on every run, and no time limits: a failure is never luck.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
