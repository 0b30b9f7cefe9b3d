import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

# The same examples on every run, and no time limits: a failure is never luck.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
