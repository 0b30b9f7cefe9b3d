"""What each kind of `tcgen05.mma` takes (PTX ISA, sections 9.7.16.2, 9.7.16.4 and 9.7.16.10).

Its shape and types come at run time, in the instruction descriptor.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.matrices import Element, element_type
from gputool_core.emulator.isa.sparsity import TCGEN05, UNCONFIRMED_SUMS, Sparsity, sparsity
from gputool_core.emulator.isa.tensor_sums import IntegerSum, Summation, summation
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
# Each kind's K if it is dense, and its operands' types by their codes.
KINDS = {
    "f16": (16, {0: "f16", 1: "bf16"}),
    "tf32": (8, {2: "tf32"}),
    "i8": (32, {0: "u8", 1: "s8"}),
    "f8f6f4": (32, _SMALL_FLOATS),
    "mxf8f6f4": (32, _SMALL_FLOATS),
    "mxf4": (64, {1: "e2m1"}),
    "mxf4nvf4": (64, {1: "e2m1"}),
}
_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e2m3": 6, "e3m2": 6, "e2m1": 4}
_UNCONFIRMED_METADATA = "sparsity metadata for 64 rows lies in the lanes of those rows of D"
_ATOM32 = 1  # The code of the 128-byte swizzle with 32-byte atoms.
_F16, _F32, _S32, _SATURATED = range(4)  # The codes of results, and one more.

_HAS = "{op} has the instruction descriptor {bits:#010x}, "
_BAD_SHAPE = Cause(
    "tensor-memory",
    _HAS + "whose M or N it cannot take",
    "give each block 64 or 128 rows, and make N a multiple of 8 for each block, up to 256; "
    "i8 and a transposed 8-bit B need multiples of 16, and a scaled sparse A 128 rows",
)
_BAD_STATIONARY_SHAPE = Cause(
    "tensor-memory",
    _HAS + "whose M or N a .ws cannot take",
    "make M 32, 64 or 128, and N 64 or 128, or 256 if A is dense",
)
_BAD_SELECTOR = Cause(
    "tensor-memory", _HAS + "whose sparsity selector is not 0", "use 0 for an 8-bit kind"
)
_BAD_TYPES = Cause("tensor-memory", _HAS + "whose types its kind cannot take")
_BAD_SCALE_ID = Cause(
    "tensor-memory",
    _HAS + "whose scale factor ID is not aligned",
    "use a multiple of the number of factors in a row",
)
_BAD_NEGATION = Cause("tensor-memory", _HAS + "but cannot negate integers")
_BAD_TRANSPOSE = Cause(
    "tensor-memory",
    _HAS + "but cannot transpose that operand",
    "keep 4-bit kinds and an A in tensor memory K-major; to transpose tf32, and only tf32, "
    "use the 128-byte swizzle with 32-byte atoms",
)
_OTHER_SPARSITY = unsupported(
    "{op} and its instruction descriptor differ on whether A is sparse, which is not emulated"
)
_K_96 = unsupported("{op} has K = 96, which is not emulated")


class Kind(Record):
    """What the instruction's modifiers say."""

    k: int  # The values that are stored of a row of A.
    scales: int  # For each row; 0 without block scaling.
    is_weight_stationary: bool
    sparsity: Sparsity | None
    in_shared: tuple[Element, ...]  # By the type's code; null for one that it lacks.
    in_tensor_memory: tuple[Element, ...]
    results: tuple[Element, ...]  # Likewise.
    rules: tuple[Summation, ...]
    scale_types: tuple[Element, ...]
    code_type: Element  # Of sparsity metadata.

    def b_k(self) -> int:
        return 2 * self.k if self.sparsity else self.k

    def has_wide_elements(self) -> bool:
        """Whether they have 16 or 32 bits."""
        return self.k <= 16


