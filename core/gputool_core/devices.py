"""What each architecture's SM holds, and the GPUs that can be asked for by name."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType

from gputool_core.arch import Arch
from gputool_core.errors import RuleError

__all__ = ["ARCHITECTURES", "GPUS", "Device", "find_device"]

KIB = 1024
WARP_SIZE = 32
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK_SHAPE = (1024, 1024, 64)
MAX_GRID_SHAPE = (2**31 - 1, 65535, 65535)
MAX_REGISTERS_PER_THREAD = 255
MAX_BARRIERS_PER_BLOCK = 16

_POSITIVE_FIELDS = (
    *("max_warps_per_sm", "max_blocks_per_sm", "regs_per_sm", "regs_per_block"),
    *("register_partitions", "smem_alloc_unit", "barriers_per_sm", "sm_count"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    """One GPU's limits, in bytes and 32-bit registers. `dataclasses.replace` makes your own."""

    arch: Arch
    max_warps_per_sm: int
    max_blocks_per_sm: int
    smem_configs: tuple[int, ...]  # The sizes that an SM's shared memory can be set to.
    smem_per_block_optin: int
    smem_per_block: int = 48 * KIB
    smem_reserved_per_block: int = KIB
    smem_alloc_unit: int = 128
    regs_per_sm: int = 64 * KIB
    regs_per_block: int = 64 * KIB
    register_partitions: int = 4
    barriers_per_sm: int | None = None  # None where barriers set no limit.
    smem_per_block_oversized: int | None = None  # In a mode that leaves the L1 cache 8 KiB.
    tensor_memory_columns: int = 0
    family: str | None = None
    provisional: bool = False  # The figures rest on too few sources to be sure of.
    gpu: str | None = None
    sm_count: int | None = None
    sm_count_source: str | None = None
    sms_per_gpc: tuple[int, ...] | None = None  # A cluster's blocks run in one GPC.

    def __post_init__(self) -> None:
        for name in _POSITIVE_FIELDS:
            if (value := getattr(self, name)) is not None and value < 1:
                raise RuleError("device", f"{name} is {value}; use 1 or more")
        if not self.smem_configs or list(self.smem_configs) != sorted(self.smem_configs):
            raise RuleError("device", f"smem_configs is {self.smem_configs}; list rising sizes")

    @property
    def name(self) -> str:
        return self.gpu or str(self.arch)

    @property
    def full_name(self) -> str:
        return f"{self.gpu} ({self.arch})" if self.gpu else self.name

    @property
    def smem_per_sm(self) -> int:
        return self.smem_configs[-1]


def _architecture(
    number: int, family: str | None, warps: int, blocks: int, smem_kib: tuple[int, ...]
) -> Device:
    reserved = KIB if number >= 80 else 0
    return Device(
        arch=Arch(number),
        family=family,
        max_warps_per_sm=warps,
        max_blocks_per_sm=blocks,
        smem_configs=tuple(size * KIB for size in smem_kib),
        smem_per_block_optin=smem_kib[-1] * KIB - reserved if number >= 70 else 48 * KIB,
        smem_reserved_per_block=reserved,
        smem_alloc_unit=128 if number >= 80 else 256,
        regs_per_block=32 * KIB if number in (53, 62) else 64 * KIB,
        register_partitions=2 if number == 60 else 4,
        barriers_per_sm=blocks * (2 if number in (90, 100) else 1) if number >= 90 else None,
        smem_per_block_oversized=334_848 if number == 107 else None,
        tensor_memory_columns={100: 512, 103: 512, 107: 576, 110: 512}.get(number, 0),
        provisional=number == 88,
    )


_UP_TO_96 = (0, 8, 16, 32, 64, 96)
_UP_TO_100 = (0, 8, 16, 32, 64, 100)
_UP_TO_164 = (*_UP_TO_100, 132, 164)
_UP_TO_228 = (*_UP_TO_164, 196, 228)

