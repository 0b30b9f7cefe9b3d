"""A program that is built on CUTLASS, whose own host code judges its result."""

from support.cuda_programs import built, findings_of, run
from support.toolkit import CUTLASS_INCLUDES

_UTILITIES = CUTLASS_INCLUDES[0].parent / "tools" / "util" / "include"


def test_a_sparse_gemm_is_right_and_has_no_findings():
    includes = [f"-I{folder}" for folder in (*CUTLASS_INCLUDES, _UTILITIES)]
    flags = "-arch=compute_80", "-code=compute_80"
    status, session = run(built("sparse_gemm.cu", *flags, *includes), timeout=120)
    assert (status, findings_of(session)) == (0, [])
