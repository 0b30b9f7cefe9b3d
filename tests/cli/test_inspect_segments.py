import csv
import io
import re
import zipfile

import pytest

from gputool_core.module import Module, Part
from support.binaries import (
    BINARIES,
    TILE_BASE,
    bsd_archive,
    fatbin_entry,
    fatbin_file,
    noise,
    pyelftools_segments,
    tile_program,
)
from support.command import gputool, gputool_on_terminal

CUBIN = BINARIES / "c130.90a.cubin"
LZ4, ZSTD, SUFFIXES = (BINARIES / f"{name}.fatbin" for name in ("lz4", "zstd", "suffixes"))


def inspect(*args, **options):
    return gputool("inspect-segments", *args, **options)


def tiles_module(path, extra=(), odd_tile=None):
    parts = [Part(tile_program(t + (t == odd_tile)), t, name=f"t{t}.elf") for t in range(100)]
    with path.open("wb") as stream:
        Module([*parts, *extra], "ipu-mk2", "sdk 1").serialize(stream, "none")
    return path


@pytest.fixture
def module(tmp_path):
    return tiles_module(tmp_path / "m", [Part(b"table", 7, 0x90000, name="table")])


def test_alike_tiles_fold_into_one_row_of_the_map(module):
    text = inspect(module).out
    assert re.findall(r"(?m)^(\S+) +[\d,]+ +[\d,]+ +█", text) == ["0-6,8-99", "7"]
    assert re.search(r"0x6c000 +0 +4,096 +rw-", text)
    assert "0x6c000" not in inspect(module, "--loadable").out
    assert inspect(module, env={"PYTHONIOENCODING": "ascii"}).out.count("\\") == 0


@pytest.mark.parametrize("columns", [80, 160])
def test_it_fits_a_terminal(module, columns):
    files = module, SUFFIXES, BINARIES / "h.co"
    screen = gputool_on_terminal("inspect-segments", *files, columns=columns).out
    lines = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen).splitlines()
    assert max(map(len, lines)) <= columns
    assert sum(bool(re.search(r"\d  [█▓▒░·]{16,} *$", each)) for each in lines) == 3


def test_json_of_a_module(module):
    (file,) = inspect(module, "--tile", "7", "--json").json["files"]
    assert (file["format"], file["size"]) == ("module", module.stat().st_size)
    assert (len(file["module_id"]), len(file["package_hash"])) == (64, 64)
    program, table = file["images"]
    expected = [list(each[:4]) for each in pyelftools_segments(tile_program(7))]
    assert [list(each.values()) for each in program["segments"]] == expected
    assert (table["name"], table["kind"], table["tile"], table["size"]) == ("table", "raw", 7, 5)


def test_a_cubin_shows_its_sections_and_kernels():
    assert re.search(r"\.nv\.shared\.smem4096 +0 +5,120", inspect(CUBIN).out)
    assert re.search(r"smem4096 +sm_90a +10 +4,096 +1 +0 +512", inspect(CUBIN, "--kernels").out)
    rows = csv.DictReader(io.StringIO(inspect(CUBIN, "--kernels", "--format", "csv").out))
    assert {row["name"]: row["barriers"] for row in rows}["bounded"] == "4"


def test_a_fatbins_segments_and_kernels_come_when_asked_for():
    assert "segments" not in inspect(LZ4, "--json").json["files"][0]["images"][0]
    cubin, ptx = inspect(LZ4, "--json", "--segments", "--kernels").json["files"][0]["images"]
    expected = pyelftools_segments((BINARIES / "c130.80.cubin").read_bytes())
    assert [tuple(each.values()) for each in cubin["segments"]] == [each[:4] for each in expected]
    assert (len(cubin["kernels"]), ptx["kernels"], ptx["compression"]) == (9, [], "lz4")


