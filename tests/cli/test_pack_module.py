import resource
import signal
import subprocess
import sys

import pytest

from gputool_core.module import Module
from support import SAMPLES
from support.binaries import BINARIES, cuobjdump_kernels, noise, tile_program, write_tiles
from support.command import COMMAND, environment, gputool, gputool_on_terminal
from support.toolkit import run_tool

PTX = SAMPLES / "kernels.ptx"
CUBIN = BINARIES / "c130.80.cubin"


def load(path):
    with path.open("rb") as stream:
        return Module.deserialize(stream)


def test_every_form_of_input(tmp_path):
    write_tiles(tmp_path / "tiles", 2)
    (tmp_path / "wide.elf").write_bytes(tile_program(0, bits=64))
    (tmp_path / "a@b=c.bin").write_bytes(b"table")
    inputs = ["tiles", "4,6-7=wide.elf", "0-1=a@b=c.bin@0x90000", "9=-@64", PTX, CUBIN]
    outcome = gputool("pack-module", *inputs, "-o", "m", "--json", stdin=b"piped", cwd=tmp_path)
    module = load(tmp_path / "m")
    assert outcome.json["module_id"] == module.module_id
    assert outcome.json["size"] == (tmp_path / "m").stat().st_size
    assert [each.tile for each in module.images] == [None, None, 0, 0, 1, 1, 4, 6, 7, 9]
    placed = {(each.tile, each.address): each.data for each in module.segments()}
    assert (placed[1, 0x90000], placed[9, 64]) == (b"table", b"piped")
    assert "which chip" in outcome.err


def test_from_a_pipe_to_a_pipe(tmp_path):
    pack = [*COMMAND, "pack-module", "-o", "-"]
    data = subprocess.check_output(pack, input=PTX.read_bytes(), env=environment())
    outcome = gputool("inspect-segments", "--verify", "--extract", tmp_path, "--json", stdin=data)
    assert outcome.json["files"][0]["toolchain"] == "CUDA 13.0.88"
    assert (tmp_path / "stdin.ptx").read_bytes() == PTX.read_bytes()
    pack[-1] = "/dev/stdout"
    assert subprocess.check_output(pack, input=PTX.read_bytes(), env=environment()) == data


def test_cuobjdumps_dump_gives_an_image_for_each_module(tmp_path):
    dump = run_tool("cuobjdump", "-ptx", BINARIES / "concat.fatbin").stdout
    gputool("pack-module", "-o", tmp_path / "m", stdin=dump)
    assert [str(each.arch) for each in load(tmp_path / "m").images] == ["sm_80", "sm_90"]


def test_a_manifest(tmp_path):
    outcome = gputool("pack-module", "--manifest", SAMPLES / "tiles/app.toml", "-o", tmp_path / "m")
    module = load(tmp_path / "m")
    assert "tiles 0-1471" in outcome.out
    assert (module.target, module.toolchain, len(module.images)) == ("ipu-mk2", "binutils", 1477)
    first = [
        (s.address, s.file_size, s.memory_size, s.flags) for s in module.segments() if not s.tile
    ]
    assert first[-2:] == [(0xB0000, 29, 29, 4), (0xC0000, 0, 0x20000, 6)]


def test_a_manifest_from_windows_can_set_a_cubins_suffix(tmp_path):
    text = f"[[input]]\r\npath = '{BINARIES / 'c118.90.cubin'}'\r\narch = 'sm_90a'\r\n"
    gputool("pack-module", "--manifest", "-", "-o", tmp_path / "m", stdin=text.encode("utf-16"))
    assert str(load(tmp_path / "m").images[0].arch) == "sm_90a"


def test_a_fatbin(tmp_path):
    gputool("pack-module", CUBIN, PTX, "--fatbin", "--compress", "zstd", "-o", tmp_path / "f")
    assert cuobjdump_kernels(tmp_path / "f") == cuobjdump_kernels(CUBIN) != []


@pytest.mark.parametrize(
    ("args", "stdin", "cause"),
    [
        ([PTX, "--target", "cpu"], "", "host target"),
        (["0=old@0", "0=old@2", "-o", "new"], "", "overlap on tile 0"),
        (["0=old@0"], "", "old: it is an input"),
        ([BINARIES / "README.md"], "", "TILES=PATH@ADDRESS"),
        ([f"3={CUBIN}"], "", "CUDA code has no tile"),
        (["missing.elf"], "", "missing.elf: cannot read it"),
        ([], "", "<stdin>: it is empty"),
        ([], ".version 8.0\n.target sm_80\n.entry k() {", "<stdin>, line 3"),
        (["--manifest", "-"], "[[input]]\nadress = 1", "input 1: unknown key 'adress'; did you"),
        (
            ["--manifest", "-"],
            "[[input]]\npath = 'a'\naddress = '1'",
            "input 1: `address` is '1': expected `int",
        ),
        (["--manifest", "-"], "version = 2", "upgrade"),
        (["--manifest", "-"], "[[input", "not valid TOML"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(args, stdin, cause, tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    outcome = gputool("pack-module", "-o", "old", *args, stdin=stdin, cwd=tmp_path)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("old", b"old")]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    done = subprocess.run(
        [*COMMAND, "pack-module", CUBIN, "--compress", "none", "-o", tmp_path / "old"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=environment(PYTHONDONTWRITEBYTECODE="1"),
        capture_output=True,
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_in_the_middle_leaves_the_old_file(how, tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    (tmp_path / "data").write_bytes(noise(1 << 20, 0))
    # The process sends itself the signal when the pieces are written and the index is not.
    script = (
        "import os; from gputool import app; from gputool_core.binary.gpumod import writer\n"
        f"writer.encode_index = lambda index: os.kill(os.getpid(), {int(how)})\n"
        "app.main()"
    )
    command = [sys.executable, "-c", script, "pack-module", "0=data@0", "-o", "old"]
    assert subprocess.run(command, cwd=tmp_path).returncode in (-how, 128 + how)
    assert (tmp_path / "old").read_bytes() == b"old"
    assert how == signal.SIGKILL or len(list(tmp_path.iterdir())) == 2


def test_it_does_not_write_to_a_terminal():
    outcome = gputool_on_terminal("pack-module", PTX, "-o", "-")
    assert outcome.status == 2
    assert "terminal" in outcome.out


def test_neither_command_imports_numpy(tmp_path):
    for args in (["pack-module", PTX, CUBIN, "-o", "m"], ["inspect-segments", "m", "--kernels"]):
        outcome = gputool(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path)
        imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
        assert imported & {"zstandard", "numpy", "numba"} == {"zstandard"}


def test_a_module_named_like_a_fatbin_gets_a_warning(tmp_path):
    outcome = gputool("pack-module", SAMPLES / "kernels.ptx", "-o", tmp_path / "k.fatbin")
    assert outcome.status == 0
    assert "add --fatbin" in outcome.err


def test_source_code_is_told_the_way_out(tmp_path):
    packing = gputool("pack-module", SAMPLES / "kernels.cu", "-o", tmp_path / "k.gpumod")
    assert (packing.status, "compile it first" in packing.err) == (2, True)
