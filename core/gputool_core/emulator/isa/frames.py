"""Where a function's variables lie. A parameter is in registers, unless its address is taken."""

from gputool_core.emulator.ir.operands import FRAME_POINTER, Rows, Value
from gputool_core.emulator.ir.ops import Mode, Space, Trait
from gputool_core.emulator.isa.decoder import B32, Decoder, Place, type_named
from gputool_core.emulator.isa.memory_ops import emit_access
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.operands import Address, Name, Operand
from gputool_core.ptx.syntax import Body, Function, Variable
from gputool_core.quantities import round_up

_VARIADIC_BYTES = 256  # Of an array parameter whose size is left open.


def words_of(variable: Variable) -> int:
    if variable.space == ".reg":
        return variable.lanes * -(-variable.type.bits // 32)
    return -(-(_VARIADIC_BYTES if variable.size is None else variable.size) // 4)


def frame_layout(function: Function, body: Body) -> tuple[dict[Variable, int], int]:
    """Return the offsets of a function's variables in local memory, and the bytes of them all."""
    addressed = {
        token
        for step in body.instructions
        if step.opcode != "call"
        for operand in step.operands
        for token in operand
        if isinstance(token, Variable)
        and token.space == ".param"
        and not (step.opcode in ("ld", "st") and operand[0] == "[")
    }
    own = () if function.is_kernel else (*function.results, *function.parameters)
    variables = [variable for variable in (*own, *body.declared) if variable in addressed]
    # Arrays come last, so that an overrun leaves the frame.
    variables += [variable for variable in body.declared if variable.space == ".local"]
    offsets, end = {}, 0
    for variable in variables:
        is_parameter = variable.space == ".param"
        offsets[variable] = start = round_up(end, max(variable.alignment, 4 * is_parameter))
        end = start + (4 * words_of(variable) if is_parameter else variable.size or 0)
    return offsets, end


def parameter_rows(decoder: Decoder, operand: Operand, size: int) -> tuple[Rows, int] | None:
    """For `[name+offset]` in a parameter that is in registers: its rows, and its first byte."""
    match operand:
        case Address(Name(Variable(space=".param") as variable), offset):
            function = decoder.context.defined.function
            is_kernels = function.is_kernel and variable in function.parameters
            if not is_kernels and variable not in decoder.context.frame:
                if not 0 <= offset <= 4 * words_of(variable) - size or offset % min(size, 4):
                    decoder.refuse(f"it reaches outside {variable.name}, or is misaligned")
                rows = decoder.storage.register(variable, words_of(variable))
                return rows[offset // 4 :][: -(-size // 4)], offset % 4
    return None


def read_part(decoder: Decoder, rows: Rows, byte: int, size: int) -> Value:
    """The value that `parameter_rows` found."""
    whole = Value(rows, type_named(f"b{8 * size}"))
    if size >= 4:
        return whole
    part = decoder.temporary(whole.type)
    traits = Trait.MOVES_BITS | Trait.COPIES
    decoder.apply(lambda a: a >> 8 * byte, [part], [Value(rows, B32)], traits=traits, key=byte)
    return part


def write_part(decoder: Decoder, rows: Rows, byte: int, size: int, sources: Rows) -> None:
    if size >= 4:
        decoder.copy_rows(rows, sources)
        return
    word, mask = Value(rows, B32), (1 << 8 * size) - 1 << 8 * byte

    def merge(old: Vector, new: Vector) -> Vector:
        return old & ~mask | new << 8 * byte & mask

    traits = Trait.MOVES_BITS | Trait.COPIES
    decoder.apply(merge, [word], [word, Value(sources, B32)], traits=traits, key=byte)


def move_variable(decoder: Decoder, variable: Variable, rows: Rows, *, into: bool) -> None:
    """Copy a parameter or a register to `rows`, or else from them `into` it."""
    if variable not in decoder.context.frame:
        own = decoder.storage.register(variable, words_of(variable))
        decoder.copy_rows(*((own, rows) if into else (rows, own)))
        return
    base = FRAME_POINTER, decoder.storage.constant(0)
    for word, row in enumerate(rows[: words_of(variable)]):
        place = Place(base, decoder.context.frame[variable] + 4 * word, Space.LOCAL)
        emit_access(decoder, (row,), place.reference(4, Mode.WRITE if into else Mode.READ))
