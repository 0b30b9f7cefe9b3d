"""The TMA pipeline of samples/, as it comes and with its one line mended."""

import numpy as np

from support import SAMPLES
from support.command import gputool
from support.toolkit import portable_ptx

SOURCE = SAMPLES / "tma" / "column_sums.cu"
PTX = SOURCE.with_suffix(".ptx")
BUG, REPAIR = "sizeof tiles)", "sizeof tiles[stage])"


def run(ptx, matrix, *flags):
    args = ["--arg", f"{SOURCE.with_name('matrix.json')}@{matrix}", "--arg", 8, "--arg", "f32:128"]
    return gputool("run", ptx, "--grid", 2, "--block", 96, *args, *flags)


def test_the_sample_hangs_and_the_report_names_the_line_and_the_bytes():
    # The debug strings that follow the code hold a hash of the checkout's path.
    code, fresh = (
        text.partition(".section")[0] for text in (PTX.read_text(), portable_ptx(SOURCE, "sm_90"))
    )
    assert code == fresh
    (line,) = (n for n, text in enumerate(SOURCE.read_text().splitlines(), 1) if BUG in text)
    outcome = run(PTX, "f32:128x128=1")
    report = " ".join(outcome.out.split())
    assert outcome.status == 1
    assert f"`full[0]` expects 8,192 bytes at column_sums.cu:{line};" in report
    assert f"the copy at column_sums.cu:{line + 1} brings 4,096" in report


def test_the_mended_sample_gives_numpys_sums(tmp_path):
    (source := tmp_path / SOURCE.name).write_text(SOURCE.read_text().replace(BUG, REPAIR))
    (ptx := tmp_path / PTX.name).write_text(portable_ptx(source, "sm_90", "-I", SOURCE.parent))
    matrix = np.random.default_rng(0).integers(-99, 99, (128, 128)).astype(np.float32)
    np.save(tmp_path / "matrix.npy", matrix)
    np.save(tmp_path / "sums.npy", matrix.sum(axis=0))
    outcome = run(ptx, tmp_path / "matrix.npy", "--expect", f"2={tmp_path / 'sums.npy'}")
    assert (outcome.status, outcome.err) == (0, "")
