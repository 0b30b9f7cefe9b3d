"""A routine computes what Python does with the same source, and each of the emulator's compiles."""

import pkgutil
from importlib import import_module

from hypothesis import given
from hypothesis import strategies as st

import gputool_core.emulator
from gputool_core.emulator.machine.faults import CAUSES
from gputool_core.emulator.native import linker
from gputool_core.emulator.native.routines import Routine
from gputool_core.emulator.report.kinds import KINDS

NUMBERS = st.integers(-(2**20), 2**20)


def divided(a: int, b: int) -> tuple[int, int]:
    return a // b, a % b


def arithmetic(a: int, b: int) -> int:
    quotient, rest = divided(abs(a), abs(b) + 1)
    return (quotient * 3 - rest << 2) + (a >> 3 ^ ~b) + min(a, b) + (a if a < b <= 100 else -b)


def control(a: int, b: int) -> int:
    total = 0
    for step in range(a % 8 if a > 0 else 3):
        if step == 2 and not b & 1:
            continue
        while total < 40 or b > 1000:
            total, b = total + step + 7, b >> 1
            if total > 90:
                break
        if total == 42:
            return -1
    return total or b


@given(NUMBERS, NUMBERS)
def test_a_routine_gives_what_python_gives(a, b):
    assert [routine(a, b) for routine in ROUTINES] == [arithmetic(a, b), control(a, b)]


ROUTINES = [Routine(arithmetic), Routine(control)]


def test_every_routine_compiles_and_every_cause_has_a_known_kind():
    """Most are compiled only when a kernel needs them, so a mistake could wait for a user."""
    for module in pkgutil.walk_packages(gputool_core.emulator.__path__, "gputool_core.emulator."):
        import_module(module.name)
    routines = [code for code in list(linker._NAMED.values()) if isinstance(code, Routine)]
    assert len(routines) > 150
    assert {cause.kind for cause in CAUSES.values()} <= set(KINDS)
    for routine in routines:
        module, _ = routine.build()
        assert routine.symbol in str(module)
