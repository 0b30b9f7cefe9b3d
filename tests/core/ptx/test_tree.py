"""The tree keeps what running a kernel, or naming a source line, needs."""

import re
import struct

import pytest
from elftools.elf.elffile import ELFFile

from gputool_core.errors import RuleError
from gputool_core.ptx.blocks import basic_blocks
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.lexer import TOKEN
from gputool_core.ptx.locations import SourceLocation, source_locations
from gputool_core.ptx.operands import Address, Float, Group, Name, decode
from gputool_core.ptx.parser import parse_ptx
from support import DATA
from support.toolkit import run_tool

HEADER = ".version 8.5\n.target sm_90\n.address_size 64\n"
TEXT = (
    HEADER
    + """.global .v2 .s16 table[2][3] = {{{1, 2}}};
.func (.param .f32 result) twice(.param .f32 x) { ret; }
.entry k(.param .u64 out) {
    .reg .pred %p; .reg .f16x2 %h; .reg .b64 %rd<3>;
    .loc 1 7 3
    ld.param.u64 %rd1, [out+-8];
    .loc 1 9 1
    .loc 2 20 5, function_name $L__a, inlined_at 1 9 1
    .loc 2 40 2, function_name $L__b+4, inlined_at 2 20 5
TOP:
    @!%p bra TOP;
    @%p mov.b64 {%h, _}, table[1];
    ret;
    trap;
}
.file 1 "k.cu", 0, 0
.file 2 "/usr/include" "math.h"
"""
)


@pytest.fixture
def parsed():
    (module,) = parse_ptx(TEXT)
    return module, CallGraph(module).body(module.kernels["k"])


def test_declarations_keep_their_types_shapes_and_initializers(parsed):
    module, body = parsed
    (table,) = module.variables
    assert (table.type.element, table.lanes, table.shape, table.size) == ("s16", 2, (2, 3), 24)
    assert module.source.text[slice(*table.initializer)] == "{{{1, 2}}}"
    assert [variable.type.bits for variable in body.declared] == [1, 32, 64]
    twice = module.functions["twice"]
    assert [variable.name for variable in (*twice.results, *twice.parameters)] == ["result", "x"]
    assert (len(twice.results), module.address_size) == (1, 64)


def test_instructions_keep_their_guards_lines_and_operands(parsed):
    module, body = parsed
    load, branch, move = body.instructions[:3]
    assert (branch.guard_negated, move.guard_negated, move.guard.name) == (True, False, "%p")
    assert [module.source.line_at(found.position) for found in (load, branch)] == [9, 14]
    assert decode(load.operands[1]) == Address(Name(module.kernels["k"].parameters[0]), -8)
    assert decode(move.operands[0]) == Group((Name(body.declared[1]), Name("_")))
    assert decode(move.operands[1]) == Name(module.variables[0], offset=4)


def test_locations_follow_inlining_up_to_the_kernel(parsed):
    first, second, *_ = source_locations(*parsed)
    assert first == SourceLocation("k.cu", 7)
    middle = SourceLocation("/usr/include/math.h", 20, SourceLocation("k.cu", 9))
    assert second == SourceLocation("/usr/include/math.h", 40, middle)


def test_blocks_leave_out_what_cannot_run(parsed):
    assert basic_blocks(parsed[1]) == [(range(1), (1,)), (range(1, 2), (1, 2)), (range(2, 4), ())]


def test_constant_expressions_agree_with_ptxas(tmp_path):
    expressions = "1+2*3 -7/2 (1<<40)>>3 ~5&0xff 3>2?010:0b11 !0+!7 5%(3)|8 1||0 2<=1 WARP_SZ^1"
    values = ", ".join(expressions.split())
    (tmp_path / "k.ptx").write_text(f"{HEADER}.visible .global .s64 t[] = {{{values}}};")
    run_tool("ptxas", "-arch=sm_90", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
    with (tmp_path / "k.cubin").open("rb") as stream:
        stored = ELFFile(stream).get_section_by_name(".nv.global.init").data()
    assert decode(tuple(TOKEN.findall(f"{{{values}}}"))).items == struct.unpack("<10q", stored)


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("-0f3F800000", Float(0xBF800000, 32)),
        ("1.5e1", Float.of(15.0)),
        ("%tid.x", Name("%tid", "x")),
        ("a|!b", Group((Name("a"), Name("b", sign="!")))),
        ("[map, {1, 2}]", Address(Name("map"), 0, (Group((1, 2)),))),
    ],
)
def test_operands_are_typed(text, operand):
    assert decode(tuple(TOKEN.findall(text))) == operand


@pytest.mark.parametrize("text", ["", "[]", "1/0", "{a", "a*2", "0f12", "(" * 99 + "1" + ")" * 99])
def test_what_is_no_operand_is_refused(text):
    with pytest.raises(RuleError, match=r"operand|address|zero"):
        decode(tuple(TOKEN.findall(text)))


@pytest.mark.parametrize("path", sorted((DATA / "corpus").glob("*.ptx")), ids=lambda p: p.name)
def test_every_operand_and_location_of_real_ptx_decodes(path):
    (module,) = parse_ptx(path.read_bytes())
    graph, lines = CallGraph(module), set()
    for function in module.functions.values():
        if function.body_span:
            body = graph.body(function)
            lines |= {place.line for place in source_locations(module, body) if place}
            for opcode, _, operands, *_ in body.instructions:
                assert None not in [decode(tokens, is_list=opcode == "call") for tokens in operands]
    written = set(map(int, re.findall(r"\.loc\s+\d+ (\d+)", path.read_text())))
    assert lines <= written
    assert bool(lines) == bool(written)
