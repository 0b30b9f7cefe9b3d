import subprocess
import sys
import sysconfig
import venv

from support import ROOT, SAMPLES


def test_a_wheel_built_from_the_sdist_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    home = tmp_path / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
    ]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)

    # The dependencies come from this environment; its editable gputool is not on that path.
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": sysconfig.get_path("purelib")}, "text": True}
    where = "import gputool_core; print(gputool_core.__file__)"
    assert subprocess.check_output([python, "-c", where], **options).startswith(str(home))
    command = [home / "bin" / "gputool", "occupancy", SAMPLES / "kernels.ptx"]
    assert "gemm<8>" in subprocess.check_output(command, **options)