def take_kind(decoder: Decoder) -> Kind:
    name = decoder.require(*(f"kind::{name}" for name in KINDS)).removeprefix("kind::")
    (k, types), scales, is_sparse = KINDS[name], 0, decoder.has("sp")
    if name.startswith("mx"):
        decoder.require("block_scale")
        size = decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32")
        scales = 4 if size in ("scale_vec::4X", "block16") else k // 32
    if is_sparse:
        decoder.unconfirmed += [_UNCONFIRMED_METADATA, *[UNCONFIRMED_SUMS] * (name != "i8")]
    rules: dict[int, Summation] = {}
    if name == "i8":
        rules = {_S32: IntegerSum(group=k), _SATURATED: IntegerSum(group=k, saturates=True)}
    else:
        for code in (_F16, _F32) if name in ("f16", "f8f6f4") else (_F32,):
            result = "f32" if code else "f16"
            rules[code], doubt = summation(decoder.context.arch, name, 256 // k, result, k)
        decoder.unconfirmed.append(doubt or "tcgen05.mma rounds its sums as mma.sync was seen to")
    in_shared = {code: element_type(kind, _BITS.get(kind, 8)) for code, kind in types.items()}
    in_cells = {code: element_type(kind, 256 // k) for code, kind in types.items()}
    results = {code: element_type(rule.result, 32 if code else 16) for code, rule in rules.items()}
    return Kind(
        k=k,
        scales=scales,
        is_weight_stationary=decoder.has("ws"),
        sparsity=sparsity(256 // k, TCGEN05) if is_sparse else None,
        in_shared=_by_code(in_shared),
        in_tensor_memory=_by_code(in_cells),
        results=_by_code(results),
        rules=_by_code(rules),
        scale_types=(element_type("ue4m3", 8), element_type("ue8m0", 8)),
        code_type=element_type("u4", 4),
    )


def _by_code(items: Mapping[int, Any]) -> tuple[Any, ...]:
    return tuple(map(items.get, range(8)))


class Descriptor(Struct):
    """The fields of an instruction descriptor. Those of A come before those of B."""

    bits: int
    rows: int  # Of D in each block.
    n: int
    groups: int  # Of lanes, among which N is divided.
    selector: int  # The column of the metadata, from its address.
    result: int
    types: Annotated[I64, 2]
    negates: Annotated[I64, 2]
    transposes: Annotated[I64, 2]
    scale_ids: Annotated[I64, 2]
    scale_type: int

    def columns(self) -> int:
        """Those of D in tensor memory."""
        return self.n // self.groups

    def is_half(self) -> bool:
        """Whether D has only 16 of every 32 lanes."""
        return self.rows * self.groups == 64

    def decode(self, bits: int, kind: Kind, blocks: int) -> None:
        self.bits, self.n, self.scale_type = bits, (bits >> 17 & 63) * 8, bits >> 23 & 1
        self.rows = (bits >> 24 & (24 if kind.scales else 31)) * 16 // blocks
        is_divided = kind.is_weight_stationary or (blocks == 2 and not kind.sparsity)
        self.groups = 128 // self.rows if is_divided and self.rows in (32, 64) else 1
        self.selector = bits & 3 if kind.sparsity and not kind.scales else 0
        self.result = _F32 if kind.scales else _SATURATED if bits & 0x38 == 0x28 else bits >> 4 & 3
        self.scale_ids[0], self.scale_ids[1] = bits >> 29 & 3, bits >> 4 & 3
        for side in (0, 1):
            self.types[side] = bits >> 7 + 3 * side & 7
            self.negates[side], self.transposes[side] = bits >> 13 + side & 1, bits >> 15 + side & 1


def _has_types(kind: Kind, given: Descriptor) -> bool:
    a, b, result = given.types[0], given.types[1], given.bits >> 4 & 3
    if not (kind.in_shared[a] and kind.in_shared[b]):
        return False
    if kind.scales:  # ue4m3 scales only blocks of 16.
        return kind.scales == 4 or given.scale_type != 0
    is_bf16 = kind.k == 16 and a | b != 0
    return result < _SATURATED and bool(kind.results[result]) and not (is_bf16 and result == _F16)


def _has_shape(kind: Kind, given: Descriptor, blocks: int) -> bool:
    rows, n, is_integer = given.rows, given.n, bool(kind.results[_S32])
    if kind.is_weight_stationary:
        return rows in (32, 64, 128) and (n in (64, 128) or (n == 256 and not kind.sparsity))
    is_coarse = (is_integer and (n > 32 or blocks == 2)) or (given.transposes[1] and kind.k == 32)
    has_rows = rows == 128 or (rows == 64 and not (kind.scales and kind.sparsity))
    return has_rows and 0 < n <= 256 and not n % (blocks * (16 if is_coarse else 8))


def _can_transpose(kind: Kind, swizzle: int) -> bool:
    """`swizzle` is negative for an operand in tensor memory."""
    return swizzle >= 0 and kind.k != 64 and (swizzle == _ATOM32) == (kind.k == 8)


@routine
def is_allowed(
    warp: Warp,
    op: Op,
    lanes: int,
    kind: Kind,
    given: Descriptor,
    blocks: int,
    a_swizzle: int,
    b_swizzle: int,
) -> bool:
    """If the ISA rules the descriptor out, the run stops."""
    bits, is_integer = given.bits, bool(kind.results[_S32])
    if bool(bits & 4) != bool(kind.sparsity):
        halt(warp, op, lanes, _OTHER_SPARSITY())
    elif kind.scales and bits >> 31:
        halt(warp, op, lanes, _K_96())
    elif not _has_shape(kind, given, blocks):
        if kind.is_weight_stationary:
            halt(warp, op, lanes, _BAD_STATIONARY_SHAPE(bits=bits))
        else:
            halt(warp, op, lanes, _BAD_SHAPE(bits=bits))
    elif given.selector and not kind.has_wide_elements():
        halt(warp, op, lanes, _BAD_SELECTOR(bits=bits))
    elif not _has_types(kind, given):
        halt(warp, op, lanes, _BAD_TYPES(bits=bits))
    elif kind.scales and (given.scale_ids[0] | given.scale_ids[1]) & kind.scales - 1:
        halt(warp, op, lanes, _BAD_SCALE_ID(bits=bits))
    elif is_integer and given.negates[0] | given.negates[1]:
        halt(warp, op, lanes, _BAD_NEGATION(bits=bits))
    elif (given.transposes[0] and not _can_transpose(kind, a_swizzle)) or (
        given.transposes[1] and not _can_transpose(kind, b_swizzle)
    ):
        halt(warp, op, lanes, _BAD_TRANSPOSE(bits=bits))
    else:
        return True
    return False
