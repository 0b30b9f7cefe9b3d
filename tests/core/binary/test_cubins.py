import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from gputool_core.arch import Arch
from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.inputs.contents import read_contents
from gputool_core.names import stable_symbol
from support.binaries import BINARIES, CUBINS, FATBINS, cuobjdump_kernels
from support.toolkit import run_tool

PTX_HEADER = ".version 9.0\n.target sm_75\n.address_size 64\n"
MIXED = """
extern __shared__ float pool[];
__device__ __noinline__ float helper(float* p) { return p[(int)*p]; }
extern "C" {
__global__ void none(float* p) { *p = 1; }
__global__ void dynamic(float* p) { pool[threadIdx.x] = *p; __syncthreads(); *p = pool[5]; }
__global__ void fixed(float* p) { __shared__ float s[301]; s[threadIdx.x] = *p; __syncthreads();
                                  *p = s[5]; }
__global__ void leaf(float* p, int n) { float a[100]; for (int i = 0; i < 100; i++) a[i] = p[i];
                                        *p = a[n]; }
__global__ void caller(float* p) { *p = helper(p); }
}
"""


def kernels_of(path):
    return {each.name: each for each in Cubin(path.read_bytes(), path.name).kernels()}


@pytest.mark.parametrize("path", CUBINS + FATBINS, ids=lambda path: path.name)
def test_figures_equal_cuobjdumps(path):
    images = read_contents(path.read_bytes(), path.name).images
    found = [
        (k.name, k.registers, -1 if k.stack is None else k.stack, k.static_smem + k.reserved_smem)
        for image in images
        if image.kind == "cubin"
        for k in image.cubin().kernels()
    ]
    assert found
    assert sorted(found) == cuobjdump_kernels(path)


@pytest.mark.parametrize("path", CUBINS[:-1], ids=lambda path: path.name)
def test_figures_equal_the_source(path):
    cubin, kernels = Cubin(path.read_bytes(), path.name), kernels_of(path)
    assert cubin.arch == Arch.parse(path.name.split(".")[1])
    assert cubin.toolkit.replace(".", "").startswith(path.name[1:4])
    assert {name: k.static_smem for name, k in kernels.items() if k.static_smem} == {
        "smem4096": 4096
    }
    barriers = {name: k.barriers for name, k in kernels.items() if k.barriers}
    assert barriers == {"smem4096": 1, "dynonly": 1, "bounded": 4}
    assert kernels["bounded"].launch.max_threads == (256, 1, 1)
    assert kernels["req"].launch.required_threads == (32, 4, 2)
    if cubin.arch.number >= 90:
        assert kernels["clus"].launch.cluster_shape == (2, 3, 1)
        assert kernels["maxclus"].launch.max_cluster_blocks == 4


@pytest.mark.parametrize("path", CUBINS, ids=lambda path: path.name)
def test_sections_and_code_sizes_equal_pyelftools(path):
    sizes = [(s.name, s["sh_size"]) for s in ELFFile(io.BytesIO(path.read_bytes())).iter_sections()]
    assert [(s.name, s.size) for s in Cubin(path.read_bytes(), "").sections()] == sizes[1:]
    assert all(k.code_size == dict(sizes)[f".text.{n}"] for n, k in kernels_of(path).items())


# The flags of llvm-project issue 159088 and of opentelemetry-ebpf-profiler pull request 332.
@pytest.mark.parametrize(
    ("name", "flags", "arch"), [("c130.80", 0x06004B04, 75), ("c118.52", 0x0055055A, 90)]
)
def test_the_abi_decides_where_the_architecture_is(name, flags, arch):
    data = bytearray((BINARIES / f"{name}.cubin").read_bytes())
    struct.pack_into("<I", data, 48, flags)
    assert Cubin(bytes(data), name).arch == Arch(arch)


def test_the_section_count_may_stand_in_the_first_section():
    original = (BINARIES / "c130.80.cubin").read_bytes()
    data = bytearray(original)
    (table,), (count, names) = (
        struct.unpack_from("<Q", data, 40),
        struct.unpack_from("<HH", data, 60),
    )
    struct.pack_into("<HH", data, 60, 0, 0xFFFF)
    struct.pack_into("<QI", data, table + 32, count, names)
    assert Cubin(bytes(data), "").kernels() == Cubin(original, "").kernels()


@pytest.fixture(scope="module")
def mixed_ptx(tmp_path_factory):
    source = tmp_path_factory.mktemp("mixed") / "mixed.cu"
    source.write_text(MIXED)
    run_tool("nvcc", "-ptx", "-arch=sm_90", "-rdc=true", source, "-o", source.with_suffix(".ptx"))
    return source.with_suffix(".ptx")


