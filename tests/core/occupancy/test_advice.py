"""Every number in a sentence of advice is put back through the model."""

import re

from hypothesis import assume, given
from hypothesis import strategies as st

from gputool_core.devices import ARCHITECTURES
from gputool_core.occupancy.advice import tuning_advice
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.obstacles import KernelRules, obstacles
from gputool_core.occupancy.search import best_block, largest_block
from gputool_core.occupancy.sweep import MODEL_AXES, Axis, sweep

launches = st.builds(
    Launch,
    device=st.sampled_from(list(ARCHITECTURES.values())),
    block_size=st.sampled_from([32, 64, 128, 256]) | st.integers(1, 1024),
    registers=st.integers(1, 64) | st.integers(1, 255),
    static_smem=st.just(0) | st.integers(0, 49152),
    dynamic_smem=st.just(0) | st.integers(0, 20_000) | st.integers(0, 240_000),
    barriers=st.integers(0, 16),
    carveout=st.none() | st.integers(0, 100),
    opt_in=st.booleans(),
    tensor_memory_columns=st.just(0),
    cluster_size=st.sampled_from([None, None, 2]),
)


def figure(sentence, unit):
    found = re.search(rf"([\d,]+) {unit}", sentence)
    return found and int(found[1].replace(",", ""))


def changed(launch, sentence, extra=0, only=None):
    for unit, change in (
        ("registers", lambda base, value: base._replace(registers=value)),
        ("bytes", Launch.with_smem),
        ("barriers", lambda base, value: base._replace(barriers=value)),
    ):
        if (value := figure(sentence, unit)) is not None:
            launch = change(launch, value + extra * (unit == only))
    return launch


def sentence_about(launch, *openings):
    assume(launch.blocks())
    advice = tuning_advice(launch, best_block(launch))
    return next((each for each in advice if each.startswith(openings)), None)


@given(launches)
def test_the_figures_that_gain_a_block_gain_it_and_are_the_largest_that_do(launch):
    sentence = sentence_about(launch, "Going down")
    assume(sentence)
    assert changed(launch, sentence).blocks() == figure(sentence, "block") > launch.blocks()
    for unit in ("registers", "bytes", "barriers"):
        if figure(sentence, unit) is not None:
            assert changed(launch, sentence, 1, unit).blocks() <= launch.blocks()


@given(launches)
def test_headroom_ends_exactly_where_a_block_is_lost(launch):
    sentence = sentence_about(launch, "A block is lost", "It stops launching")
    assert changed(launch, sentence).blocks() == launch.blocks()
    for unit in ("registers", "bytes"):
        if figure(sentence, unit) is not None:
            assert changed(launch, sentence, 1, unit).blocks() < launch.blocks()


@given(launches)
def test_the_largest_block_launches_and_no_larger_one_does(launch):
    sizes = [size for size in range(1, 1026) if launch._replace(block_size=size).blocks()]
    assert largest_block(launch) == max(sizes, default=0)


@given(launches)
def test_there_is_a_named_obstacle_exactly_when_no_block_fits(launch):
    found = obstacles(launch, KernelRules(launch.device.arch), (launch.block_size,))
    assert bool(found) == (launch.blocks() == 0)
    assert all(obstacle.fixes for obstacle in found)


@given(launches, st.sampled_from(MODEL_AXES))
def test_a_sweeps_steps_leave_no_gap_and_hold_at_both_ends(launch, axis):
    at = {
        Axis.BLOCK: lambda value: launch._replace(block_size=value),
        Axis.REGISTERS: lambda value: launch._replace(registers=value),
        Axis.SMEM: launch.with_smem,
    }[axis]
    result = sweep(launch, KernelRules(launch.device.arch), axis)
    assert [step.first for step in result.steps[1:]] == [s.last + 1 for s in result.steps[:-1]]
    assert result.steps[0].first <= result.current <= result.steps[-1].last
    for first, last, occupancy, *_ in result.steps:
        assert at(first).blocks() == at(last).blocks() == occupancy.active_blocks


def test_a_carveout_that_holds_blocks_back_is_raised_just_enough():
    launch = Launch(ARCHITECTURES["sm_80"], 256, 32, static_smem=7168, carveout=10)
    # Eight blocks of 8 KiB need the 64 KiB setting, which any request above 32 KiB selects.
    assert "A carve-out of 20% gives 8 blocks per SM (100%)." in tuning_advice(launch, 256)
