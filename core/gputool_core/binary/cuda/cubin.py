"""A cubin: its target, the tools that built it, its sections and its kernels' figures."""

import re
from collections import defaultdict
from functools import cached_property
from struct import Struct
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.cuda import attributes
from gputool_core.binary.elf import EM_CUDA, ET_EXEC, SHN_XINDEX, SHT_NOBITS, Elf, Section
from gputool_core.binary.region import Region, decode_name
from gputool_core.binary.storage import Bytes

RESERVED_SMEM = 1024  # From sm_90 on, a linked cubin counts the driver's share as the kernel's.

_SHT_SYMTAB = 2
_SHT_SYMTAB_SHNDX = 18
SHT_CUDA_INFO = 0x70000000
_SHT_CUDA_SHARED = 0x7000000A
# Shared memory, and the global and local memory of relocatable code, take no room in the file.
_WITHOUT_BYTES = frozenset({SHT_NOBITS, _SHT_CUDA_SHARED, 0x70000007, 0x70000009, 0x70000015})
_STT_FUNC = 2
_STO_ENTRY = 0x10
_UNKNOWN_STACK = 0xFFFFFFFF
_DYNAMIC_SMEM_ALIGNMENT = 16

_SYMBOL_32, _SYMBOL_64 = Struct("<I8xBBH"), Struct("<IBBH16x")
_WORD, _PAIR = Struct("<I"), Struct("<II")
_RELEASE = re.compile(rb"release [0-9.]+, V([0-9.]{1,20})")
_FAMILY_TARGET = re.compile(rb"-arch sm_[0-9]+f\b")

_PER_MODULE = attributes.AttributeReader(attributes.REGISTERS, attributes.FRAME, attributes.STACK)
_COMPATIBILITY = attributes.AttributeReader(attributes.ARCH_SPECIFIC)


class Kernel(NamedTuple):
    """Sizes are bytes, and None is unknown."""

    name: str
    registers: int | None
    static_smem: int  # Without the reserve.
    reserved_smem: int  # What cuobjdump's SHARED adds to `static_smem`.
    barriers: int
    stack: int | None
    code_size: int
    code_offset: int
    uses_dynamic_smem: bool | None  # A cubin can show that there is none, never that there is.
    launch: attributes.LaunchAttributes
    awaits_linking: bool  # Then the figures leave out its callees'.


class CubinSection(NamedTuple):
    name: str
    file_size: int
    size: int
    flags: int


