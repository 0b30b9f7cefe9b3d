"""A variable starts with the bytes that ptxas gives it, whatever expression spells them."""

import random

import pytest
from elftools.elf.elffile import ELFFile

from gputool_core.emulator import EmulatedDevice
from support.toolkit import run_tool

LITERALS = [
    "0",
    "1",
    "3",
    "7U",
    "63",
    "0x8000000000000000",
    "0xFFFFFFFFU",
    "017",
    "0b101",
    "WARP_SZ",
]
BINARY = ["+", "-", "*", "&", "|", "^", "<", ">", "<=", ">=", "==", "!=", "&&", "||"]


def expression(draw, depth):
    if not depth:
        return draw.choice(LITERALS)
    a, b, c = (expression(draw, draw.randrange(depth)) for _ in range(3))
    return draw.choice(
        [
            f"({a} {draw.choice(BINARY)} {b})",
            f"({a} {draw.choice(BINARY)} {b} {draw.choice(BINARY)} {c})",
            f"({a} {draw.choice('/%')} {draw.choice(['3', '-3', '7U'])})",
            f"({a} {draw.choice(['<<', '>>'])} {draw.choice(['1', '63', '5U'])})",
            f"({draw.choice(['-', '~', '!', '(.u64)', '(.s64)'])} {a})",
            f"({a} ? {b} : {c})",
        ]
    )


def integer_expressions():
    draw = random.Random(0)
    return ["~0>>63", "-1<0U", "1.5<2.0", *(expression(draw, 4) for _ in range(2000))]


@pytest.mark.parametrize(
    ("kind", "values"),
    [("u64", integer_expressions()), ("f64", [".5", "-.25e-3", ".5e2", "1.", "1.5*2.0"])],
    ids=["integers", "floats"],
)
def test_a_constant_expression_has_the_value_that_ptxas_gives_it(kind, values, tmp_path):
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64
    .visible .global .{kind} x[{len(values)}] = {{{", ".join(values)}}};
    .entry k() {{ ret; }}"""
    run_tool("ptxas", "-arch=sm_80", "-", "-o", cubin := tmp_path / "k.cubin", stdin=ptx.encode())
    with cubin.open("rb") as file:
        wanted = ELFFile(file).get_section_by_name(".nv.global.init").data()

    device = EmulatedDevice("A100")
    got = device.read(device.load(ptx).variable("x")).tobytes()
    wrong = [text for n, text in enumerate(values) if got[8 * n :][:8] != wanted[8 * n :][:8]]
    assert sorted(wrong, key=len)[:8] == []
