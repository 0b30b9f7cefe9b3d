"""The device code that a program hands over: the PTX to run, and each kernel's real figures."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from gputool_core.binary.cuda.fatbin import FATBIN_MAGIC, HEADER
from gputool_core.binary.elf import ELF_MAGIC
from gputool_core.binary.image import Image, Kind
from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError
from gputool_core.cuda_runs.host_memory import HostMemory
from gputool_core.cuda_runs.structs import struct
from gputool_core.devices import Device
from gputool_core.errors import InputError, option
from gputool_core.inputs.contents import Contents, read_contents
from gputool_core.inputs.ptx_images import ptx_modules
from gputool_core.names import listed, short_name
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources import KernelResources
from gputool_core.resources.from_images import image_variants
from gputool_core.resources.from_ptx import RegisterOptions, collect_resources
from gputool_core.resources.selection import Choice
from gputool_core.resources.variant import ptx_variants

_WRAPPER = struct("__fatBinC_Wrapper_t", "int magic version; pointer data filename_or_fatbins")
_WRAPPER_MAGIC, _LINKED_VERSION = 0x466243B1, 2  # fatbinary_section.h
_LAST_LOC = re.compile(r"\.loc\s[^\n]*\n(?!\s*\.loc\s)")
_FILE_AND_LINE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)")
_MANAGED = re.compile(r"\.attribute\(\.managed\)[^;=\[]*\s([\w$]+)\s*[;=\[]")
_PTXAS = RegisterOptions()


class DeviceCode:
    """Processes that load the same bytes share it, and so what the emulator has compiled."""

    def __init__(self, files: Sequence[bytes], gpu: Device) -> None:
        """The first file is what the driver would load. Any others were linked to make it."""
        self._gpu = gpu
        try:
            self._files = [read_contents(data, "the program's device code") for data in files]
        except InputError as error:
            raise CudaError(Code.InvalidKernelImage, error.message) from None
        self._figures: dict[str, KernelResources] = {}

    @cached_property
    def modules(self) -> tuple[PtxModule, ...]:
        """Of each fatbin, the PTX that the GPU would take."""
        best: dict[tuple[int, str], Image] = {}
        for number, file in enumerate(self._files[1:] or self._files):
            for image in _by_preference(file.images, Kind.PTX):
                if image.arch and image.arch.ptx_runs_on(self._gpu.arch):
                    best[number, image.fatbin or image.name] = image
        try:
            return tuple(module for image in best.values() for module in ptx_modules(image))
        except InputError as error:
            raise RefusalError(f"the program's PTX cannot be read: {error}") from None

    def source_lines(self) -> Iterator[tuple[str, int]]:
        """Those that have an instruction, or into which one is inlined."""
        for module in self.modules:
            for directive in _LAST_LOC.findall(module.text):
                for file, line in _FILE_AND_LINE.findall(directive):
                    if int(line) and int(file) in module.files:
                        yield module.files[int(file)], int(line)

    def managed_symbols(self) -> list[str]:
        return list(dict.fromkeys(s for item in self.modules for s in _MANAGED.findall(item.text)))

    def home(self, symbol: str) -> PtxModule | None:
        return next((module for module in self.modules if symbol in module.kernels), None)

    def figures(self, symbol: str) -> KernelResources:
        """From the cubin that the GPU would run, or else from ptxas, as the driver would."""
        if symbol not in self._figures:
            self._figures[symbol] = self._in_cubin.get(symbol) or self._assembled(symbol)
        return self._figures[symbol]

    def has_machine_code(self, symbol: str) -> bool:
        return symbol in self._in_cubin

    def check_target(self, symbol: str, home: PtxModule) -> str | None:
        """The GPU would run a cubin, which `__CUDA_ARCH__` may have made other code than the PTX.

        Raises RefusalError where that is its purpose, and returns a note where it may be so.
        """
        built = self._cubin and self._cubin.arch
        if not built or built.preference <= home.target.preference:
            return None
        if built.suffix:
            raise self.without_ptx(symbol)
        return f"PTX for {home.target} ran where the GPU would take a cubin for {built}."

    def without_ptx(self, symbol: str | None = None) -> RefusalError:
        what = f"`{short_name(symbol)}`" if symbol else "the module"
        images = [image for file in self._files for image in file.images]
        targets = sorted({image.arch for image in images if image.arch})
        number = f"{(self._cubin and self._cubin.arch) or self._gpu.arch}".removeprefix("sm_")
        flags = f"rebuild it with -gencode arch=compute_{number},code=compute_{number}"
        if any(image.kind is Kind.LTO_IR for image in images):
            flags += ", and without -dlto"
        if self._cubin or not targets:
            return RefusalError(f"{what} has no PTX for sm_{number}", flags)
        built = listed(list(map(str, targets)))
        message = f"{self._gpu.full_name} cannot run {what}, which is built for {built}"
        return RefusalError(message, f"give {option('arch', targets[-1])}, or {flags}")

    @cached_property
    def _cubin(self) -> Image | None:
        cubins = _by_preference(self._files[0].images, Kind.CUBIN)
        fitting = [item for item in cubins if item.arch and item.arch.cubin_runs_on(self._gpu.arch)]
        return fitting[-1] if fitting else None

    @cached_property
    def _in_cubin(self) -> dict[str, KernelResources]:
        contents: Contents = self._files[0]
        variants = image_variants(self._cubin, contents) if self._cubin else ()
        return {item.name: item.code for item in variants if isinstance(item.code, KernelResources)}

    def _assembled(self, symbol: str) -> KernelResources:
        variant = next(item for item in ptx_variants(self.modules) if item.name == symbol)
        try:
            return collect_resources([Choice(variant, self._gpu)], _PTXAS)[0]
        except InputError as error:
            raise CudaError(Code.InvalidPtx, str(error)) from None


device_code = lru_cache(maxsize=32)(DeviceCode)


def read_image(host: HostMemory, address: int) -> tuple[bytes, ...]:
    """The files of `DeviceCode`, for a fatbin, its wrapper or PTX in the process's memory."""
    start = host.read(address, 4)
    if start == ELF_MAGIC:
        fix = "load its PTX instead; from NVRTC, that is nvrtcGetPTX with a compute_XX target"
        raise RefusalError("the program loads a cubin, which has no PTX to run", fix)
    if start == FATBIN_MAGIC:
        return (_read_fatbin(host, address),)
    if int.from_bytes(start, "little") != _WRAPPER_MAGIC:
        return (host.read_string(address),)
    wrapper = host.read_struct(_WRAPPER, address)
    files = [_read_fatbin(host, wrapper.data)]
    # With -rdc, only the fatbins that went into the link have PTX. A null pointer ends their list.
    while wrapper.version == _LINKED_VERSION and (
        unlinked := host.read_words(wrapper.filename_or_fatbins + 8 * (len(files) - 1), 1)[0]
    ):
        files.append(_read_fatbin(host, unlinked))
    return tuple(files)


def _read_fatbin(host: HostMemory, address: int) -> bytes:
    _, _, header_size, size = HEADER.unpack(host.read(address, HEADER.size))
    host.probe(address, header_size + size)
    return host.read(address, header_size + size)


def _by_preference(images: Iterable[Image], kind: Kind) -> list[Image]:
    """The best comes last."""
    of_kind = (image for image in images if image.kind is kind)
    return sorted(of_kind, key=lambda image: image.arch.preference if image.arch else (0, 0))
