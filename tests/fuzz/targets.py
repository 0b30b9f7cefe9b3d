"""Each parser as a function of bytes, with the files that mutations start from.

A target may return, or raise a GputoolError. Anything else is a fault. `run.py` drives these with
atheris, and tests/test_fuzz_targets.py with seeded mutations.
"""

import ctypes
import gzip
import io
import struct
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from gputool_core.binary.compression import Compression, decompress
from gputool_core.binary.gpumod import layout
from gputool_core.binary.gpumod.layout import MODULE_MAGIC
from gputool_core.checks import Location, Status
from gputool_core.emulator import Finding, run_kernel
from gputool_core.emulator.isa.builder import build_program
from gputool_core.emulator.isa.linking import Defined, LinkedCode
from gputool_core.emulator.report.suppressions import Policy, read_suppressions
from gputool_core.errors import GputoolError
from gputool_core.inputs.files import Input
from gputool_core.inspection.listing import ImageFilter
from gputool_core.inspection.run import InspectionRequest
from gputool_core.inspection.run import run as run_inspection
from gputool_core.module import Module, Part
from gputool_core.module.manifest import read_manifest
from gputool_core.names.shortening import shortened
from gputool_core.occupancy_check.baseline import baseline_text, read_baseline, record_of
from gputool_core.occupancy_check.launch_file import read_launches
from gputool_core.occupancy_check.request import OccupancyRequest
from gputool_core.occupancy_check.run import run
from gputool_core.progress import no_progress
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources.from_ptx import RegisterOptions
from gputool_core.resources.source_lines import read_disassembly
from gputool_core.resources.triton import triton_launch
from gputool_core.ring import RingBuffer
from gputool_core.ring import layout as ring_layout
from gputool_core.run_check import argument_text
from gputool_core.tensormap.diagnosis import Usage, diagnose
from gputool_core.tensormap.encoding import encode
from gputool_core.tensormap.reading import read_descriptors
from gputool_core.text import decode_text

ROOT = Path(__file__).resolve().parents[2]
DATA, SAMPLES = ROOT / "tests" / "data", ROOT / "samples"
LARGEST_SEED = 1 << 15

_LOG = (DATA / "ptxas_logs" / "spills.log").read_bytes()
_FATBIN = (SAMPLES / "kernels.fatbin").read_bytes()
_TENSOR_MEMORY = b""".version 8.8\n.target sm_100a\n.entry k() { .reg .b32 %r<3>; .shared .b32 a;
mov.b32 %r1, 64; L: tcgen05.alloc.cta_group::1.sync.aligned.b32 [a], %r1;
tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r2, 64; bra L; }"""
_EVERYTHING = InspectionRequest(ImageFilter(None, ()), segments=True, kernels=True, verify=True)
_RING = ring_layout.Geometry(size=256, lanes=2)
_SIDE_FIELDS = (
    *(ring_layout.POSITION, ring_layout.WANTED, ring_layout.PRESENCE),
    *range(ring_layout.MESSAGES, ring_layout.MISSED_WAKEUPS + 1, 8),
)
_RING_WORDS = [
    *range(0, ring_layout.CREATED_NS + 1, 8),
    ring_layout.OWNER_CLOSED,
    *(
        role.side(lane) + field
        for role in ring_layout.Role
        for lane in range(_RING.lanes)
        for field in _SIDE_FIELDS
    ),
    *range(_RING.control_bytes, _RING.total_bytes, 8),
]
_STEP = struct.Struct("<BB8s")  # The call, which of those words, and its new value.


class Target(NamedTuple):
    read: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]

    def survives(self, data):
        """Whether the input was accepted. Only the project's own errors mean that it was not."""
        try:
            self.read(data)
        except GputoolError:
            return False
        return True


def occupancy(data, method="auto", **request):
    inputs = [Input("fuzzed", lambda: data)]
    result = run(OccupancyRequest(**request), inputs, RegisterOptions(method), no_progress)
    return [(row.result, row.advice, row.notes) for row in result.rows]


def ptx(data):
    return occupancy(data, "estimate")


