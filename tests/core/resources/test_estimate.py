"""The estimate's steps. ptxas judges the counts, and a replay of the operations judges orders."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources import OccupancyFromPtx
from gputool_core.resources.estimate import schedules
from gputool_core.resources.estimate.flow import basic_blocks, find_live_words
from gputool_core.resources.estimate.lowering import lower
from gputool_core.resources.estimate.operations import Kind, Operation
from gputool_core.resources.estimate.predication import predicate
from gputool_core.resources.estimate.pressure import kernel_pressure
from support.ptx import hold, kernel, module, ptxas_figures

POINTER = "ld.param.u64 %rd1, [out]; mul.wide.u32 %rd2, %r1, 4; add.u64 %rd1, %rd1, %rd2;\n"
TEST = "setp.eq.u32 %p1, %r1, 0;\n"


def repeated(line, count):
    return "".join(line.format(i=i, at=128 * i) + "\n" for i in range(count))


def used_above_its_definition(count):
    loads, _, stores = hold(count).partition("st.volatile")
    declared, _, loads = loads.partition(";")
    return f"{declared}; bra LOAD; USE: st.volatile{stores} ret; LOAD: {loads} bra USE;"


def loaded_early_and_summed(count):
    loads = repeated("ld.global.f32 %v{i}, [%rd1+{at}];", count)
    sums = repeated("fma.rn.f32 %r2, %v{i}, %v{i}, %r2;", count)
    start = f".reg .b32 %v<{count}>; {POINTER} mov.b32 %r2, 0;"
    return f"{start}{loads}{sums} st.global.f32 [%rd1], %r2;"


def held_across(operation, count=20):
    loads, _, stores = hold(count).partition("st.volatile")
    operands = "ld.volatile.global.f64 %rd3, [%rd1]; ld.volatile.global.f64 %rd4, [%rd1];"
    return f"{loads}{operands}{operation} st.volatile.global.f64 [%rd1], %rd5; st.volatile{stores}"


BODIES = {
    "nothing": "",
    "few values": hold(12),
    "many values": hold(100),
    "a use above its definition": used_above_its_definition(70),
    "loads that can wait": loaded_early_and_summed(120),
    "a double division": held_across("div.rn.f64 %rd5, %rd3, %rd4;"),
    "a double root": held_across("add.f64 %rd6, %rd3, %rd4; sqrt.rn.f64 %rd5, %rd6;"),
}


def test_the_range_holds_the_count_of_ptxas_nineteen_times_in_twenty():
    cases, misses = list(product(BODIES, ["sm_80", "sm_90", "sm_120"])), []
    for body, arch in cases:
        text = module(kernel(BODIES[body]), target=arch)
        usage = OccupancyFromPtx.parse(text, "estimate").register_usage("k")
        if not usage.low <= ptxas_figures(text, arch=arch)["k"][0] <= usage.high:
            misses.append((body, arch))
    assert len(misses) <= len(cases) / 20, misses


def parsed(body):
    (ptx,) = parse_ptx(module(kernel(body)).encode(), "k.ptx")
    return CallGraph(ptx), ptx.kernels["k"]


def blocks_left(body):
    graph, function = parsed(POINTER + TEST + body + "st.global.u32 [%rd1], %r2;")
    blocks = basic_blocks(graph.body(function))
    lower(graph.body(function), blocks, in_kernel=True)
    find_live_words(blocks)
    return len(predicate(blocks))


@pytest.mark.parametrize(
    ("body", "blocks"),
    [
        ("@%p1 bra A; add.u32 %r2, %r1, 1; A:", 1),
        ("@%p1 bra A; add.u32 %r2, %r1, 1; bra B; A: add.u32 %r2, %r1, 2; B:", 1),
        ("@%p1 bra A; setp.eq.u32 %p2, %r1, 5; @%p2 bra A; add.u32 %r2, %r1, 1; A:", 1),
        ("@%p1 bra A; bar.sync 0; A:", 3),
        ("@%p1 bra A;" + "add.u32 %r2, %r2, %r1;" * 40 + "A:", 3),
        ("A: add.u32 %r2, %r2, 1; @%p1 bra A;", 3),
    ],
)
def test_only_short_plain_branches_become_guards(body, blocks):
    assert blocks_left(body) == blocks


@pytest.mark.parametrize(("pragma", "words"), [("", 1), ('.pragma "nounroll";', 0)])
def test_a_loop_may_unroll_unless_it_says_not_to(pragma, words):
    loop = f"A: {pragma} ld.global.u32 %r2, [%rd1]; add.u32 %r1, %r1, %r2; {TEST} @%p1 bra A;"
    peaks = kernel_pressure(*parsed(POINTER + loop)).peaks
    assert max(peak.unrolled_loads for peak in peaks) == words


WORDS = st.lists(st.integers(0, 7), max_size=3, unique=True).map(tuple)
KINDS = [Kind.ARITHMETIC, Kind.GLOBAL_LOAD, Kind.GLOBAL_STORE]
OPERATIONS = st.lists(st.builds(Operation, st.sampled_from(KINDS), WORDS, WORDS), max_size=30)


def replay(order):
    """The writer of all that each operation reads, and of all that is left at the end."""
    writers, sources = {}, {}
    for operation in order:
        reads = operation.reads + ("memory",) * (operation.kind is not Kind.ARITHMETIC)
        sources[operation] = [writers.get(word) for word in reads]
        writes = operation.writes + ("memory",) * (operation.kind is Kind.GLOBAL_STORE)
        writers |= dict.fromkeys(writes, operation)
    return len(order), sources, writers


@given(OPERATIONS, WORDS)
def test_every_schedule_computes_what_the_block_does(operations, live_out):
    before = schedules.dependencies(operations, rewritten=set(range(8)))
    for order in (
        schedules.lean_order(operations, before, set(live_out)),
        schedules.eager_order(operations, before, schedules.EVERY_LATENCY),
        schedules.eager_order(operations, before, schedules.GLOBAL_LATENCY),
    ):
        assert replay(order) == replay(operations)
