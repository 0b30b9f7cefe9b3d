"""Chooses for the emulator what it otherwise chooses itself."""

from contextlib import contextmanager
from unittest.mock import patch

from gputool_core.emulator.checks.race_filter import FILTER
from gputool_core.emulator.codegen import tiers
from gputool_core.emulator.device.kernels import kernel_for


@contextmanager
def in_tier(runs_to_compile):
    kernel_for.cache_clear()  # A kernel keeps its compiled sections.
    runs = {"RUNS_TO_COMPILE": runs_to_compile, "RUNS_TO_LOOK_UP": runs_to_compile}
    with patch.multiple(tiers, **runs):
        yield
    kernel_for.cache_clear()


def without_filter():
    return patch.object(FILTER, "applies", lambda _: False)
