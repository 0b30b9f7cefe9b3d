"""Instructions that have no twin on the host, against the pseudocode of PTX ISA 9.1 in Python."""

import numpy as np
import pytest

from gputool_core.emulator import run_kernel

COUNT = 1024


def signed(value, bits=32):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def saturated(value):
    return min(max(value, -(2**31)), 2**31 - 1)


def nth_set_bit(mask, base, offset):
    places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [place for place in places if mask >> place & 1]
    return [*found, *[-1] * 64][max(abs(offset) - 1, 0)]


def extended(value, bits, is_signed):
    return signed(value, bits) if is_signed and bits else value % (1 << bits)


FORMS = {
    "and.b32 b, b, 31; bfe.s32 c, c, 0, 4; fns.b32 d, a, b, c": lambda a, b, c: nth_set_bit(
        a, b & 31, signed(c, 4)
    ),
    "slct.u32.s32 d, a, b, c": lambda a, b, c: a if signed(c) >= 0 else b,
    "bmsk.clamp.b32 d, a, b": lambda a, b, _: (1 << min(b, 32)) - 1 << min(a, 32),
    "bmsk.wrap.b32 d, a, b": lambda a, b, _: (1 << b % 32) - 1 << a % 32,
    "szext.wrap.s32 d, a, b": lambda a, b, _: extended(a, b % 32, True),
    "szext.clamp.u32 d, a, b": lambda a, b, _: extended(a, min(b, 32), False),
    "vshl.u32.u32.u32.clamp d, a.h1, b.b0": lambda a, b, _: a >> 16 << min(b & 255, 32),
    "vshr.s32.s32.u32.wrap d, a, b": lambda a, b, _: signed(a) >> b % 32,
    "vmad.s32.s32.s32.sat d, a.h0, b.b1, c": lambda a, b, c: saturated(
        signed(a, 16) * signed(b >> 8, 8) + signed(c)
    ),
    "vmad.u32.u32.u32.po.shr7 d, a.h0, b.h0, c": lambda a, b, c: (
        a % 65536 * (b % 65536) + c + 1 >> 7
    ),
    "stacksave.u64 top; alloca.u64 at, 16; st.local.u32 [at], a; ld.local.u32 d, [at];"
    "stackrestore.u64 top; stacksave.u64 at; setp.ne.u64 p, at, top; @p trap": lambda a, _, __: a,
}


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.split(";")[-1].split()[0])
def test_an_instruction_follows_its_pseudocode(form):
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64
    .entry k(.param .u64 rows) {{ .reg .b32 a, b, c, d; .reg .b64 row, top, at; .reg .pred p;
    ld.param.u64 row, [rows]; mov.u32 a, %tid.x; mad.wide.u32 row, a, 16, row;
    ld.v4.u32 {{a, b, c, d}}, [row]; {form}; st.u32 [row+12], d; }}"""
    draw = np.random.default_rng(0)
    rows = draw.integers(2**32, size=(COUNT, 4), dtype=np.uint32)
    rows = np.where(draw.random(rows.shape) < 0.5, rows % 40, rows)
    run_kernel(ptx, grid=1, block=COUNT, args=[rows]).raise_for_errors()
    assert rows[:, 3].tolist() == [FORMS[form](*row[:3]) % 2**32 for row in rows.tolist()]