class Cubin:
    def __init__(self, data: Bytes, source: str) -> None:
        self.elf = Elf(data if isinstance(data, Region) else Region(data, source))
        if self.elf.machine != EM_CUDA:
            raise self.elf.region.error(18, f"not a cubin: its ELF machine is {self.elf.machine}")
        self.relocatable = self.elf.type != ET_EXEC  # `nvcc -ewp` gives a type of its own.
        # The layout follows the ABI, not the GPU: CUDA 13 writes ABI 8 for every target.
        self._is_old_abi = self.elf.abi_version < 8
        self._number = (self.elf.flags if self._is_old_abi else self.elf.flags >> 8) & 0xFF

    @cached_property
    def arch(self) -> Arch:
        """The target. Only a note records an `f` suffix, so prefer a fatbin's label."""
        specific = bool(self.elf.flags & (0x800 if self._is_old_abi else 0x8))
        if compatibility := self.elf.find(".nv.compat"):
            records = _COMPATIBILITY.read(self.elf, compatibility)
            specific |= any(value.startswith(b"\x01") for _, value in records)
        family = _FAMILY_TARGET.search(self._tool_notes)
        return Arch(self._number, "a" if specific else "f" if family else "")

    @property
    def toolkit(self) -> str | None:
        """The release that built it, such as 13.0.88; ABI 7 records only 11.8."""
        if release := _RELEASE.search(self._tool_notes):
            return release[1].decode()
        version = self.elf.version
        return f"{version // 10}.{version % 10}" if self._is_old_abi and version > 1 else None

    def section_bytes(self, name: str) -> bytes:
        section = self.elf.find(name)
        return self.elf.contents(section)[:] if section else b""

    def sections(self) -> list[CubinSection]:
        return [
            CubinSection(
                name,
                0 if section.type in _WITHOUT_BYTES else len(self.elf.contents(section)),
                section.size,
                section.flags,
            )
            for name, section in self.elf.named(self.elf.sections[1:])
        ]

    def debug_size(self) -> int:
        """The bytes that -lineinfo or -G added. Sections that share their bytes count once."""
        if b"debug_line" not in self.elf.section_names:
            return 0
        named = self.elf.named(self.elf.sections[1:])
        # Every cubin has .debug_frame.
        added = (s for name, s in named if "debug_" in name and not name.endswith("debug_frame"))
        return sum({section.offset: len(self.elf.contents(section)) for section in added}.values())

    def kernels(self) -> list[Kernel]:
        """The kernels, in the order of the symbol table. Device functions are left out."""
        elf, names = self.elf, self.elf.section_names
        # A kernel's sections name its code section in `info`.
        infos: dict[int, Section] = {}
        shared: dict[int, Section] = {}
        for section in elf.sections:
            if section.type == SHT_CUDA_INFO:
                infos[section.info] = section
            elif section.type in _WITHOUT_BYTES and names.startswith(
                b".nv.shared.", section.name_offset
            ):
                shared[section.info] = section
        registers, stacks = self._figures(infos.get(0))
        functions = self.functions(kernels_only=True)
        to_read = (infos[code] for _, _, code in functions if code in infos)
        elf.check_reuse(sum(section.size for section in to_read), "its kernels' attributes")
        return [
            self._kernel(
                name,
                elf.section_at(code),
                infos.get(code),
                shared.get(code),
                registers.get(symbol),
                stacks.get(symbol),
            )
            for symbol, name, code in functions
        ]

    def is_empty(self) -> bool:
        """Whether it defines no function and no variable, as the stub that nvcc links in."""
        names = self.elf.section_names
        return not any(
            prefix in names for prefix in (b"\0.text.", b"\0.nv.global", b"\0.nv.constant")
        )

    def function_registers(self) -> dict[str, int]:
        """Registers per thread of each function that has a count, device functions included."""
        registers, _ = self._figures(self.elf.find(".nv.info"))
        functions = self.functions(kernels_only=False)
        return {name: registers[symbol] for symbol, name, _ in functions if symbol in registers}

    def calls(self) -> list[tuple[int, int]]:
        """The symbol indices of each caller and callee that lie in different sections."""
        graph = self.section_bytes(".nv.callgraph")
        return list(_PAIR.iter_unpack(graph[: len(graph) - len(graph) % _PAIR.size]))

    @cached_property
    def _tool_notes(self) -> bytes:
        return self.section_bytes(".note.nv.tkinfo")

    def functions(self, kernels_only: bool) -> list[tuple[int, str, int]]:
        """Each defined function's symbol index, name and code section."""
        elf = self.elf
        table = next((section for section in elf.sections if section.type == _SHT_SYMTAB), None)
        if table is None:
            return []
        layout = _SYMBOL_64 if elf.is_64_bit else _SYMBOL_32
        symbols = elf.contents(table)[: table.size - table.size % layout.size]
        names = elf.contents(elf.section_at(table.link))[:]
        entries, name_bytes = [], 0
        for index, (start, info, other, code) in enumerate(layout.iter_unpack(symbols)):
            if info & 0xF == _STT_FUNC and code and (other & _STO_ENTRY or not kernels_only):
                end = names.find(b"\0", start)
                name_bytes += end - start
                if end < 0 or name_bytes > elf.region.size:
                    offset = table.offset + index * layout.size
                    raise elf.region.error(offset, "a function's name is outside its table")
                if code == SHN_XINDEX:
                    (code,) = self._extended_indices.unpack(_WORD, index * 4, "a symbol's section")
                entries.append((index, decode_name(names[start:end]), code))
        return entries

    @cached_property
    def _extended_indices(self) -> Region:
        tables = [section for section in self.elf.sections if section.type == _SHT_SYMTAB_SHNDX]
        return self.elf.contents(tables[0]) if tables else self.elf.region.part(0, 0, "nothing")

    def _figures(self, info: Section | None) -> tuple[dict[int, int], dict[int, int]]:
        """Registers and stack, each by symbol index."""
        found: dict[int, dict[int, int]] = defaultdict(dict)
        for attribute, symbol, value in _PER_MODULE.read_pairs(self.elf, info) if info else ():
            found[attribute][symbol] = value
        stacks = found[attributes.STACK]
        # The linker adds up the stack; before that, it is known only where nothing is called.
        if self.relocatable and (calls := self.calls()):
            callers = {caller for caller, _ in calls}
            frames = found[attributes.FRAME].items()
            stacks = {symbol: size for symbol, size in frames if symbol not in callers} | stacks
        return found[attributes.REGISTERS], stacks

    def _kernel(
        self,
        name: str,
        code: Section,
        info: Section | None,
        shared: Section | None,
        registers: int | None,
        stack: int | None,
    ) -> Kernel:
        self.elf.region.check(code.offset, code.size, "a kernel's code")
        smem = shared.size if shared else 0
        has_reserve = not self.relocatable and self._number >= 90 and smem >= RESERVED_SMEM
        reserved = RESERVED_SMEM if has_reserve else 0
        # Dynamic memory follows the static, so the section exists and is aligned and padded for it.
        may_use_dynamic = self.relocatable or (
            shared is not None
            and shared.alignment >= _DYNAMIC_SMEM_ALIGNMENT
            and smem % _DYNAMIC_SMEM_ALIGNMENT == 0
        )
        launch = attributes.launch_attributes(self.elf, info)
        if registers is None:
            registers = code.info >> 24 or None  # Before sm_90, the code section has the count too.
        old_barriers = code.flags >> 20 & 0x7F if self._is_old_abi else 0
        return Kernel(
            name,
            registers,
            smem - reserved,
            reserved,
            launch.barriers or old_barriers,
            None if stack == _UNKNOWN_STACK else stack,
            code.size,
            code.offset,
            None if may_use_dynamic else False,
            launch,
            self.relocatable,
        )
