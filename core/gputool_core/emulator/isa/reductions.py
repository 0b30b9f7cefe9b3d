"""What atomics and reducing copies do to one element of memory."""

from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import as_bits, as_float, single_as_float, single_bits
from gputool_core.ptx.types import Type
from gputool_core.tma.reductions import ADD, KINDS, OPERATIONS, REPLACE, UNSIGNED, combine

_F32, _F64 = KINDS["f32"], 52


class Reduction(Record):
    operation: int  # As `tma.reductions` numbers them. An exchange is REPLACE.
    number_kind: int  # Likewise.
    element_bytes: int

    @classmethod
    def of(cls, name: str, kind: Type) -> "Reduction":
        return cls(
            operation=OPERATIONS.get(name, REPLACE),
            number_kind=_F64 if kind.element == "f64" else KINDS.get(kind.element, UNSIGNED),
            element_bytes=min(kind.element_bits // 8, 8),
        )

    def result(self, old: int, new: int, is_global: bool) -> int:
        """Its bits above the element's size are to be dropped."""
        if self.operation == ADD and self.number_kind <= UNSIGNED:
            return old + new
        return _reduce(self, old, new, is_global)


def _flushed(bits: int, is_global: bool) -> int:
    """f32 loses its subnormals in global memory, but not in shared."""
    return bits if bits & 0x7F800000 or not is_global else bits & 0x80000000


@routine
def _reduce(reduction: Reduction, old: int, new: int, is_global: bool) -> int:
    if reduction.operation == REPLACE:
        return new
    if reduction.number_kind == _F64:
        return as_bits(as_float(old) + as_float(new))
    if reduction.number_kind == _F32 and reduction.operation == ADD:
        total = single_as_float(_flushed(old, is_global)) + single_as_float(
            _flushed(new, is_global)
        )
        return 0x7FFFFFFF if total != total else _flushed(single_bits(total), is_global)
    return combine(
        reduction.operation, reduction.number_kind, 8 * reduction.element_bytes, old, new
    )
