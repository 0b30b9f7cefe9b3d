"""`cvt.rs` against a B200's results, and against the ISA's rule on the bits of an f32."""

import tomllib

import numpy as np
import pytest

from support import DATA
from support.tensor_cores import FLOATS, Probe

RUNS = tomllib.loads((DATA / "emulator" / "b200_stochastic_rounding.toml").read_text())["run"]
RECORDED = [(run, form) for run in RUNS for form in run if form.endswith("x4")]


def words(text, size=4):
    return np.frombuffer(bytes.fromhex(text), f">u{size}")


def convert(form, sources, random):
    """`sources` is indexed [operand, thread]."""
    operands = "%x1, %x2, %x0" if len(sources) == 2 else "{%x1, %x2, %x3, %x4}, %x0"
    body = f"cvt.rs.{form}.f32 %y0, {operands};"
    if "e2m1" in form:
        body = f".reg .b16 %half; {body.replace('%y0', '%half')} cvt.u32.u16 %y0, %half;"
    return Probe(body, "sm_100a", [[random, *sources]], 1).clean_outputs()[0, 0]


@pytest.mark.parametrize(("run", "form"), RECORDED, ids=[form for _, form in RECORDED])
def test_four_values_round_as_on_a_b200(run, form, tier):
    sources = [words(run["sources"])[first : first + 32] for first in range(4)]
    got = convert(f"satfinite.{form}", sources, words(run["random"]))
    assert got.tolist() == words(run[form], 2 if "e2m1" in form else 4).tolist()


@pytest.mark.parametrize(("name", "dropped"), [("f16", 13), ("bf16", 16)])
@pytest.mark.parametrize("clamps", ["", "satfinite.", "relu."])
def test_two_values_round_by_the_carry_out_of_their_dropped_bits(name, dropped, clamps):
    chance = np.random.default_rng(0)
    values = chance.choice([-1, 1], (2, 256)) * 2 ** chance.uniform(-14, 17, (2, 256))
    values[:, :3] = np.finfo(np.float32).max, -np.inf, 65519
    bits, random = values.astype("f4").view("u4"), chance.integers(0, 1 << dropped, (2, 256), "u4")
    rounded = (bits + random >> dropped << dropped).view("f4")
    largest = {"f16": 65504, "bf16": float.fromhex("0x1.fep127")}[name]
    rounded = rounded.clip(-largest, largest) if "satfinite" in clamps else rounded
    with np.errstate(over="ignore"):
        codes = (rounded.clip(0) if "relu" in clamps else rounded).astype(FLOATS[name]).view("u2")
    got = convert(f"{clamps}{name}x2", bits, random[0] << 16 | random[1])
    assert np.array_equal(got, codes[0].astype("u4") << 16 | codes[1])


@pytest.mark.parametrize("name", ["e3m2", "e2m3"])
def test_six_bit_values_round_down_with_no_random_bits_and_up_with_all(name):
    grid = np.arange(32, dtype=np.uint8).view(FLOATS[name]).astype("f4")
    between = np.append(grid[:-1] + np.diff(grid) / 4, 1000).astype("f4").view("u4")
    for random, codes in [(0, np.arange(32)), (0xFFFFFFFF, np.arange(1, 33).clip(max=31))]:
        sources = [between, between | 1 << 31, between, between]
        got = convert(f"satfinite.{name}x4", sources, np.full(32, random))
        assert np.array_equal(got, codes * 0x01010101 | 0x20 << 16)