@pytest.mark.parametrize("flags", [[], ["-c"], ["-ewp"], ["-O0"]], ids=str)
def test_the_reserve_is_taken_off_only_where_it_was_added(mixed_ptx, flags, tmp_path):
    run_tool("ptxas", "-arch=sm_90", *flags, mixed_ptx, "-o", tmp_path / "k.cubin")
    kernels = kernels_of(tmp_path / "k.cubin")
    assert kernels["fixed"].static_smem in (1204, 1216)  # ptxas pads it for the dynamic memory.
    assert kernels["none"].static_smem == 0
    assert kernels["dynamic"].uses_dynamic_smem is None


def test_before_and_after_linking(mixed_ptx, tmp_path):
    unlinked, linked = tmp_path / "unlinked.cubin", tmp_path / "linked.cubin"
    run_tool("ptxas", "-arch=sm_90", "-c", mixed_ptx, "-o", unlinked)
    run_tool("nvlink", "-arch=sm_90", unlinked, "-o", linked)
    before, after = kernels_of(unlinked), kernels_of(linked)
    assert (before["leaf"].stack, before["caller"].stack) == (after["leaf"].stack, None)
    assert (before["leaf"].awaits_linking, after["leaf"].awaits_linking) == (True, False)
    uses = {name: after[name].uses_dynamic_smem for name in ("none", "fixed", "dynamic")}
    assert uses == {"none": False, "fixed": False, "dynamic": None}


def test_linking_gives_a_kernel_the_registers_of_its_hungriest_function(mixed_ptx, tmp_path):
    unlinked, linked = tmp_path / "unlinked.cubin", tmp_path / "linked.cubin"
    run_tool("ptxas", "-arch=sm_90", "-c", mixed_ptx, "-o", unlinked)
    run_tool("nvlink", "-arch=sm_90", unlinked, "-o", linked)
    counts = Cubin(unlinked.read_bytes(), "").function_registers()
    assert max(counts["caller"], counts["_Z6helperPf"]) == kernels_of(linked)["caller"].registers


def test_a_long_attribute_does_not_hide_those_after_it(tmp_path):
    exits = "".join(
        f"setp.eq.u32 p,r,{n}; @p exit; st.volatile.global.u32 [a],r;" for n in range(90)
    )
    (tmp_path / "k.ptx").write_text(
        f"{PTX_HEADER}.entry k(.param .u64 x) .maxntid 96 {{ .reg .pred p; .reg .b32 r;"
        f".reg .b64 a; ld.param.u64 a,[x]; mov.u32 r,%tid.x; {exits} bar.sync 2; }}"
    )
    run_tool("ptxas", "-arch=sm_90", "-O0", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
    kernel = kernels_of(tmp_path / "k.cubin")["k"]
    assert (kernel.launch.max_threads, kernel.barriers) == ((96, 1, 1), 3)


@pytest.mark.parametrize("built", ["80", "86", "87", "90a", "100", "100f", "100a", "110", "120"])
def test_which_gpu_takes_a_cubin_is_as_nvlink_says(built, tmp_path):
    ptx, cubin, fatbin, out = (tmp_path / f"k.{end}" for end in ("ptx", "o", "fatbin", "cubin"))
    ptx.write_text(PTX_HEADER + ".visible .entry k() { ret; }")
    run_tool("ptxas", "-c", f"-arch=sm_{built}", ptx, "-o", cubin)
    run_tool("fatbinary", f"--create={fatbin}", f"--image3=kind=elf,sm={built},file={cubin}")
    for gpu in (80, 86, 87, 88, 89, 90, 100, 103, 110, 121):
        run_tool("nvlink", f"-arch=sm_{gpu}", fatbin, "-o", out)
        assert Arch.parse(built).cubin_runs_on(Arch(gpu)) == ("k" in kernels_of(out)), gpu


def test_names_hold_across_build_folders(tmp_path):
    builds = []
    for folder in (tmp_path / "one", tmp_path / "other"):
        folder.mkdir()
        (folder / "a.cu").write_text(
            "namespace v2 { namespace { __global__ void f(int*) {} __global__ void g(int*) {} } }"
            "static __global__ void h() {} void use() { v2::f<<<1,1>>>(0); v2::g<<<1,1>>>(0);"
            "h<<<1,1>>>(); }"
        )
        run_tool("nvcc", "-cubin", "-rdc=true", folder / "a.cu", "-o", folder / "a.cubin")
        builds.append(set(kernels_of(folder / "a.cubin")))
    one, other = (set(map(stable_symbol, names)) for names in builds)
    assert builds[0] != builds[1]
    assert one == other
    assert len(one) == 3
