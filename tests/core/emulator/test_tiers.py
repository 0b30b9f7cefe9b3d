"""Random kernels, racy ones too, give one result in both tiers and on any number of cores."""

import math
import random

import numpy as np
import pytest

from gputool_core.emulator import ArrayArgument, run_kernel
from gputool_core.emulator.codegen.sections import Section
from support.cuda_kernels import ptx_of
from support.tiers import in_tier, without_filter

KERNELS, WORDS = 24, 2048
PRELUDE = """
#define U unsigned
__noinline__ __device__ U mix(U a, U b) { return a & 4 ? a * 31 + b : b >> 3; }
__noinline__ __device__ U steps(U n) { return n < 2 ? n : steps(n / 2) + steps(n / 3) + 1; }
"""
HEAD = """
extern "C" __global__ void k{}(const U* in, U* out, U* counts, U n) {{
  __shared__ __align__(16) U tile[512];
  U t = threadIdx.x, i = blockIdx.x * blockDim.x + t, own[8], a = in[i], b = t * n, c = i;
  for (int k = 0; k < 8; k++) own[k] = a + k;
  for (U k = t; k < 512; k += blockDim.x) tile[k] = k;
  __syncthreads();
"""
FORMULAS = [
    "({} + {})", "({} * {})", "({} ^ {})", "({} >> ({} & 31))", "({} / ({} | 1))", "min({}, {})",
    "(U)((int){} % (int)({} & 255 | 1))", "__umulhi({}, {})", "(__popc({}) + __clz({}))",
    "(U)((1ull * {} * 12345 + {}) >> 7)", "(U)(({} & 4095) * 0.37f + sqrtf({} & 255))",
    "(U)(({} & 4095) * 1.5 / (({} & 15) + 1.0))", "__byte_perm({}, {}, 0x5140)", "mix({}, {})",
    "(steps({} & 15) + {})", "(own[{} & 7] + {})", "(in[{} % 1024] + {})", "({} < {})",
    "(((unsigned char*)in)[{} % 4096] - {})", "(((uint4*)in)[{} % 256].z + {})",
]  # fmt: skip
ANYWHERE = [
    "{v} = {e};", "{v} += {e};", "own[{e} & 7] = {f};", "out[i] = {e};", "{v} ^= out[i];",
    "atomicAdd(counts + ({e} & 15), {f});", "((ushort2*)out)[1024 + i] = make_ushort2({e}, {f});",
]  # fmt: skip
CONVERGED = [
    "{v} = __shfl_xor_sync(~0u, {e}, 1);", "{v} += __ballot_sync(~0u, {e} & 1);",
    "__syncthreads(); tile[t] = {e}; __syncthreads(); {v} += tile[{f} & 511] + tile[7];",
    "{v} += tile[t / 2] * tile[t / 2 + 1] + tile[t / 2 + 16];",
    "{v} += __syncthreads_count({e} & 2);",
]  # fmt: skip
FAULTY = [
    "out[{e} & 63] = {f};", "tile[{e} & 31] += {f};", "{v} += in[{e} & 4095];", "{v} /= {e} & 7;",
    "{v} += out[1536 + (i & 63)];", "{v} += atomicAdd(counts, 1);",
]  # fmt: skip


def expression(draw, depth=2):
    if not depth or draw.random() < 0.2:
        return draw.choice(["a", "b", "c", "t", "i", "n", f"{draw.randrange(1000)}u"])
    return draw.choice(FORMULAS).format(expression(draw, depth - 1), expression(draw, depth - 1))


def statements(draw, forms, depth):
    for _ in range(draw.randint(2, 2 + 2 * depth)):
        parts = {"v": draw.choice("abc"), "e": expression(draw), "f": expression(draw, 1)}
        if depth and draw.random() < 0.35:
            opening = draw.choice(["if ({e} & 4)", "for (U k = {e} & 3; k; k--)", "if (t < 40)"])
            apart = [form for form in forms if form not in CONVERGED]
            yield from [opening.format(**parts) + " {", *statements(draw, apart, depth - 1), "}"]
        else:
            yield draw.choice(forms).format(**parts)


def kernel(number):
    forms = ANYWHERE + CONVERGED + FAULTY * (number % 2)
    body = "\n".join(statements(random.Random(number), forms, 2))
    return f"{HEAD.format(number)}{body}\nout[i] ^= a + b + c; }}"


SOURCE = PRELUDE + "".join(map(kernel, range(KERNELS)))


def run(number, **options):
    draw = np.random.default_rng(number)
    given, out = draw.integers(0, 2**32, (2, WORDS), np.uint32)
    counts, is_faulty = np.zeros(16, np.uint32), number % 2
    args = [given, out, counts, 3]
    if is_faulty and number % 3:  # Its arguments are one array, or its output is unwritten.
        args[1] = given if number % 3 == 1 else ArrayArgument(out, unwritten=True)
    shape = {"grid": 5, "block": int(draw.choice([32, 50, 96, 128])), "args": args}
    result = run_kernel(ptx_of(SOURCE, "-w"), f"k{number}", **shape, seed=number, **options)
    return result, given.tobytes(), out.tobytes(), counts.tobytes()


@pytest.mark.parametrize("number", range(KERNELS))
def test_a_random_kernel_gives_one_result_however_it_is_run(number, monkeypatch):
    with in_tier(math.inf), without_filter():
        wanted = {has: run(number, profile=has, cpu_threads=1) for has in (False, True)}
    assert number % 2 or wanted[False][0].findings == ()

    sections, make = [], Section.__init__
    monkeypatch.setattr(Section, "__init__", lambda *given: sections.append(make(*given)))
    for runs_to_compile in (math.inf, 0):
        with in_tier(runs_to_compile):
            for profile, cores in [(False, 1), (False, 2), (True, 1), (True, 3)]:
                assert run(number, profile=profile, cpu_threads=cores) == wanted[profile]
        assert bool(sections) == (runs_to_compile == 0)
