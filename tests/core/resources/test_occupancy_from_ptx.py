import copy
from dataclasses import replace

import pytest

from gputool_core.devices import find_device
from gputool_core.errors import RuleError
from gputool_core.occupancy import compute_occupancy
from gputool_core.resources import NoKernelError, OccupancyFromPtx, TargetError, UnknownKernelError
from support import SAMPLES
from support.ptx import function, hold, kernel, module, ptxas_figures
from support.toolkit import tool

TEXT = (SAMPLES / "kernels.ptx").read_text()
SAXPY, GEMM = "_Z5saxpyifPKfPf", "_Z4gemmILi8EEviPKfS1_Pf"


@pytest.fixture(scope="module")
def ptx():
    return OccupancyFromPtx.parse(TEXT, ptxas=tool("ptxas"))


def test_kernels_are_listed_in_source_order_and_found_by_name(ptx):
    assert [each.name for each in ptx.kernels][::3] == [SAXPY, GEMM]
    assert ptx.kernel(SAXPY).demangled == "saxpy(int, float, float const*, float*)"
    count = ptxas_figures(TEXT, arch="sm_80")[GEMM][0]
    assert ptx.register_usage(GEMM) == (count, count, count, "ptxas")
    assert ptx.kernel("gemm<8>") == ptx.kernel(GEMM)
    assert ptx.kernel("gemm") is None
    assert ptx.kernel("absent") is None
    assert ptx.register_usage("absent") is None


@pytest.mark.parametrize(("major", "minor"), [(8, 0), (9, 0), (12, 0)])
def test_registers_are_counted_again_for_the_device_asked_for(ptx, major, minor):
    arch = f"sm_{major}{minor}"
    registers, static, barriers = ptxas_figures(TEXT, arch=arch)[GEMM]
    expected = compute_occupancy(arch, 64, registers, static, 4096, barriers)
    assert ptx.estimate_for(GEMM, major, minor, 64, 4096) == expected


def test_a_custom_device_can_be_described(ptx):
    cramped = replace(find_device("A100"), max_warps_per_sm=16)
    assert ptx.estimate_with_info(SAXPY, cramped, 256, 0).active_blocks == 2


def test_the_kernels_own_bounds_apply():
    bounded = OccupancyFromPtx.parse(module(kernel(directives=".maxntid 128")), "estimate")
    assert bounded.estimate_for("k", 9, 0, 128, 0).active_blocks == 16
    assert bounded.estimate_for("k", 9, 0, 129, 0).active_blocks == 0


def test_each_mistake_has_its_own_error(ptx):
    with pytest.raises(NoKernelError):
        OccupancyFromPtx.parse(module(function()))
    with pytest.raises(UnknownKernelError, match="the kernels are saxpy"):
        ptx.estimate_for("saxpi", 9, 0, 256, 0)
    with pytest.raises(TargetError, match="sm_75 cannot run"):
        ptx.estimate_for(SAXPY, 7, 5, 256, 0)
    with pytest.raises(RuleError, match="auto, ptxas, estimate, declared"):
        OccupancyFromPtx.parse(TEXT, "guess")


def test_it_can_be_empty_copied_and_shown(ptx):
    assert OccupancyFromPtx().kernels == ()
    assert copy.deepcopy(ptx).kernels == copy.copy(ptx).kernels == ptx.kernels
    assert SAXPY in repr(ptx)


def test_declared_sums_a_kernels_own_registers_in_words_without_predicates():
    text = module(".reg .b32 %outside<50>;", function(), kernel(".reg .v4 .f32 q; .reg .b16 h<2>;"))
    assert OccupancyFromPtx.parse(text, "declared").register_usage("k").registers == 9 + 18 + 4 + 2


@pytest.mark.parametrize(
    ("directives", "flags"),
    [
        (".maxnreg 40", []),
        (".maxntid 1024", []),
        (".reqntid 256 .minnctapersm 5", []),
        (".maxntid 1024 .minnctapersm 3", []),
        ("", ["-maxrregcount=48"]),
    ],
)
def test_the_estimate_stops_at_the_cap_where_ptxas_stops(directives, flags):
    text = module(kernel(hold(120), directives=directives))
    usage = OccupancyFromPtx.parse(text, "estimate", ptxas_args=flags).register_usage("k")
    assert usage.registers == usage.high == ptxas_figures(text, *flags)["k"][0]


@pytest.mark.parametrize(
    "parts",
    [
        [kernel(hold(100))],
        [function(hold(100)), kernel("call f;")],
        [kernel("{" + hold(50) + "} {" + hold(50) + "}")],
        [
            kernel(
                hold(60).replace("st.vol", "L: st.vol", 1) + "setp.eq.u32 %p1, %r1, 0; @%p1 bra L;"
            )
        ],
    ],
    ids=["held", "in a callee", "one after another", "round a loop"],
)
def test_the_estimate_follows_live_values(parts):
    text = module(*parts)
    usage = OccupancyFromPtx.parse(text, "estimate").register_usage("k")
    truth = ptxas_figures(text)["k"][0]
    assert usage.low <= truth <= usage.high
    assert usage.registers == pytest.approx(truth, rel=0.2)