# From the CUDA Programming Guide, CCCL's arch_traits.h, Nsight Compute and cuda_occupancy.h 13.5;
# docs/devices.md lists where they disagree.
ARCHITECTURES: Mapping[str, Device] = MappingProxyType(
    {
        device.name: device
        for device in (
            _architecture(50, "Maxwell", 64, 32, (64,)),
            _architecture(52, "Maxwell", 64, 32, (96,)),
            _architecture(53, "Maxwell", 64, 32, (64,)),
            _architecture(60, "Pascal", 64, 32, (64,)),
            _architecture(61, "Pascal", 64, 32, (96,)),
            _architecture(62, "Pascal", 64, 32, (64,)),
            _architecture(70, "Volta", 64, 32, _UP_TO_96),
            _architecture(72, "Volta", 64, 32, _UP_TO_96),
            _architecture(75, "Turing", 32, 16, (32, 64)),
            _architecture(80, "Ampere", 64, 32, _UP_TO_164),
            _architecture(86, "Ampere", 48, 16, _UP_TO_100),
            _architecture(87, "Ampere", 48, 16, _UP_TO_164),
            _architecture(88, "Ampere", 48, 16, _UP_TO_100),
            _architecture(89, "Ada", 48, 24, _UP_TO_100),
            _architecture(90, "Hopper", 64, 32, _UP_TO_228),
            _architecture(100, "Blackwell", 64, 32, _UP_TO_228),
            _architecture(103, "Blackwell", 64, 32, _UP_TO_228),
            _architecture(107, None, 32, 16, _UP_TO_228),
            _architecture(110, "Blackwell", 48, 24, _UP_TO_228),
            _architecture(120, "Blackwell", 48, 24, _UP_TO_100),
            _architecture(121, "Blackwell", 48, 24, _UP_TO_100),
        )
    }
)

# docs/devices.md links to each source.
_CORES = "gpu-specs: CUDA cores over cores per SM"
_NSIGHT = "a published Nsight Compute report"
_RESOURCES = "GPU-Resources table"
_WHITEPAPER = "NVIDIA's RTX Blackwell whitepapers"
_XLA = "OpenXLA's recorded device properties"
_DATABASE = "RightNow GPU database"
_QUERIED = "published device queries"

# Pairs of SMs in each GPC, as SemiAnalysis's InferenceX measured them on one board of each kind.
_SM_PAIRS_PER_GPC = {
    **dict.fromkeys(("H100", "H200"), (9, 9, 8, 8, 8, 8, 8, 4, 1, 1, 1, 1)),
    **dict.fromkeys(("B200", "B300"), (10, 10, 10, 9, 9, 9, 9, 5, 1, 1, 1)),
    "GB200": (10, 10, 10, 10, 10, 9, 9, 6, 1, 1),
}


def _gpu(name: str, arch: str, sms: int, source: str) -> Device:
    gpcs = tuple(2 * pairs for pairs in _SM_PAIRS_PER_GPC.get(name, ())) or None
    return replace(
        ARCHITECTURES[arch], gpu=name, sm_count=sms, sm_count_source=source, sms_per_gpc=gpcs
    )


GPUS: Mapping[str, Device] = MappingProxyType(
    {
        gpu: _gpu(gpu, arch, sms, source)
        for gpu, arch, sms, source in (
            ("P100", "sm_60", 56, _RESOURCES),
            ("V100", "sm_70", 80, _CORES),
            ("T4", "sm_75", 40, _CORES),
            ("RTX 2080 Ti", "sm_75", 68, _DATABASE),
            ("A100", "sm_80", 108, _NSIGHT),
            ("A800", "sm_80", 108, _NSIGHT),
            ("A30", "sm_80", 56, _DATABASE),
            ("A10", "sm_86", 72, _CORES),
            ("A10G", "sm_86", 80, _QUERIED),
            ("A40", "sm_86", 84, _DATABASE),
            ("RTX A4000", "sm_86", 48, _DATABASE),
            ("RTX A5000", "sm_86", 64, _DATABASE),
            ("RTX A6000", "sm_86", 84, _WHITEPAPER),
            ("RTX 3060", "sm_86", 28, _DATABASE),
            ("RTX 3070", "sm_86", 46, _DATABASE),
            ("RTX 3080", "sm_86", 68, _DATABASE),
            ("RTX 3090", "sm_86", 82, _WHITEPAPER),
            ("L4", "sm_89", 58, _CORES),
            ("L20", "sm_89", 92, _DATABASE),
            ("L40", "sm_89", 142, _DATABASE),
            ("L40S", "sm_89", 142, _CORES),
            ("RTX 6000 Ada", "sm_89", 142, _WHITEPAPER),
            ("RTX 4060", "sm_89", 24, _DATABASE),
            ("RTX 4070", "sm_89", 46, _DATABASE),
            ("RTX 4080", "sm_89", 76, _DATABASE),
            ("RTX 4090", "sm_89", 128, _WHITEPAPER),
            ("H100", "sm_90", 132, _NSIGHT),
            ("H100 PCIe", "sm_90", 114, _CORES),
            ("H100 NVL", "sm_90", 132, _DATABASE),
            ("H800", "sm_90", 132, _DATABASE),
            ("H800 PCIe", "sm_90", 114, _DATABASE),
            ("H20", "sm_90", 78, _NSIGHT),
            ("H200", "sm_90", 132, _RESOURCES),
            ("H200 NVL", "sm_90", 132, _DATABASE),
            ("GH200", "sm_90", 132, _QUERIED),
            ("B200", "sm_100", 148, _XLA),
            ("GB200", "sm_100", 152, _XLA),
            ("B300", "sm_103", 148, _XLA),
            ("GB300", "sm_103", 152, _XLA),
            ("VR NVL72", "sm_107", 212, _XLA),
            ("RTX 5050", "sm_120", 20, _DATABASE),
            ("RTX 5050 Laptop", "sm_120", 20, _DATABASE),
            ("RTX 5060", "sm_120", 30, _DATABASE),
            ("RTX 5060 Laptop", "sm_120", 26, _DATABASE),
            ("RTX 5060 Ti", "sm_120", 36, _DATABASE),
            ("RTX 5070", "sm_120", 48, _DATABASE),
            ("RTX 5070 Laptop", "sm_120", 36, _DATABASE),
            ("RTX 5070 Ti", "sm_120", 70, _DATABASE),
            ("RTX 5070 Ti Laptop", "sm_120", 46, _DATABASE),
            ("RTX 5080", "sm_120", 84, _DATABASE),
            ("RTX 5080 Laptop", "sm_120", 60, _DATABASE),
            ("RTX 5090", "sm_120", 170, _WHITEPAPER),
            ("RTX 5090 D", "sm_120", 170, _DATABASE),
            ("RTX 5090 Laptop", "sm_120", 82, "a user's report"),
            ("RTX PRO 6000", "sm_120", 188, _WHITEPAPER),
            ("GB10", "sm_121", 48, _QUERIED),
        )
    }
)

