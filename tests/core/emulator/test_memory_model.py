"""One thread hands data to another through a flag. The verdicts follow PTX ISA 9.1, chapter 8."""

from itertools import product

import numpy as np
import pytest

from gputool_core.emulator import run_kernel

SCOPES = ("cta", "cluster", "gpu", "sys")
# Where the two threads are, the launch for that, and the narrowest scope that holds both.
PLACES = {
    "block": ("%warpid", {"grid": 1, "block": 33}, "cta"),
    "cluster": ("%ctaid.x", {"grid": 2, "block": 1, "cluster": 2}, "cluster"),
    "grid": ("%ctaid.x", {"grid": 2, "block": 1}, "gpu"),
}
PUT, GET = "st.global.u32 [data], 7;\n", "ld.global.u32 v, [data];\nst.global.u32 [data+8], v;\n"
SET, RELEASE = "st.relaxed.gpu.u32 [flag], 1;\n", "st.release.gpu.u32 [flag], 1;\n"


def poll(how, value=1):
    return f"{{ L: ld.{how}.u32 v, [flag];\nsetp.ne.u32 p, v, {value}; @p bra L; }}\n"


def verdicts(*roles, place="grid"):
    number, shape, _ = PLACES[place]
    branches = "".join(
        f"setp.ne.u32 p, me, {n}; @p bra NOT{n};\n{role}ret;\nNOT{n}:\n"
        for n, role in enumerate(roles)
    )
    ptx = f""".version 8.6\n.target sm_90\n.address_size 64
    .entry k(.param .u64 a, .param .u64 b) {{ .reg .b64 data, flag; .reg .b32 me, v; .reg .pred p;
    ld.param.u64 data, [a]; ld.param.u64 flag, [b]; mov.u32 me, {number};
    mov.u32 v, %laneid; setp.ne.u32 p, v, 0; @p ret;\n{branches}ret; }}"""
    shape, found = shape | ({"grid": len(roles)} if place == "grid" else {}), set()
    for seed in range(3):
        result = run_kernel(ptx, **shape, args=list(np.zeros((2, 4), np.uint32)), seed=seed)
        found.add("error" if not result.passed else "warning" if result.findings else "clean")
    return found


@pytest.mark.parametrize(("place", "first", "second"), list(product(PLACES, SCOPES, SCOPES)))
def test_both_scopes_must_hold_both_threads(place, first, second):
    holds = min(map(SCOPES.index, (first, second))) >= SCOPES.index(PLACES[place][2])
    wanted = {"clean" if holds else "error"}
    sender = PUT + f"st.release.{first}.u32 [flag], 1;\n"
    assert verdicts(sender, poll(f"acquire.{second}") + GET, place=place) == wanted
    adders = (f"red.{scope}.add.u32 [data], 1;\n" for scope in (first, second))
    assert verdicts(*adders, place=place) == wanted


ACQUIRE, FENCE = poll("acquire.gpu"), "fence.acq_rel.gpu;\n"
PATTERNS = {
    "fences": ("clean", PUT + FENCE + SET, poll("relaxed.gpu") + FENCE + GET),
    "volatile flag": ("clean", PUT + FENCE + "st.volatile.u32 [flag], 1;\n", ACQUIRE + GET),
    "no release": ("error", PUT + SET, ACQUIRE + GET),
    "no acquire": ("warning", PUT + RELEASE, poll("relaxed.gpu") + GET),
    "plain flag": ("error", PUT + FENCE + "st.global.u32 [flag], 1;\n", ACQUIRE + GET),
    "data after the fence": ("error", FENCE + PUT + SET, ACQUIRE + GET),
    "the wrong fence": ("error", PUT + "fence.acquire.gpu;\n" + SET, ACQUIRE + GET),
    "a fence for shared memory": (
        "error",
        PUT + "fence.release.sync_restrict::shared::cta.cluster;\n" + SET,
        ACQUIRE + GET,
    ),
    "its own later store": (
        "clean",
        PUT + RELEASE + "st.relaxed.gpu.u32 [flag], 2;\n",
        poll("acquire.gpu", 2) + GET,
    ),
    "another's atomic": (
        "clean",
        PUT + RELEASE,
        poll("relaxed.gpu") + "red.relaxed.gpu.add.u32 [flag], 1;\n",
        poll("acquire.gpu", 2) + GET,
    ),
    "handed on": (
        "clean",
        PUT + RELEASE,
        ACQUIRE + "st.release.gpu.u32 [flag], 2;\n",
        poll("acquire.gpu", 2) + GET,
    ),
    "an atomic and a plain load": ("error", "red.add.u32 [data], 1;\n", GET),
}


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_only_a_whole_release_and_acquire_orders(pattern):
    wanted, *roles = pattern
    assert verdicts(*roles) == {wanted}


@pytest.mark.parametrize(
    ("wait", "wanted"), [("", "clean"), (".read", "warning"), (None, "error")], ids=str
)
def test_a_bulk_load_of_what_its_thread_stored_needs_a_full_wait(wait, wanted):
    role = f"""{{ .shared .align 16 .b32 out[4], in[4]; .shared .align 8 .b64 full;
    st.shared.v4.u32 [out], {{1, 2, 3, 4}}; mbarrier.init.shared.b64 [full], 1; fence.proxy.async;
    cp.async.bulk.global.shared::cta.bulk_group [data], [out], 16; cp.async.bulk.commit_group;
    {"" if wait is None else f"cp.async.bulk.wait_group{wait} 0;"}
    mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [in], [data], 16, [full];
    W: mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra W; cp.async.bulk.wait_group 0; }}
    """
    assert verdicts(role) == {wanted}