def test_arch_narrows_the_listing():
    images = inspect(SUFFIXES, "--arch", "H100", "--arch", "10.3", "--json").json["files"][0][
        "images"
    ]
    assert [each["arch"] for each in images] == ["sm_90a", "sm_90a", "sm_103f"]
    outcome = inspect(SUFFIXES, "--arch", "sm_75")
    assert outcome.status == 2
    assert "sm_90a" in outcome.err


def test_a_large_wheel_opens_with_sizes_and_can_be_too_large(tmp_path):
    with zipfile.ZipFile(tmp_path / "w.whl", "w") as wheel:
        wheel.writestr("big.fatbin", SUFFIXES.read_bytes() * 200)
        wheel.writestr("odd.fatbin", fatbin_file(fatbin_entry(b"?", kind=0x40, number=230)))
    size = (tmp_path / "w.whl").stat().st_size
    outcome = inspect(tmp_path / "w.whl", "--max-size", size - 1)
    assert outcome.status == 1
    assert len(outcome.out.splitlines()) < 25
    for row in (
        r"sm_120 +cubin +200 +1\.0 MiB",
        r"sm_230 +unknown \(0x40\)",
        r"big\.fatbin +1,200",
    ):
        assert re.search(row, outcome.out)
    assert inspect(tmp_path / "w.whl", "--max-size", size).status == 0


@pytest.mark.parametrize(
    ("arch", "status", "verdict"),
    [
        ("RTX 4090", 0, "covered by a cubin for sm_80"),
        ("sm_120", 0, "covered only by PTX for sm_80 (the driver must know PTX 9.0)"),
        ("T4", 1, "no code; it has cubin sm_80, ptx sm_80"),
    ],
)
def test_require_arch_says_what_covers_the_gpu(arch, status, verdict):
    outcome = inspect(ZSTD, "--require-arch", arch)
    assert outcome.status == status
    assert verdict in outcome.out
    assert "Driver: 580 or newer" in outcome.out


def test_require_arch_is_judged_per_fatbin_whatever_is_listed():
    joined = LZ4.read_bytes() + SUFFIXES.read_bytes()
    gates = ["--require-arch", "A100", "--require-arch", "H100", "--arch", "80"]
    outcome = inspect(*gates, "--json", stdin=joined)
    assert outcome.status == 1
    coverage = outcome.json["files"][0]["coverage"]
    assert [counts.pop("libraries")[0]["status"] for counts in coverage] == ["partly", "covered"]
    assert coverage == [
        {"arch": "sm_80", "cubin": 1, "ptx": 0, "lto_ir": 0, "missing": 1},
        {"arch": "sm_90", "cubin": 1, "ptx": 1, "lto_ir": 0, "missing": 0},
    ]
    (failure,) = outcome.json["failures"]
    assert "stdin.2.sm_90a.cubin" in failure["details"][0]


def test_a_gate_never_passes_on_what_it_cannot_see():
    assert inspect(BINARIES / "h.co", "--require-arch", "H100").status == 1
    assert inspect(CUBIN, "--toolchain", "CUDA 13.0.88").status == 2
    assert "nearest" in inspect(CUBIN, "--require-arch", "sm_91").err


def test_the_toolchain_gate(module):
    other = {"GPUTOOL_TOOLCHAIN": "sdk 2"}
    assert inspect(module, CUBIN, env=other).status == 1
    assert inspect(module, "--toolchain", "sdk 1", env=other).status == 0
    assert inspect(module, "--toolchain", "sdk 2", "--no-check-hash").status == 0


def test_a_damaged_module_is_exit_1(module, tmp_path):
    data = module.read_bytes()
    damaged = data.replace(noise(300, 42), bytes(300))
    assert inspect(stdin=damaged).status == 0  # A listing reads only the index.
    for args in (["--verify", "--no-check-hash", "--tile", "0"], ["--extract", tmp_path / "out"]):
        outcome = inspect(*args, "--json", stdin=damaged)
        assert outcome.status == 1
        assert "tile 42 (t42.elf), segment 1 at 0x5c000" in outcome.json["failures"][0]["message"]
    assert not (tmp_path / "out" / "t42.elf").exists()
    outcome = inspect(stdin=data[:5000])
    assert outcome.status == 1
    assert "at offset 0x1388" in outcome.err


