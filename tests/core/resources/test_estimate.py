"""The estimate's steps. ptxas judges the counts, and a replay of the operations judges orders."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources.estimate import schedules
from gputool_core.resources.estimate.divergence import uniform_words
from gputool_core.resources.estimate.flow import find_live_words, flow_graph
from gputool_core.resources.estimate.lowering import lower
from gputool_core.resources.estimate.operations import GLOBAL, LOCAL, Kind, Operation
from gputool_core.resources.estimate.predication import predicate
from gputool_core.resources.estimate.pressure import kernel_pressure
from support.ptx import estimated_and_true, function, hold, kernel, module
from support.toolkit import run_tool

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
        usage, truth = estimated_and_true(module(kernel(BODIES[body]), target=arch))
        if not usage.low <= truth <= usage.high:
            misses.append((body, arch))
    assert len(misses) <= len(cases) / 20, misses


def calling(*names):
    return "".join(f"call {name}; st.volatile.global.u32 [%rd1], %r1;" for name in names)


BIG = function(hold(100), "big")
MIDDLE = function(calling("big"), "middle")
TABLE = ".global .u64 table[1] = {big};"
INDIRECT = "ld.global.u64 %rd2, [table]; P: .callprototype _ (); call %rd2, P;"
CYCLE = (
    ".func odd();"
    + function(f"{TEST} @%p1 ret; {calling('odd', 'big')}", "even")
    + function(f"{TEST} @%p1 ret; {calling('even')}", "odd")
)
TO_LOCAL = repeated("ld.volatile.global.u32 %r2, [%rd1+{at}]; st.local.u32 [slots+4*{i}], %r2;", 80)
FROM_LOCAL = repeated(
    "ld.local.u32 %r2, [slots+4*{i}]; st.volatile.global.u32 [%rd1+{at}], %r2;", 80
)
PROGRAMS = {
    "a shared callee": [BIG, MIDDLE, kernel(calling("big", "middle"), "a"), kernel("call middle;")],
    "an alias": [BIG, ".func other(); .alias other, big;", kernel("call other;")],
    "a call through a pointer": [BIG, TABLE, kernel(INDIRECT)],
    "a pointer that is only stored": [
        BIG,
        kernel("mov.u64 %rd2, big; st.global.u64 [%rd1], %rd2;"),
    ],
    "recursion entered at both ends": [BIG, CYCLE, kernel("call even;", "a"), kernel("call odd;")],
    "a local array": [kernel(f".local .align 4 .b8 slots[320]; {TO_LOCAL}{FROM_LOCAL}")],
    "unused results": [
        kernel(
            f".reg .b32 %v<90>; {POINTER}"
            + repeated("ld.global.u32 %v{i}, [%rd1+{at}];", 90)
            + "bar.sync 0;"
            + repeated("add.u32 %r2, %v{i}, %v{i};", 90)
        )
    ],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_range_follows_what_ptxas_keeps_and_drops(program):
    usage, truth = estimated_and_true(module(*PROGRAMS[program]))
    assert usage.low <= truth <= usage.high


@pytest.mark.parametrize(
    ("directives", "flags"),
    [
        (".maxntid 1024 .maxnreg 96", []),
        (".reqntid 1024 .maxnreg 96", []),
        (".maxntid 256 .minnctapersm 4 .maxnreg 96", []),
        (".maxntid 1024 .minnctapersm 4 .maxnreg 96", []),
        (".maxntid 1280", []),
        (".maxntid 2048", []),
        (".maxntid 1024", ["-maxrregcount=96"]),
        (".minnctapersm 4", ["-maxrregcount=96"]),
    ],
)
def test_caps_override_one_another_as_in_ptxas(directives, flags):
    usage, truth = estimated_and_true(module(kernel(hold(150), directives=directives)), *flags)
    assert usage.registers == usage.high == truth


def test_the_option_is_a_budget_as_the_directive_is():
    body = loaded_early_and_summed(120)
    by_option = estimated_and_true(module(kernel(body)), "-maxrregcount=128")
    assert by_option == estimated_and_true(module(kernel(body, directives=".maxnreg 128")))
    assert by_option[0].registers > estimated_and_true(module(kernel(body)))[0].registers


def parsed(body):
    (ptx,) = parse_ptx(module(kernel(body)).encode(), "k.ptx")
    return CallGraph(ptx), ptx.kernels["k"]


def blocks_left(body):
    graph, entry = parsed(POINTER + TEST + body + "st.global.u32 [%rd1], %r2;")
    blocks = flow_graph(graph.body(entry))
    lower(graph.body(entry), blocks, in_kernel=True)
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


NOUNROLL = '.pragma "nounroll";'


def summing_loop(step="1", guard="", filler=0, first="", later="", header="", outside=""):
    load = "ld.global.f32 %r3, [%rd1]; add.f32 %r2, %r2, %r3; add.u64 %rd1, %rd1, 4;"
    work = "fma.rn.f32 %r2, %r2, %r2, %r3;" * filler
    latch = f"{guard} add.s32 %r4, %r4, {step}; setp.lt.s32 %p1, %r4, %r5; @%p1 bra A;"
    start = f"{POINTER} ld.param.u32 %r5, [out]; mov.u32 %r2, 0; mov.u32 %r4, 0;"
    test = "setp.ne.u32 %p2, %r3, 0;" if guard else ""
    body = f"{start} A: {first}{load}{later}{work}{test}{latch} st.global.f32 [%rd1], %r2;"
    return module(kernel(body, directives=header), outside)


def cubin_bytes(text, cubin):
    run_tool("ptxas", "-arch", "sm_90", "-", "-o", cubin, stdin=text.encode())
    return cubin.stat().st_size


@pytest.mark.parametrize(
    ("loop", "unrolls"),
    [
        ({}, True),
        ({"step": "3", "filler": 36}, True),
        ({"filler": 60}, False),
        ({"step": "%r1"}, False),
        ({"guard": "@%p2"}, False),
        *(({place: NOUNROLL}, False) for place in ("first", "later", "header", "outside")),
    ],
)
def test_the_loops_that_unroll_are_those_that_ptxas_unrolls(loop, unrolls, tmp_path):
    text, rolled = summing_loop(**loop), summing_loop(**loop | {"first": NOUNROLL})
    assert (cubin_bytes(text, tmp_path / "k") > cubin_bytes(rolled, tmp_path / "k")) == unrolls
    (ptx,) = parse_ptx(text.encode(), "k.ptx")
    peaks = kernel_pressure(CallGraph(ptx), ptx.kernels["k"]).peaks
    assert max(peak.kinds.get(Kind.GLOBAL_LOAD, 0) for peak in peaks) == (4 if unrolls else 1)


SCALED = "mul.lo.u32 %r3, %r5, 3; st.global.u32 [%rd1], %r3;"
BALLOT = "vote.sync.ballot.b32 %r3, %p1, -1; st.global.u32 [%rd1], %r3;"
UNIFORM_TEST = "setp.eq.u32 %p1, %r5, 0;"


@pytest.mark.parametrize(
    ("body", "is_uniform"),
    [
        (SCALED, True),
        (SCALED.replace("%r5", "%r1"), False),
        (f"{UNIFORM_TEST} @%p1 bra A; {SCALED} A: bar.sync 0;", True),
        (f"{TEST} @%p1 bra A; {SCALED} A: bar.sync 0;", False),
        (f"{TEST} @%p1 bra A; {SCALED} A:", True),
        (f"{TEST} @%p1 bra A; bar.sync 0; A: {SCALED}", True),
        (TEST + BALLOT, True),
        (f"{TEST} @%p1 bra A; {BALLOT} A: bar.sync 0;", False),
        (f"A: {SCALED} ld.global.u32 %r1, [%rd1]; {TEST} @%p1 bra A; bar.sync 0;", False),
    ],
)
def test_a_shared_value_is_uniform_only_while_the_warp_runs_as_one(body, is_uniform):
    graph, entry = parsed(f"{POINTER} ld.param.u32 %r5, [out]; {body}")
    blocks = flow_graph(graph.body(entry))
    origins = lower(graph.body(entry), blocks, in_kernel=True)
    assert len(uniform_words(blocks, origins.rewritten)) == is_uniform


OF_LOADS = "ld.volatile.global.u32 %r2, [%rd1+{at}]; setp.eq.u32 %q{i}, %r2, 0;"
OF_THE_INDEX = "setp.gt.u32 %q{i}, %r1, {i};"
OF_A_PARAMETER = "ld.param.u32 %u{i}, [out]; setp.gt.u32 %q{i}, %u{i}, {i};"


def holding_predicates(count, comparison=OF_LOADS):
    tests = f".reg .b32 %u<{count}>; {repeated(comparison, count)}"
    uses = repeated("@%q{i} st.volatile.global.u32 [%rd1+{at}], %r1;", count)
    loop = f"A: {uses} ld.volatile.global.u32 %r3, [%rd1]; setp.eq.u32 %p1, %r3, 0; @%p1 bra A;"
    return module(kernel(f".reg .pred %q<{count}>; {POINTER}{tests}{loop}"))


def test_predicates_beyond_the_few_that_a_thread_has_take_registers():
    (few, few_true), (many, many_true) = map(estimated_and_true, map(holding_predicates, (3, 16)))
    assert many_true > few_true
    assert many.registers > few.registers


@pytest.mark.parametrize("comparison", [OF_THE_INDEX, OF_A_PARAMETER])
def test_predicates_that_can_be_made_again_take_no_register_each(comparison):
    texts = (holding_predicates(count, comparison) for count in (8, 16))
    (few, few_true), (many, many_true) = map(estimated_and_true, texts)
    assert many_true - few_true <= 2
    assert many.registers - few.registers <= 2


def test_the_range_allows_for_a_loop_that_ptxas_leaves_rolled():
    loads = repeated("ld.global.v4.f32 {{%a{i}, %b{i}, %c{i}, %d{i}}}, [%rd1+{at}];", 8)
    sums = "".join(repeated(f"add.f32 %r2, %r2, %{name}{{i}};", 8) for name in "abcd")
    latch = "add.u64 %rd1, %rd1, 16; add.s32 %r4, %r4, 1; setp.lt.s32 %p1, %r4, %r5; @%p1 bra A;"
    start = f"{POINTER} ld.param.u32 %r5, [out]; mov.u32 %r2, 0; mov.u32 %r4, 0;"
    body = f".reg .b32 %a<8>, %b<8>, %c<8>, %d<8>; {start} A: {loads}{sums}{latch}"
    text = kernel(f"{body} st.global.f32 [%rd1], %r2;", directives=".maxntid 128 .minnctapersm 2")
    usage, truth = estimated_and_true(module(text))
    assert usage.low <= truth <= usage.high


def test_shared_memory_that_limits_occupancy_raises_the_budget():
    tile = ".shared .align 4 .b8 tile[40000]; st.shared.u32 [tile], %r1; bar.sync 0;"
    tile += "ld.volatile.shared.u32 %r1, [tile+4];"
    (plain, plain_true), (tiled, tiled_true) = (
        estimated_and_true(
            module(kernel(each + loaded_early_and_summed(120), directives=".maxntid 128"))
        )
        for each in ("", tile)
    )
    assert tiled_true > plain_true
    assert tiled.registers > plain.registers


WORDS = st.lists(st.integers(0, 7), max_size=3, unique=True).map(tuple)
KINDS, ACCESSES = [Kind.ARITHMETIC, Kind.FLOAT_ROUTINE], [Kind.GLOBAL_LOAD, Kind.GLOBAL_STORE]
SPACES = st.sampled_from([(GLOBAL,), (LOCAL,), (GLOBAL, LOCAL)])
OPERATIONS = st.lists(
    st.builds(Operation, st.sampled_from(KINDS), WORDS, WORDS)
    | st.builds(Operation, st.sampled_from(ACCESSES), WORDS, WORDS, spaces=SPACES),
    max_size=30,
)


def replay(order):
    """The writer of all that each operation reads, and of all that is left at the end."""
    writers, sources = {}, {}
    for operation in order:
        sources[operation] = [writers.get(word) for word in operation.reads + operation.spaces]
        writes = operation.writes + operation.spaces * (operation.kind is Kind.GLOBAL_STORE)
        writers |= dict.fromkeys(writes, operation)
    return len(order), sources, writers


@given(OPERATIONS, WORDS)
def test_every_schedule_computes_what_the_block_does(operations, live_out):
    before = schedules.dependencies(operations, rewritten=set(range(8)))
    lean = schedules.lean_order(operations, before, set(live_out))
    for order in (
        lean,
        schedules.hastened(sorted(lean), operations, before, set(live_out)),
        schedules.hastened(lean, operations, before, set(live_out)),
        schedules.eager_order(operations, before, schedules.EVERY_LATENCY),
        schedules.eager_order(operations, before, schedules.GLOBAL_LATENCY),
    ):
        assert replay([operations[index] for index in order]) == replay(operations)
