"""The race check agrees with a slow, plain detector on random kernels, filtered or not."""

import random
from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest

from gputool_core.emulator import run_kernel
from support.tiers import without_filter

BYTES = 8192  # Of each space; two of the filter's chunks.
HEAD = f""".version 8.0\n.target sm_80\n.address_size 64
.entry k(.param .u64 data, .param .u64 out) {{
.reg .b64 d, o, x; .reg .b32 t, b, g, a, v, w, sum, s; .reg .b16 h; .reg .pred p;
.shared .align 16 .b32 tile[{BYTES // 4}];
ld.param.u64 d, [data]; ld.param.u64 o, [out]; mov.u32 s, tile; mov.u32 sum, 0;
mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 a, %ntid.x; mad.lo.u32 g, b, a, t; shl.b32 v, t, 2;
Z: add.u32 w, s, v; st.shared.u32 [w], 0; mad.lo.u32 v, a, 4, v;
setp.lt.u32 p, v, {BYTES}; @p bra Z;
bar.sync 0;
"""
TAIL = "\nmad.wide.u32 x, g, 4, o; st.global.u32 [x], sum; ret; }"
FIRST_LINE = HEAD.count("\n") + 1


class Access(NamedTuple):
    """Threads `low` to `high` access the element `(t ^ flip) * stride + block * apart + start`."""

    kind: str
    space: str
    size: int
    low: int
    high: int
    flip: int
    stride: int
    apart: int
    start: int

    def address(self, block, thread):
        element = (thread ^ self.flip) * self.stride + block * self.apart + self.start
        return element * self.size % BYTES

    def ptx(self, number):
        """A store's every half is its line's and its thread's own, so that no two are equal."""
        place = "[a]" if self.space == "shared" else "[x]"
        bits, value = 8 * self.size, {2: "h", 4: "v", 8: "{v, w}"}[self.size]
        kind = "v2.u32" if self.size == 8 else f"u{bits}"
        used = "cvt.u32.u16 v, h;" if self.size == 2 else ""
        action = {
            "load": f"@p ld.{self.space}.{kind} {value}, {place}; {used} add.u32 sum, sum, v;"
            "add.u32 sum, sum, w;",
            "store": f"@p st.{self.space}.{kind} {place}, {value};",
            "atomic": f"@p red.{self.space}.add.u32 {place}, 0x10001;",
        }[self.kind]
        return (
            f"xor.b32 a, t, {self.flip}; mad.lo.u32 a, a, {self.stride}, {self.start};"
            f"mad.lo.u32 a, b, {self.apart}, a; mul.lo.u32 a, a, {self.size};"
            f"and.b32 a, a, {BYTES - 1}; mad.wide.u32 x, a, 1, d; add.u32 a, a, s;"
            f"sub.u32 v, t, {self.low}; setp.le.u32 p, v, {self.high - self.low};"
            f"add.u32 v, g, {1000 * number + 1000}; cvt.u16.u32 h, v; mul.lo.u32 v, v, 0x10001;"
            f"mov.u32 w, v; {action}"
        )


def random_kernel(draw, threads):
    """Most accesses keep to their thread's own element, or few kernels would be free of races."""
    usual_size = draw.choice([2, 4, 4, 8])

    def rarely(usual, *others):
        return draw.choice(others) if draw.random() < 0.12 else usual

    def access():
        kind = draw.choice(["load", "load", "store", "store", "atomic"])
        size = 4 if kind == "atomic" else rarely(usual_size, 2, 4, 8)
        low = rarely(0, draw.randrange(threads))
        high = rarely(threads, low, low + draw.randrange(threads))
        shape = rarely(0, 1, 16, 32), rarely(1, 0, 2, 33), rarely(128, 0, 64), rarely(0, 1, 1000)
        return Access(kind, draw.choice(["shared", "global"]), size, low, high, *shape)

    syncs = ["bar.sync 0;", "bar.warp.sync -1;"]
    count = draw.randint(2, 9)
    return [draw.choice(syncs) if draw.random() < 0.3 else access() for _ in range(count)]


def racing_lines(steps, blocks, threads):
    """Compare every two accesses of every byte."""
    by_byte, barriers, syncs = defaultdict(set), 0, 0
    for line, step in enumerate(steps, FIRST_LINE):
        if isinstance(step, str):
            barriers, syncs = barriers + (step == "bar.sync 0;"), syncs + 1
            continue
        for block in range(blocks):
            for thread in range(step.low, min(step.high + 1, threads)):
                for byte in range(step.address(block, thread), BYTES)[: step.size : 2]:
                    owner = block if step.space == "shared" else None
                    by_byte[owner, byte].add((line, step.kind, block, thread, barriers, syncs))

    def is_race(one, other):
        (_, kind, block, thread, barrier, sync), kinds = one, {one[1], other[1]}
        if len(kinds) == 1 and kind != "store":
            return False
        if block != other[2]:
            return True
        is_same_warp = thread // 32 == other[3] // 32
        return thread != other[3] and (sync == other[5] if is_same_warp else barrier == other[4])

    pairs = (pair for accesses in by_byte.values() for pair in combinations(accesses, 2))
    return {frozenset((one[0], other[0])) for one, other in pairs if is_race(one, other)}


@pytest.mark.parametrize("batch", range(4))
def test_races_are_those_of_a_plain_detector(batch):
    verdicts = Counter()
    for seed in range(100 * batch, 100 * batch + 100):
        draw = random.Random(seed)
        blocks, threads = draw.choice([1, 1, 3]), draw.choice([32, 40, 64, 96])
        steps = random_kernel(draw, threads)
        lines = (step if isinstance(step, str) else step.ptx(n) for n, step in enumerate(steps))
        ptx, wanted = HEAD + "\n".join(lines) + TAIL, racing_lines(steps, blocks, threads)

        def run(ptx=ptx, seed=seed, blocks=blocks, threads=threads):
            args = [np.zeros(BYTES, np.uint8), np.zeros(blocks * threads, np.uint32)]
            result = run_kernel(ptx, grid=blocks, block=threads, args=args, seed=seed)
            return result, [array.tobytes() for array in args]

        result, arrays = run()
        with without_filter():
            assert run() == (result, arrays), seed
        found = {frozenset(p.ptx_line for p in finding.places) for finding in result.findings}
        assert found <= wanted, seed
        assert result.passed == (not wanted), seed
        verdicts[result.passed] += 1
    assert min(verdicts[True], verdicts[False]) >= 20