def inspect(data):
    fuzzed = Input("fuzzed", lambda: data)
    request = _EVERYTHING._replace(required_archs=("sm_90",), driver=580, earlier_build=fuzzed)
    [file] = run_inspection(request, [fuzzed]).files
    return [listed.image.read() for listed in file.listed]


def inspect_and_pack(data):
    with suppress(GputoolError):
        Module([Part(data)]).serialize(io.BytesIO())
    return inspect(data)


def cubin(data):
    if data.startswith(b"\x7fELF"):  # Otherwise it may be PTX, and ptxas is not under test.
        with suppress(GputoolError):
            occupancy(data)
    return inspect_and_pack(data)


def log(data):
    return None if b".version" in data else occupancy(data)


def module(data):
    """`data` is an index, a NUL and the pieces. A true seal takes a mutation past the hash."""
    index, _, pieces = data.partition(b"\0")
    header = layout.HEADER.pack(MODULE_MAGIC, layout.VERSION)
    place = layout.INDEX_PLACE.pack(len(header) + len(pieces), len(index), len(index))
    trailer = layout.TRAILER.pack(place, layout.seal(header, index, place), layout.END_MARK)
    sealed = header + pieces + index + trailer
    with suppress(GputoolError):
        inspect_and_pack(sealed)
    loaded = Module.deserialize(io.BytesIO(sealed))
    return [each.data for each in loaded.segments()], loaded.serialize(io.BytesIO())


def manifest(data):
    folder = SAMPLES / "tiles"
    parts, target, toolchain, pattern = read_manifest(data, "fuzzed", folder)
    # A mutated path may lead anywhere, so open only the sample's own files.
    kept = [e for e in parts if not isinstance(e.source, Path) or e.source in set(folder.iterdir())]
    return Module(kept, target, toolchain, pattern)


def launches(data):
    return occupancy(_FATBIN, launches=read_launches(Input("fuzzed", lambda: data)))


def suppressions(data):
    place = Location("src/k.cu", 12)
    finding = Finding("race", Status.FAILED, "text", subject="k", places=(place,))
    return Policy(True, read_suppressions(Input("fuzzed", lambda: data))).apply([finding])


def baseline(data):
    return occupancy(_LOG, baseline=read_baseline(Input("fuzzed", lambda: data)))


def host_file(data):
    with suppress(GputoolError):
        if b".version" not in data:  # ptxas is not under test.
            occupancy(data, device_names=["H100"])
    return inspect_and_pack(data)


def triton(data):
    return triton_launch(data, "k.cubin", data)


def disassembly(data):
    text = decode_text(data)
    if not (lines := read_disassembly(text, text)):
        raise GputoolError("no lines")
    return lines


def names(data):
    return shortened(decode_text(data).splitlines())


def descriptor(data):
    return [diagnose(found, Usage()) for found in read_descriptors(data)]


def ring(data):
    """`data` is a run of steps. Each may overwrite a word of the ring, and then makes one call."""
    errors = []
    with RingBuffer("fuzzed", _RING.size, producers=_RING.lanes, pin=False) as owner:
        peers, owner.spin_seconds = [owner.duplicate()], 0
        steps = data[: min(len(data) - len(data) % _STEP.size, 32 * _STEP.size)]
        for call, place, value in _STEP.iter_unpack(steps):
            if place < len(_RING_WORDS):
                ctypes.memmove(owner.buffer_pointer + _RING_WORDS[place], value, len(value))
            try:
                _ring_call(call, owner, peers)
            except GputoolError as error:
                errors.append(error)
        peers[0].close()
        ring_layout.Geometry.parse(
            ctypes.string_at(owner.buffer_pointer, ring_layout.PREAMBLE.size),
            owner.buffer_length,
            "fuzzed",
        )
    if errors:
        raise errors[0]