def test_verify_unpacks_a_fatbin():
    data = ZSTD.read_bytes()
    assert "only a module has hashes" in inspect("--verify", stdin=data).out
    assert inspect("--verify", stdin=data[:90] + bytes(50) + data[140:]).status == 1


def test_a_truncated_file_is_one_line_with_the_offset():
    outcome = inspect(stdin=LZ4.read_bytes()[:5000])
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert "<stdin>: at offset 0x10" in outcome.err


def test_extraction_stays_in_its_folder_and_overwrites_nothing(tmp_path):
    names = ["../k", "/k", "a\\..\\K", "..", "k.2", "\x1b[2J[/x]|"]
    (tmp_path / "a").write_bytes(bsd_archive([(n, tile_program(i)) for i, n in enumerate(names)]))
    out = tmp_path / "deep" / "out"
    files = inspect(tmp_path / "a", tmp_path / "a", "--extract", out, "--json").json["files"]
    for file in files:
        written = [(out / each["name"]).read_bytes() for each in file["images"]]
        assert written == [tile_program(place) for place in range(len(names))]
    assert len([each for each in tmp_path.rglob("*") if each.is_file()]) == 1 + 2 * len(names)
    again = inspect(tmp_path / "a", "--extract", out, "--format", "markdown")
    assert (again.status, "\x1b" in again.out) == (0, False)

    (out / "k").unlink()
    (out / "k").symlink_to(tmp_path / "outside")
    assert inspect(tmp_path / "a", "--extract", out).status == 2
    assert not (tmp_path / "outside").exists()


def test_diff_of_kernels():
    old, new = BINARIES / "c130.80.cubin", CUBIN
    kernels = {e["name"]: e for e in inspect(new, "--diff", old, "--json").json["diff"]["kernels"]}
    assert (kernels["clus"]["change"], kernels["clus"]["before"]) == ("added", None)
    assert (kernels["stacky"]["before"]["registers"], kernels["stacky"]["after"]["registers"]) == (
        32,
        34,
    )
    assert re.search(r"stacky +sm_80 +changed +34 -> 32", inspect(old, "--diff", new).out)
    assert (
        "kernel,stacky,sm_90a,changed,registers,32,34"
        in inspect(new, "--diff", old, "--format", "csv").out
    )
    assert inspect(ZSTD, "--diff", LZ4, "--json").json["diff"]["kernels"] == []


def test_diff_of_tiles(module, tmp_path):
    other = tiles_module(tmp_path / "other", odd_tile=50)
    outcome = inspect(other, "--diff", module, "--json")
    changes = [(e["tiles"], e["address"], e["change"]) for e in outcome.json["diff"]["segments"]]
    assert changes == [([7], 0x90000, "removed"), ([50], TILE_BASE + 0x10000, "changed")]
    assert re.search(r"50 +0x5c000 +bytes only", inspect(other, "--diff", module).out)
    assert "identical" in inspect(module, "--diff", module).out


def test_a_kernel_with_an_empty_name_is_compared(tmp_path):
    cubin = BINARIES / "c130.80.cubin"
    (tmp_path / "k.cubin").write_bytes(cubin.read_bytes().replace(b"\0bounded", b"\0\0ounded"))
    changes = gputool("inspect-segments", tmp_path / "k.cubin", "--diff", cubin, "--json").json
    found = {each["name"]: each["change"] for each in changes["diff"]["kernels"]}
    assert found == {"": "added", "bounded": "removed"}


def test_a_folder_is_listed_file_by_file(tmp_path):
    for path in (CUBIN, ZSTD, BINARIES / "README.md"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    files = inspect(tmp_path, "--json").json["files"]
    assert files == inspect(tmp_path / CUBIN.name, tmp_path / ZSTD.name, "--json").json["files"]
    assert len(files) == 2
