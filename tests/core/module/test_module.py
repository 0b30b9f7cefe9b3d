import gzip
import io
import os
import subprocess
import tracemalloc
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputool_core.errors import InputError, RuleError
from gputool_core.module import Module, Part, ToolchainError
from support import DATA, SAMPLES
from support.binaries import (
    BINARIES,
    TILE_BASE,
    Load,
    elf_file,
    noise,
    pyelftools_segments,
    tile_program,
    write_tiles,
)

CODECS = ("none", "lz4", "zstd")
CHUNKS = st.sampled_from([b"", b"code" * 200, noise(300, 0)]) | st.binary(max_size=60)


@pytest.fixture(autouse=True)
def _no_expected_toolchain(monkeypatch):
    monkeypatch.delenv("GPUTOOL_TOOLCHAIN", raising=False)


@st.composite
def tile_files(draw):
    files = {}
    for tile in draw(st.sets(st.integers(0, 1471), min_size=1, max_size=4)):
        chunks = draw(st.lists(CHUNKS, min_size=1, max_size=3))
        loads = [
            Load(TILE_BASE + 0x1000 * place, data, len(data) + draw(st.integers(0, 9)))
            for place, data in enumerate(chunks)
        ]
        files[tile] = elf_file(loads, draw(st.sampled_from([32, 64])), gap=draw(CHUNKS))
    return files


def packed(module, compression=None):
    stream = io.BytesIO()
    assert module.serialize(stream, compression) == len(stream.getvalue())
    return stream.getvalue()


def loaded(data, **options):
    return Module.deserialize(io.BytesIO(data), **options)


@settings(max_examples=60)
@given(tile_files(), st.sampled_from(CODECS), st.randoms())
def test_random_modules_round_trip(files, compression, chance):
    parts = [Part(data, tiles=tile, name="tile.elf") for tile, data in files.items()]
    built = Module(parts, "ipu-mk2")
    data = packed(built, compression)
    module = loaded(data)
    module.verify()
    expected = [(t, *each) for t in sorted(files) for each in pyelftools_segments(files[t])]
    for each in (built, module):
        found = [
            (s.tile, s.address, s.file_size, s.memory_size, s.flags, s.data)
            for s in each.segments()
        ]
        assert found == expected
    assert [s.data for s in module.loadable_segments()] == [e[-1] for e in expected if e[-1]]
    assert {image.tile: image.read() for image in module.images} == files
    assert packed(module) == data
    chance.shuffle(parts)
    assert packed(Module(parts, "ipu-mk2"), compression) == data
    assert Module(parts, "ipu-mk2").module_id == module.module_id


def test_files_of_one_name_are_told_apart_in_any_order():
    sources = [b".version 8.0\n.target sm_80\n// %d\n" % count for count in (1, 2, 2)]
    sources += [(BINARIES / name).read_bytes() for name in ("lz4.fatbin", "suffixes.fatbin")]
    parts = [Part(each, name="k") for each in sources]
    module = Module(parts)
    assert packed(module) == packed(Module(parts[::-1]))
    assert len({each.name for each in module.images}) == 2 + 2 + 6


def test_the_callbacks_get_what_the_iterators_give():
    module, every, loadable = Module([Part(tile_program(3), tiles=3)]), [], []
    module.for_each_segment(lambda *args: every.append(args))
    module.for_each_loadable_segment(lambda *args: loadable.append(args))
    data = (3, TILE_BASE + 0x10000, 300, 1024, noise(300, 3))
    assert every[1:] == [data, (3, TILE_BASE + 0x20000, 0, 4096, b"")]
    assert loadable[1:] == [(3, TILE_BASE + 0x10000, 300, noise(300, 3))]


def test_an_empty_module_round_trips():
    assert list(loaded(packed(Module())).segments()) == []


def test_equal_pieces_are_stored_once_and_near_ones_are_not():
    block = noise(100_000, 1)
    near = block[:-2] + b"!" + block[-1:]
    blocks = [block] * 9 + [near]
    data = packed(Module([Part(each, tiles=n, address=0) for n, each in enumerate(blocks)]))
    assert len(data) < 202_000
    assert [each.data for each in loaded(data).segments()] == blocks


def test_a_module_outlives_its_stream_and_starts_where_the_stream_stands(tmp_path):
    data = packed(Module([Part(noise(3 << 20, 0), tiles=1, address=8)]))
    (tmp_path / "m").write_bytes(b"head" + data)
    (tmp_path / "m.gz").write_bytes(gzip.compress(b"head" + data, 0))
    with subprocess.Popen(["cat", tmp_path / "m"], stdout=subprocess.PIPE) as pipe:
        for stream in ((tmp_path / "m").open("rb"), gzip.open(tmp_path / "m.gz"), pipe.stdout):  # noqa: SIM115
            with stream:
                stream.read(4)
                module = Module.deserialize(stream)
            assert next(module.segments()).data == noise(3 << 20, 0)


