import numpy as np
import pytest

from gputool_core.errors import RuleError
from gputool_core.jit import kernel
from gputool_core.tensormap import TensorMap
from gputool_core.tma import DeviceFault, MBarrier, barrier, plan
from gputool_core.tma.faults import Hazard
from gputool_core.tma.load_kernels import load_checked
from support.tma_vectors import vectors


def parities_after_each(steps):
    state = None
    for step in steps:
        try:
            if state is None:
                state = MBarrier(step["arg"])
            else:
                getattr(state, step["op"])(step["arg"])
            yield [state.test_wait(0), state.test_wait(1)]
        except DeviceFault as fault:
            yield fault.kind


@pytest.mark.parametrize("case", vectors("mbarrier"))
def test_phases_match_a_b200(case):
    wanted = [step.get("fault") or step["test_parity"] for step in case["steps"]]
    assert list(parities_after_each(case["steps"])) == wanted


def test_a_dropped_arrival_is_not_awaited_again():
    state = MBarrier(3)
    state.arrive_drop()
    state.arrive(2)
    assert (state.phase, state.expected, state.pending) == (1, 2, 2)


def test_arriving_before_expecting_ends_the_phase_with_no_data():
    early, together = MBarrier(1), MBarrier(1)
    early.arrive()
    early.expect_tx(64)
    together.arrive_expect_tx(64)
    assert (early.test_wait(0), together.test_wait(0)) == (True, False)


@pytest.mark.parametrize(
    ("operation", "argument", "error"),
    [
        ("arrive", 3, DeviceFault),
        ("arrive_drop", 3, DeviceFault),
        ("arrive", 0, RuleError),
        ("expect_tx", 2**20 - 16, RuleError),
        ("arrive_expect_tx", 2**20, RuleError),
        ("complete_tx", 2**20 + 16, RuleError),
        ("complete_tx", -1, RuleError),
        ("expect_tx", 1.5, RuleError),
        ("test_wait", 2, RuleError),
    ],
)
def test_a_refused_operation_changes_nothing(operation, argument, error):
    state = MBarrier(2)
    state.expect_tx(16)
    with pytest.raises(error):
        getattr(state, operation)(argument)
    assert (state.phase, state.expected, state.pending, state.tx) == (0, 2, 2, 16)


def test_the_largest_count_is_one_below_two_to_the_twenty():
    assert MBarrier(2**20 - 1).pending == 2**20 - 1
    with pytest.raises(DeviceFault):
        MBarrier(2**20)


@kernel
def completed_phases(words, operands, tensor, shared, state, expected):
    barrier.initialise(state, 1)
    for phase in range(3):
        operands[plan.COORDS] = 16 * phase
        barrier.update(state, 1, expected, 0)
        barrier.update(state, 0, -load_checked(words, operands, tensor, shared), 0)
        if not barrier.has_completed(state, phase & 1):
            return phase
    return 3


def test_a_compiled_loop_can_use_the_same_copies_and_barrier():
    tensor, shared = np.arange(48, dtype=np.uint8), np.zeros(16, np.uint8)
    words = plan.plan_for(TensorMap.for_array(tensor, [16])).words
    operands, state = np.zeros(plan.OPERAND_WORDS, int), np.zeros(barrier.STATE_WORDS, int)
    assert completed_phases(words, operands, tensor, shared, state, 32) == 0
    assert completed_phases(words, operands, tensor, shared, state, 16) == 3
    assert shared.tolist() == list(range(32, 48))


def test_a_shortfall_is_given_for_one_lap_and_not_summed():
    def run(expected):
        barrier = MBarrier(1)
        for lap in range(9):
            barrier.arrive_expect_tx(expected)
            barrier.complete_tx(256)
            barrier.complete_tx(256)
            barrier.wait(lap % 2)

    with pytest.raises(Hazard, match="expect 256 bytes more in each phase"):
        run(256)
    run(256 + 256)