# The parts of a name from nvidia-smi that say nothing about the SMs.
_TRIMMINGS = re.compile(
    r"nvidia|geforce|tesla|generation|\bgpu\b|sxm[0-9]?|hbm[0-9]e?|\b[0-9]+gb?\b|\bac\b|-3e\b"
    r"|blackwell( max-q)?( (workstation|server))?( edition)?"
)
# What may follow a GPU's name without making it one of another architecture.
_SAME_ARCHITECTURE = re.compile(r"(ti|super|d|laptop|mobile|maxq|nvl|pcie|mig.*)+")


def _gpu_key(name: str) -> str:
    return re.sub(r"[\s_-]|rtx", "", _TRIMMINGS.sub("", name.lower()))


_GPU_BY_KEY = {_gpu_key(name): device for name, device in GPUS.items()} | {
    f"{name.lower()}pcie": GPUS[name] for name in ("P100", "V100", "A100", "A800")
}
_GPU_BY_KEY |= {"dgxspark": GPUS["GB10"], "5090dv2": GPUS["RTX 5090 D"]}


def find_device(name: str) -> Device:
    """Look up an architecture (`sm_90`, `9.0`, `sm_90a`) or a GPU (`H100`, `RTX 4090`).

    Raises RuleError, with the rule `unknown-device`, for any other name.
    """
    if gpu := _GPU_BY_KEY.get(_gpu_key(name)):
        return gpu
    with suppress(RuleError):
        if device := device_for(Arch.parse(name)):
            return device
    raise RuleError(
        "unknown-device",
        f"unknown architecture or GPU {name!r}; {_nearest(name)}",
    )


def device_for(arch: Arch) -> Device | None:
    """The device that a target names, or None if there is no such target."""
    device = ARCHITECTURES.get(f"sm_{arch.number}")
    first_with_suffix = {"": 0, "a": 90, "f": 100}[arch.suffix]
    return replace(device, arch=arch) if device and arch.number >= first_with_suffix else None


def _nearest(name: str) -> str:
    """Spelling is no guide: an A1000 is not of the A100's architecture, nor a T400 of the A40's."""
    with suppress(RuleError):
        arch = Arch.parse(name)
        family = [device for device in ARCHITECTURES.values() if device.arch.major == arch.major]
        if not family:
            return "it may be newer than this gputool"
        return f"the nearest is {min(family, key=lambda d: abs(d.arch.number - arch.number)).name}"
    key, way_out = _gpu_key(name), "for a GPU that is not listed, give its architecture"
    for known, gpu in _GPU_BY_KEY.items():
        if key.startswith(known) and _SAME_ARCHITECTURE.fullmatch(key, len(known)):
            return f"the nearest is {gpu.full_name}; {way_out}"
    return way_out