def test_packing_and_verifying_hold_only_a_little_of_the_data(tmp_path):
    with (tmp_path / "big").open("wb") as stream:
        stream.writelines(os.urandom(1 << 20) for _ in range(96))
    tracemalloc.start()
    try:
        with (tmp_path / "m").open("w+b") as stream:
            Module([Part(tmp_path / "big", tiles=0, address=0)]).serialize(stream)
            stream.seek(0)
            Module.deserialize(stream).verify()
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_the_package_hash_is_checked_unless_switched_off(monkeypatch):
    data = packed(Module([Part(BINARIES / "c130.80.cubin")]))
    package_hash = sha256(b"CUDA 13.0.88").hexdigest()
    assert loaded(data).package_hash == package_hash
    for expected in ("CUDA 13.0.88", package_hash):
        assert loaded(data, toolchain=expected).target == "cuda"
    with pytest.raises(ToolchainError, match=r"'CUDA 13\.0\.88', but 'other'"):
        loaded(data, toolchain="other")
    with pytest.raises(ToolchainError, match="records no toolchain"):
        loaded(packed(Module()), toolchain="other")
    monkeypatch.setenv("GPUTOOL_TOOLCHAIN", "other")
    with pytest.raises(ToolchainError):
        loaded(data)
    assert loaded(data, check_package_hash=False).toolchain == "CUDA 13.0.88"


def raw(name, tiles=0, address=TILE_BASE, **options):
    return Part(bytes(16), tiles, address, name=name, **options)


@pytest.mark.parametrize(
    ("parts", "target", "rule", "named"),
    [
        ([], "cpu", "host-target", "cpu"),
        ([], "IPU_MODEL", "host-target", "ipu-model"),
        ([], "ipu", "unknown-target", "ipu-mk2"),
        ([raw("a", "0-3"), raw("b", 3, TILE_BASE + 15)], None, "overlap", "tile 3.* a, .* b"),
        ([Part(tile_program(0), 0, name="a"), raw("b", 0, 0x6CFFF)], None, "overlap", "a, .* b"),
        ([Part(tile_program(0), 5, name=n) for n in "ab"], None, "duplicate-tile", "5 .* a .* b"),
        ([raw("a", "1,0-2")], None, "duplicate-tile", "tile 1 .* a"),
        ([raw("a", 1216)], "ipu-mk1", "tile-range", "a is for tile 1216.*0-1215"),
        ([raw("a", -1)], None, "tile-range", "tile -1"),
        ([raw("a", "0-99999999999")], None, "tile-range", "outside"),
        ([raw("a")], "cuda", "tile-range", "no tiles"),
        ([raw("a", 0, TILE_BASE - 1)], "ipu-mk2", "address-range", "a: .*0x4c000-0xe7fff"),
        ([raw("a", 0, 0xE8000 - 15)], "ipu-c600", "address-range", "a: "),
        ([raw("a", 0, 2**64 - 15)], None, "address-range", "a: "),
        ([raw("a", memory_size=15)], None, "segment-size", "a: .*16 bytes.* 15"),
        ([Part(elf_file([Load(0, b"12", 1)]), name="a")], None, "segment-size", "a: "),
        ([Part(SAMPLES / "kernels.ptx")], "ipu-mk2", "target", r"kernels\.ptx"),
    ],
)
def test_refusals_name_the_inputs_at_fault(parts, target, rule, named):
    with pytest.raises(RuleError, match=named) as caught:
        Module(parts, target)
    assert caught.value.rule == rule


def test_segments_may_touch_each_other_and_the_end_of_memory():
    parts = [raw("a", 1471, 0xE8000 - 32), raw("b", 1471, 0xE8000 - 16)]
    assert len(list(Module(parts, "ipu-mk2").segments())) == 2


def test_a_folder_its_files_and_its_archive_give_the_same_bytes(tmp_path):
    folder = write_tiles(tmp_path / "tiles", 12)
    files = sorted(folder.iterdir())
    subprocess.run(["ar", "rc", tmp_path / "tiles.a", *files[::-1]], check=True)
    (folder / "README").write_text("not a tile")
    forms = [[folder], files, [tmp_path / "tiles.a"]]
    modules = [Module(map(Part, each), "ipu-mk2") for each in forms]
    assert len(set(map(packed, modules))) == 1
    assert [each.tile for each in modules[0].images] == list(range(12))
    assert "README" in modules[0].warnings[0]


@pytest.mark.parametrize("pattern", [r"t(\d+)", r"(t)(?P<tile>\d+)", r"\d+"])
def test_a_pattern_finds_the_tile(pattern, tmp_path):
    (tmp_path / "t07_v2.elf").write_bytes(tile_program(7))
    assert Module([Part(tmp_path)], tile_pattern=pattern).images[0].tile == 7
    with pytest.raises(InputError, match=r"t07_v2\.elf: .*finds no number"):
        Module([Part(tmp_path)], tile_pattern="x" + pattern)


def test_an_input_that_changes_before_it_is_read_is_an_error(tmp_path):
    module = Module([Part(write_tiles(tmp_path / "tiles", 1))])
    (tmp_path / "tiles" / "t_0.elf").write_bytes(tile_program(1) + b"more")
    with pytest.raises(InputError, match=r"t_0\.elf: it changed"):
        packed(module)


@pytest.mark.parametrize("compression", CODECS)
def test_a_version_1_module_still_opens(compression):
    with (DATA / "modules" / f"version1.{compression}.gpumod").open("rb") as stream:
        module = Module.deserialize(stream, toolchain="sdk 1.0")
    module.verify()
    assert module.module_id == "844bf757e516607ffc35068d8235050e70b294a6b4b4ab9e654c3e9fa1890a66"
    images = {each.name: each for each in module.images}
    assert images["relocatable.90.cubin"].read() == (BINARIES / "relocatable.90.cubin").read_bytes()
    assert images["t.tile1.elf"].read() == tile_program(0)
    assert str(images["suffixes.1.sm_100f.ptx"].arch) == "sm_100f"
    last = list(module.segments())[-1]
    assert (last.tile, last.address, last.memory_size, last.data) == (2, 0x100, 64, b"raw")
    assert loaded(packed(module)).module_id == module.module_id
