"""What a cubin shows of its kernels' spills to local memory.

ptxas marks each spill and refill from release 12.9 on, but not those of a recursive function, whose
stack it may also record as 0. Tests compare the rules here with what `ptxas -v` prints.
"""

from collections import defaultdict
from collections.abc import Iterable
from struct import Struct

from gputool_core.binary.cuda import attributes
from gputool_core.binary.cuda.cubin import SHT_CUDA_INFO, Cubin, Kernel

_ANNOTATIONS, _ANNOTATION = attributes.AttributeReader(attributes.ANNOTATIONS), Struct("<II")
_SPILL_OR_REFILL = 1
_FIRST_ANNOTATING_RELEASE = (12, 9)
_BUILT_IN_ROUTINE = "$__internal"  # Division, square roots and the like, which never recurse.
_INSTRUCTION_BYTES, _FIRST_WITH_THOSE = 16, 70
_STL = (0x87, 1)  # The low nine bits of a store to local memory.


def spill_instructions(cubin: Cubin, kernels: Iterable[Kernel]) -> dict[str, int | None]:
    """Return how many instructions of each kernel spill or refill; None where that is unknown."""
    elf, functions = cubin.elf, cubin.functions(kernels_only=False)
    entries = {name: (symbol, code) for symbol, name, code in cubin.functions(kernels_only=True)}
    infos = {section.info: section for section in elf.sections if section.type == SHT_CUDA_INFO}
    defined = {symbol for symbol, _, _ in functions}
    callers = {caller for caller, callee in cubin.calls() if callee in defined}
    inner_callees: dict[int, int] = defaultdict(int)
    for _, name, code in functions:
        inner_callees[code] += name not in entries and not name.startswith(_BUILT_IN_ROUTINE)
    separate = set(inner_callees) - {code for _, code in entries.values()}
    separate_code_stores = bool(callers) and any(_may_store_locally(cubin, c) for c in separate)
    release = tuple(int(part) for part in (cubin.toolkit or "0").split(".")[:2] if part)

    def count(kernel: Kernel) -> int | None:
        symbol, code = entries[kernel.name]
        if kernel.stack != 0 and code in infos:  # With no stack, what is marked went to shared.
            records = (data for _, data in _ANNOTATIONS.read(elf, infos[code]))
            whole = b"".join(data[: len(data) - len(data) % _ANNOTATION.size] for data in records)
            kinds = [kind for kind, _ in _ANNOTATION.iter_unpack(whole)]
            if marked := kinds.count(_SPILL_OR_REFILL):
                return marked
        if symbol in callers and separate_code_stores:
            return None
        if not inner_callees[code] and (kernel.stack == 0 or release >= _FIRST_ANNOTATING_RELEASE):
            return 0
        return None if _may_store_locally(cubin, code) else 0

    return {kernel.name: count(kernel) for kernel in kernels}


def _may_store_locally(cubin: Cubin, section: int) -> bool:
    if cubin.arch.number < _FIRST_WITH_THOSE:
        return True
    code = cubin.elf.contents(cubin.elf.section_at(section))[:]
    opcodes = zip(code[::_INSTRUCTION_BYTES], code[1::_INSTRUCTION_BYTES], strict=False)
    return any((low, high & 1) == _STL for low, high in opcodes)