def _ring_call(call, owner, peers):
    end, message = owner if call & 8 else peers[0], bytes(call >> 4) * 4
    match call & 7:
        case 0:
            end.try_write(message)
        case 1:
            end.try_read()
        case 2:
            end.write_many([message] * 3, timeout=0)
        case 3:
            end.read_many(100, timeout=0)
        case 4:
            end.reserve(len(message), timeout=0).commit()
        case 5:
            with end.peek(timeout=0) as lent:
                bytes(lent)
        case 6:
            stats = end.stats()
            return stats.utilization_percent, stats.read_bytes_per_second
        case 7:  # A successor starts from what the page says.
            peers[0].close()
            peers[0] = owner.duplicate()
    return None


def _files(*patterns):
    paths = [path for each in patterns for top in (DATA, SAMPLES) for path in top.glob(each)]
    return [path.read_bytes() for path in sorted(paths) if path.stat().st_size <= LARGEST_SEED]


def _members():
    return zip(("t_0.elf", "k.cubin"), _files("tiles/*.elf") + _files("*/c130.80.*"), strict=True)


def _archives():
    bsd, gnu = b"!<arch>\n", b"!<arch>\n" + _ar_member("//", b"a_long_name_0.elf/\n")
    for name, data in _members():
        bsd += _ar_member(f"#1/{len(name)}", name.encode() + data)
        gnu += _ar_member("/0" if name.endswith(".elf") else f"{name}/", data)
    return [bsd, gnu, b"!<arch>\n" + _ar_member("inner.a/", bsd)]


def _ar_member(name, data):
    return f"{name:<48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)


def _wheels():
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as wheel:
            for name, data in _members():
                wheel.writestr(zipfile.ZipInfo(f"package/{name}"), data, method)
        yield stream.getvalue()


def _opened_modules():
    for data in _files("modules/*.gpumod"):
        end = len(data) - layout.TRAILER.size
        offset, stored, size = layout.INDEX_PLACE.unpack_from(data, end)
        codec = Compression.NONE if stored == size else Compression.ZSTD
        yield decompress(data[offset:end], codec, size) + b"\0" + data[layout.HEADER.size : offset]


def _baselines():
    result = run(OccupancyRequest(), [Input("log", lambda: _LOG)], RegisterOptions(), no_progress)
    return [*_files("formats/baseline*"), baseline_text(map(record_of, result.rows), ()).encode()]


def _encoded_descriptors():
    raw = encode(read_descriptors((SAMPLES / "tensor_map.json").read_bytes())[0].descriptor)
    return [raw, raw.hex().encode(), ", ".join(map(hex, raw)).encode()]


def _ring_steps():
    calls = (0x30, 0x39, 0x32, 0x3B, 0x74, 0x0D, 0x06, 0x07) * 3
    return [b"".join(_STEP.pack(call, 255, bytes(8)) for call in calls)]


def _as_host_data(payload):
    return b"\1\2" * 200 + payload + b"\0"


def _compressed():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.add(SAMPLES / "kernels.fatbin", "k.fatbin")
    return [stream.getvalue(), gzip.compress(_FATBIN, mtime=0)]


_DISASSEMBLY = b"""\t.section\t.text.k,"ax",@progbits
\t//## File "/usr/include/a.h", line 4 inlined at "k.cu", line 8
\t//## File "k.cu", line 8
  /*0250*/  STL [R1+0x50], R11  (*"SpillRefill"*);  // |  31   |   2    |
"""


def emulate(data):
    """Run the first kernel, with a buffer for each pointer and a small number for the rest."""
    for kernel in list(parse_ptx(data)[0].kernels.values())[:1]:
        small = [p for p in kernel.parameters if (p.size or 0) <= 64]
        args = [
            np.ones(256, "f4") if p.size == 8 else (8).to_bytes(p.size, "little")
            for p in small
            if p.size
        ]
        run_kernel(data, kernel.name, grid=2, block=64, args=args, profile=True, timeout=1)


def operands(data):
    """Decode an instruction, which must at worst be refused."""
    head = b".version 8.8\n.target sm_100a\n.address_size 64\n.shared .b64 s; .entry k() {"
    (parsed,) = parse_ptx(b"%s .reg .b32 r; .reg .b64 d; .reg .pred p; %s }" % (head, data))[:1]
    for kernel in list(parsed.kernels.values())[:1]:
        build_program(LinkedCode((parsed,)), Defined(parsed, kernel), 100, 1024, dict)


