"""Whole programs, which check their own results."""

import re
import sys

import pytest

from gputool_core.checks import Status
from gputool_core.cuda_runs import transfers
from gputool_core.cuda_runs.session import Leak
from gputool_core.emulator.machine.addresses import ALLOCATION_BASE
from gputool_core.emulator.report.kinds import KINDS
from gputool_core.tensormap import TensorMap
from support.cuda_programs import SOURCES, built, cases_in, findings_of, run

# The finding's severity and kind, and a pattern for its message and fix.
FAULTS = {
    "use_after_free": ("error out-of-bounds", r"cudaMalloc at faulty.cu:\d+, .* by cudaFree at"),
    "copy_after_free": ("error out-of-bounds", "the source is in .* freed by cudaFree at"),
    "double_free": ("error bad-free", "freed by cudaFree at faulty.cu"),
    "free_of_the_middle": ("error bad-free", "to byte 4 of allocation 1"),
    "free_by_the_wrong_call": ("error bad-free", "is pinned memory; use cudaFreeHost"),
    "host_pointer": ("error out-of-bounds", "host pointer"),
    "long_copy": ("error out-of-bounds", "128 bytes from byte 4 of .*, which has 128"),
    "long_fill_of_rows": ("error out-of-bounds", "cudaMemset2D .* 136 bytes"),
    "swapped_pointers": ("error out-of-bounds", "not device memory; check the order"),
    "long_copy_to_a_symbol": ("error out-of-bounds", "32 bytes at byte 0 leave `table`"),
    "unwritten_through_a_copy": ("error uninitialized", "byte 124"),
    "unwritten_results": ("warning uninitialized", "4 unwritten bytes .* byte 124"),
    "two_streams": ("error race", "`add` on .* reads .* `fill` .* writes"),
    "event_recorded_too_early": ("error race", "cudaMemsetAsync .* `fill`"),
    "fill_on_the_default_stream": ("error race", "`add` .* cudaMemset .* the default stream"),
    "two_blocking_streams": ("error race", "`add` .* `fill`"),
    "source_changes_under_a_copy": ("error race", "the host writes allocation 2"),
    "free_on_another_stream": ("error race", "cudaFreeAsync .* `fill`"),
    "graph_lacks_an_edge": ("error race", "branch 2 of a graph .* branch 1"),
    "capture_is_not_joined": ("warning api-error", "cudaErrorStreamCaptureUnjoined"),
    "dependent_launch": ("error race", "cudaGridDependencySynchronize"),
    "large_block": ("error failed-launch", "`fill` .*InvalidConfiguration.* 1,025 threads"),
    "large_block_that_is_noticed": ("warning failed-launch", "1,025 threads"),
    "empty_grid": ("warning failed-launch", "empty"),
    "no_opt_in": ("error failed-launch", "MaxDynamicSharedMemorySize, 65536"),
    "destroyed_stream": ("error failed-launch", "the stream was destroyed"),
    "fork_after_use": ("warning api-error", "forked after"),
    "gemm_adds_to_unwritten_memory": ("error uninitialized", "64 unwritten bytes of C"),
    "gemm_with_a_long_leading_dimension": ("error out-of-bounds", "operand A is 76 bytes"),
    "gemm_on_another_stream": ("error race", "cublasSgemm .* `fill`"),
    "failed_assertion": ("error trap", "holds"),
    "no_context": ("warning api-error", "CUDA_ERROR_INVALID_CONTEXT"),
    "tensor_map": ("warning api-error", "CUDA_ERROR_INVALID_VALUE: stride-alignment"),
}
CORRECT = [
    (file, case)
    for file in ("correct.cu", "driver.cpp")
    for case in cases_in(file)
    if case not in (*FAULTS, "wide_tensor_map")
]


def file_of(case):
    return "faulty.cu" if case in cases_in("faulty.cu") else "driver.cpp"


