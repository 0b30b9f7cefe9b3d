"""Shared memory and barriers, as read from the text alone, against ptxas."""

import random

import pytest

from gputool_core.resources import OccupancyFromPtx
from support.ptx import function, kernel, module, ptxas_figures, shared, use

CALL_BY_POINTER = "ld.param.u64 %rd1, [out]; p: .callprototype _ (); call %rd1, p;"
TWO_FUNCTIONS = function(shared("a", 64) + use("a") + "bar.sync 2;") + function(
    shared("b", 640) + use("b"), "g"
)


def assert_reading_equals_ptxas(*parts):
    text = module(*parts)
    ours = OccupancyFromPtx.parse(text, "declared").kernels
    theirs = {name: figures[1:] for name, figures in ptxas_figures(text).items()}
    assert {each.name: (each.static_smem, each.barriers) for each in ours} == theirs, text


def random_module(rng):
    names = iter(f"s{number}" for number in range(1000))

    def arrays(most, linkages=("",)):
        made = [next(names) for _ in range(rng.randint(0, most))]
        sizes = ((rng.randint(1, 70), 1 << rng.randint(0, 7)) for _ in made)
        pairs = zip(made, sizes, strict=True)
        return made, "".join(shared(name, *size, rng.choice(linkages)) for name, size in pairs)

    def some(items):
        return rng.sample(items, rng.randint(0, len(items)))

    def body(callees):
        own, declarations = arrays(3)
        barrier = f"bar.sync {rng.randint(0, 15)};" * rng.randint(0, 1)
        calls = "".join(f"call {name};" for name in some(callees))
        return declarations + use(*some(own + outer)) + barrier + calls

    outer, text = arrays(4, ("", ".visible", ".weak"))
    text += shared("dynamic", "", 1 << rng.randint(0, 10), ".extern") * (rng.random() < 0.2)
    linkages = {f"f{number}": rng.choice(["", ".visible", ".weak"]) for number in range(3)}
    callees = list(linkages)
    text += "".join(f"{linkages[name]} .func {name}();\n" for name in rng.sample(callees, 3))
    parts = [function(body(callees[:n]), name, linkages[name]) for n, name in enumerate(callees)]
    parts += [kernel(body(callees), name, linkage=rng.choice(["", ".visible"])) for name in "km"]
    return text + "".join(rng.sample(parts, len(parts)))


@pytest.mark.parametrize("draw", range(60))
def test_random_call_graphs_and_alignments(draw):
    assert_reading_equals_ptxas(random_module(random.Random(draw)))


@pytest.mark.parametrize(
    "body",
    [
        "bar.sync 1 + 2 * (3 - 1);",
        "bar.sync (1 << 2) | 1;",
        "bar.sync 7 % 4;",
        "bar.sync ~(-4);",
        "bar.sync 1 ? 2 : 3;",
        "mov.u32 %r3, 1; mad.lo.u32 %r4, %r3, 2, 1; bar.sync %r4;",
        "mov.u32 %r3, 5; mov.u32 %r4, %r3; add.u32 %r5, %r4, 1; bar.sync %r5;",
        "mov.u32 %r3, 5; bar.sync %r3; mov.u32 %r3, 2; bar.sync %r3;",
        "setp.eq.u32 %p1, %r1, 0; selp.u32 %r3, 1, 2, %p1; bar.sync %r3;",
        "setp.eq.u32 %p1, %r1, 0; mov.u32 %r3, 1; @%p1 mov.u32 %r3, 2; bar.sync %r3;",
        "mov.u32 %r3, 0; L: bar.sync %r3; add.u32 %r3, %r3, 1; "
        "setp.lt.u32 %p1, %r3, %r1; @%p1 bra L;",
        "setp.eq.u32 %p1, %r1, 0; barrier.cta.red.and.pred %p2, 4, 64, !%p1; @%p2 trap;",
        ".shared .b32 s<10>;" + use("s3", "s4"),
        shared("a", 1, 1) + ".shared .align 1 .b64 wide[2];" + use("a", "wide"),
        "{" + shared("a", 24) + use("a") + "}\n{" + shared("a", 100) + use("a") + "}",
        shared("outer", 8) + use("outer"),
        ".reg .b32 outer; mov.u32 outer, %r1; st.shared.u32 [outer], outer;",
    ],
)
def test_constants_and_scopes(body):
    assert_reading_equals_ptxas(shared("outer", 100), kernel(body))


@pytest.mark.parametrize(
    "rest",
    [
        kernel(CALL_BY_POINTER),
        ".global .u64 table[1] = {f};" + kernel(CALL_BY_POINTER) + kernel(name="bystander"),
        kernel("mov.u64 %rd1, f; st.global.u64 [%rd1], %rd1;") + kernel(CALL_BY_POINTER, "caller"),
        ".global .u64 t[1] = {f}; .global .u64 u[1] = {g};"
        + kernel("ld.global.u64 %rd1, [t]; st.global.u64 [%rd1], %rd1;"),
        kernel("call f;", "child") + kernel("mov.u64 %rd1, child; st.global.u64 [%rd1], %rd1;"),
    ],
)
def test_function_pointers(rest):
    assert_reading_equals_ptxas(TWO_FUNCTIONS, rest)