def argument(data):
    with patch.object(argument_text, "MOST_BYTES", 1 << 20):  # The real limit is 64 GiB.
        argument_text.read_argument(data.decode(errors="replace"), 0)


_INSTRUCTIONS = b"""add.s32 r, r, (.u64)-1 >> 3 ? 0x7U % 2 : ~WARP_SZ;
@!p ld.global.nc.v2.f32 {r, _}, [d+8*4].unified; fma.rn.f32 r, 0f3F800000, .5e-1, -2.;
setp.lt.and.s32 p|p, r, 3, !p; vadd.s32.u32.u32.sat r.b1, r.h0, r.b3, r;
tex.level.a2d.v4.f32.f32 {r, r, r, r}, [d, {r, r, r, r}], r, {1, 2};
suld.b.2d.v2.b16.clamp {r, r}, [d, {r, r}]; mov.v4.u32 {r, r, r, r}, %tid;
cp.async.ca.shared.global [s+4], [d], 8, r; st.bulk [d], 64, 0; atom.cas.b32 r, [s], 1, r;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r, r, r, r}, d, d, p, 1, -1, 0, 1;
tcgen05.mma.cta_group::1.kind::f16 [r], d, d, r, p; shfl.sync.up.b32 r|p, r, 1, 0, -1;"""
_ARGUMENTS = b"-2.5e3 f16:12x4=random s32:9=iota hex:00ff {f32:4=1,u8[4]=0,null} [u8:2,{bool=true}]"

TARGETS = {
    "operands": Target(operands, _INSTRUCTIONS.splitlines),
    "argument": Target(argument, _ARGUMENTS.split),
    "emulator": Target(emulate, lambda: _files("ptx_forms/*.ptx", "corpus/*.ptx")),
    "pe": Target(host_file, lambda: _files("binaries/*.dll")),
    "offload": Target(host_file, lambda: _files("binaries/clang_rdc.o", "binaries/tile_ir.o")),
    "host_data": Target(
        host_file,
        lambda: [*map(_as_host_data, _files("ptx_forms/01*.ptx", "binaries/lz4.fatbin"))],
    ),
    "compressed": Target(inspect, _compressed),
    "failing_log": Target(log, lambda: _files("failing_logs/*")),
    "triton": Target(triton, lambda: _files("triton_cache/*/*.json")),
    "disassembly": Target(disassembly, lambda: [_DISASSEMBLY]),
    "names": Target(
        names, lambda: [b"k<a<1, b<2>::c>, (E)3>\nk<a<1, b<3>>>\n" * 9 + b"k<%s>" % (b"x" * 99)]
    ),
    "hardware": Target(ptx, lambda: [*_files("ptx_forms/3[34]*.ptx"), _TENSOR_MEMORY]),
    "ptx": Target(ptx, lambda: _files("ptx_forms/**/*.ptx", "corpus/*.ptx")),
    "log": Target(log, lambda: _files("ptxas_logs/*.log")),
    "module": Target(module, lambda: list(_opened_modules())),
    "cubin": Target(cubin, lambda: _files("binaries/*.cubin")),
    "fatbin": Target(inspect_and_pack, lambda: _files("**/*.fatbin")),
    "descriptor": Target(
        descriptor,
        lambda: _files("tensor_map.json", "tensor_maps/*", "cutlass*") + _encoded_descriptors(),
    ),
    "manifest": Target(manifest, lambda: _files("tiles/*.toml")),
    "baseline": Target(baseline, _baselines),
    "elf": Target(inspect_and_pack, lambda: _files("tiles/*.elf", "binaries/*.co")),
    "wheel": Target(inspect, lambda: list(_wheels())),
    "archive": Target(inspect_and_pack, _archives),
    "launches": Target(launches, lambda: _files("**/launches*.toml")),
    "suppressions": Target(suppressions, lambda: _files("**/suppressions*.toml")),
    "ring": Target(ring, _ring_steps),
}
