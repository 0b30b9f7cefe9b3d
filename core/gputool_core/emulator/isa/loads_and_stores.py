"""`ld` and `st`, in every state space (PTX ISA, sections 9.7.9.8 to 9.7.9.11)."""

from typing import Any

from gputool_core.emulator.ir.operands import ParameterWord, Rows, Value
from gputool_core.emulator.ir.ops import Mode, Scope, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import B64, Decoder, Place, type_named
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.frames import parameter_rows, read_part, write_part
from gputool_core.emulator.isa.memory_ops import emit_access
from gputool_core.emulator.isa.moves import pack, unpack
from gputool_core.emulator.machine.state import WIDEST_ACCESS
from gputool_core.ptx.operands import Address, Name
from gputool_core.ptx.syntax import Variable
from gputool_core.ptx.types import Type

SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER, "gpu": Scope.GRID, "sys": Scope.GRID}
ORDERINGS = {"acquire": Mode.ACQUIRES, "release": Mode.RELEASES}
ORDERINGS["acq_rel"] = Mode.ACQUIRES | Mode.RELEASES
_CACHE_HINTS = ("L1::", "L2::", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
_PARAMETER_SPACES = ("param", "param::entry", "param::func")


def ordering(decoder: Decoder, *, is_atomic: bool = False) -> tuple[Mode, Scope]:
    """Take the modifiers of the memory model."""
    semantics = decoder.take("volatile", "relaxed", *ORDERINGS)
    decoder.ignore("weak", "mmio")
    if not semantics and not is_atomic:
        return Mode.READ, Scope.GRID
    scope = SCOPES[decoder.take(*SCOPES) or "gpu"]
    mode = Mode.STRONG | {**ORDERINGS, "volatile": Mode.VOLATILE}.get(semantics or "", Mode.READ)
    decoder.needs(Feature.RELEASES if mode & Mode.RELEASES else Feature.NONE)
    decoder.needs(Feature.NARROW_SCOPES if scope < Scope.GRID else Feature.NONE)
    return mode, scope


def access_shape(decoder: Decoder) -> tuple[int, Type, Type]:
    """Take the vector length and type, and return them with the type of the whole."""
    length = int((decoder.take("v2", "v4", "v8") or "v1")[1:])
    kind = decoder.type("bsuf", (8, 16, 32, 64, 128))
    if length * kind.size > WIDEST_ACCESS:
        decoder.refuse()
    return length, kind, type_named(f"b{length * kind.bits}")


def _place(decoder: Decoder, index: int) -> Place:
    name = decoder.take("const", *_PARAMETER_SPACES)
    if name and name != "const" and not decoder.context.defined.function.is_kernel:
        return decoder.place(decoder.operand(index), Space.LOCAL)
    place = decoder.place(decoder.operand(index), Space.GLOBAL if name else decoder.space())
    if name and place.space == Space.GLOBAL and place.rows[0] < 0:  # It is in a register.
        return place._replace(rows=decoder.lengthened(Value(place.rows, B64), name).rows)
    return place


def _parameter_value(decoder: Decoder, size: int) -> Value | None:
    """What a load of a parameter gives, where that takes no access to memory."""
    if found := parameter_rows(decoder, decoder.operand(1), size):
        return read_part(decoder, *found, size)
    match decoder.operand(1):
        case Address(Name(Variable() as variable), offset) if not offset % size:
            function = decoder.context.defined.function
            is_parameter = function.is_kernel and variable in function.parameters
            if is_parameter and 0 <= offset <= (variable.size or 0) - size:
                starts = range(offset, offset + size, 4)
                keys = (ParameterWord(variable, start, min(size, 4)) for start in starts)
                return Value(tuple(map(decoder.storage.constant, keys)), type_named(f"b{8 * size}"))
    return None


def result_values(decoder: Decoder, length: int, kind: Type) -> tuple[list[Value], Rows | None]:
    """The registers of operand 0, and their rows if those take the bytes as memory has them."""
    results = [decoder.result(item, kind) for item in decoder.items(decoder.operand(0), length)]
    rows = tuple(row for result in results for row in result.rows)
    fits = 32 * len(rows) == length * kind.bits or (len(rows) == 1 and kind.kind != "s")
    if not fits and kind.bits > 64:
        decoder.refuse()
    return results, rows if fits else None


@instruction("ld", "ldu")
def _load(decoder: Decoder) -> None:
    length, kind, whole = access_shape(decoder)
    (results, rows), (mode, scope) = result_values(decoder, length, kind), ordering(decoder)
    mode |= Mode.OBSERVES if mode else Mode.READ
    mode |= Mode.NONCOHERENT if decoder.has("nc") else Mode.READ
    decoder.ignore(*_CACHE_HINTS)
    if loaded := _parameter_value(decoder, whole.size):
        decoder.ignore(*_PARAMETER_SPACES)
        decoder.copy_rows(rows or (), loaded.rows)
    else:
        place, loaded = _place(decoder, 1), Value(rows, whole) if rows else decoder.temporary(whole)
        memory = place.reference(whole.size, mode, scope=scope, element_bytes=kind.size)
        emit_access(decoder, loaded.rows, memory)
    if not rows:
        unpack(decoder, results, loaded)


def packed_rows(decoder: Decoder, index: int, length: int, kind: Type) -> Rows:
    """The rows that hold an operand as it lies in memory."""
    items = decoder.items(decoder.operand(index), length)
    if length == 1 or kind.bits >= 32:
        return decoder.rows(items, kind)
    whole = decoder.temporary(type_named(f"b{length * kind.bits}"))
    pack(decoder, whole, [decoder.source(item, kind) for item in items])
    return whole.rows


@instruction("st")
def _store(decoder: Decoder) -> None:
    (length, kind, whole), (mode, scope) = access_shape(decoder), ordering(decoder)
    decoder.ignore(*_CACHE_HINTS)
    if found := parameter_rows(decoder, decoder.operand(0), whole.size):
        decoder.ignore(*_PARAMETER_SPACES)
        write_part(decoder, *found, whole.size, packed_rows(decoder, 1, length, kind))
        return
    place, items = _place(decoder, 0), decoder.items(decoder.operand(1), length)
    fields: dict[str, Any] = {"mode": mode | Mode.WRITE, "scope": scope, "element_bytes": kind.size}
    if Name("_") not in items:
        rows = packed_rows(decoder, 1, length, kind)
        emit_access(decoder, rows, place.reference(whole.size, **fields))
        return
    for index, item in enumerate(items):
        if item != Name("_"):
            part = place._replace(offset=place.offset + index * kind.size)
            emit_access(decoder, decoder.rows([item], kind), part.reference(kind.size, **fields))