@pytest.mark.parametrize(("file", "case"), CORRECT)
def test_a_correct_program_gets_its_results_and_no_finding(file, case, capfd):
    status, session = run(built(file), case)
    assert (status, findings_of(session)) == (0, []), capfd.readouterr().out
    assert capfd.readouterr().out.endswith("done\n")


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_found_and_its_mended_twin_is_clean(case, monkeypatch):
    monkeypatch.setattr(transfers, "_LATE_SECONDS", 30)  # However busy the machine is.
    file, (label, pattern) = file_of(case), FAULTS[case]
    status, session = run(built(file), case)
    findings = findings_of(session)
    assert (status, {f"{item.severity} {item.kind}" for item in findings}) == (0, {label})
    assert findings[0].kind in KINDS
    assert any(re.search(pattern, str(finding)) for finding in findings), findings
    if line := cases_in(file)[case]:
        assert {finding.places[0][:2] for finding in findings} == {(str(SOURCES / file), line)}

    status, session = run(built(file), case, "mended")
    assert (status, findings_of(session)) == (0, [])


def test_with_a_default_stream_for_each_thread_the_default_stream_orders_nothing():
    program = built("faulty.cu", "-arch=sm_90", "--default-stream", "per-thread")
    _, session = run(program, "two_blocking_streams", "mended")
    assert {finding.kind for finding in findings_of(session)} == {"race"}


def test_no_races_turns_off_those_between_streams_too():
    assert findings_of(run(built("faulty.cu"), "event_recorded_too_early", races=False)[1]) == []


def test_kernels_print_when_the_host_waits(capfd):
    run(built("correct.cu"), "printing")
    assert capfd.readouterr().out == "before the wait\nfrom the kernel\ndone\n"


def test_repeats_are_counted():
    _, session = run(built("correct.cu"), "repeats_are_exact")
    (kernel,) = session.summary.kernels.values()
    assert kernel.launches == 61
    assert 50 <= kernel.reused_launches <= 57  # Each round has to run at least once.


def test_the_summary_survives_a_crash_of_the_host():
    status, session = run(built("faulty.cu"), "crash")
    assert status == 128 + 11
    assert "out-of-bounds" in {finding.kind for finding in findings_of(session)}


def test_an_unknown_call_ends_the_process_and_names_itself(capfd):
    status, session = run(built("faulty.cu"), "unknown_call")
    (finding,) = findings_of(session)
    assert finding.status is Status.UNDECIDED
    assert finding.message == "cudaIpcGetMemHandle is not emulated"
    assert (status, capfd.readouterr().out) == (2, "before")


def test_a_launch_that_runs_out_of_time_ends_a_process_that_makes_no_more_calls():
    _, session = run(built("faulty.cu"), "endless", timeout=0.5)
    assert [finding.kind for finding in findings_of(session)] == ["limit"]
    assert session.summary.exit_status() == 2


def test_what_is_never_freed_is_named_by_its_line():
    _, session = run(built("faulty.cu"), "leak")
    line = cases_in("faulty.cu")["leak"]
    assert session.leaks == {f"cudaMalloc at faulty.cu:{line}": Leak(2000, 2)}


def test_a_tensor_map_has_the_bytes_of_the_same_one_from_tma_check(capfd):
    run(built("driver.cpp"), "tensor_map", "mended")
    made = TensorMap.decode(bytes.fromhex(capfd.readouterr().out.split()[0]))
    fields = {"dims": (25, 8), "strides": (112,), "box": (8, 4), "swizzle": "32B", "l2": 2}
    assert made == TensorMap(dtype="bf16", address=made.address, **fields)
    assert made.address > ALLOCATION_BASE


def test_a_wide_im2col_map_is_made_and_moved_from_blackwell_on():
    status, session = run(built("driver.cpp"), "wide_tensor_map", arch="B200")
    assert (status, findings_of(session)) == (0, [])
    _, session = run(built("driver.cpp"), "wide_tensor_map", arch="H100")
    assert "has no wide im2col" in findings_of(session)[0].message


def test_every_gemm_of_cublas_agrees_with_a_plain_sum():
    status, session = run(sys.executable, SOURCES / "gemm.py")
    assert (status, findings_of(session)) == (0, [])
