"""C structs and pointers that compiled code and Python read in the same way.

A value of these classes is only an address. Nothing here owns memory or checks a bound.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin, lower_cast
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    infer_global,
)
from numba.extending import (
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from gputool_core.jit.intrinsics import WORD, emit_load, emit_store

_INTEGERS: dict[int, Any] = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32}
_INTEGERS[8] = ctypes.c_int64


class Pointer:
    """An address of a known type. It is false when null."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __bool__(self) -> bool:
        return bool(self.address)

    def __init_subclass__(cls) -> None:
        declare(cls, lambda: (cls, int), lambda _context, _builder, _signature, values: values[0])


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, pointer: type[Pointer]) -> None:
        self.pointer = pointer
        super().__init__(f"{pointer.__name__}*")


def numba_type(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Pointer):
        return PointerType(annotation)
    return {int: types.int64, bool: types.boolean, float: types.float64}.get(annotation, types.none)


def declare(value: Any, annotations: Callable[[], tuple[Any, ...]], lower: Any) -> None:
    """Let compiled code call `value`, whose result and arguments have these annotations.

    The signature is fixed, so a literal argument never makes numba compile a callee again.
    """

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = value

        def generic(self, _arguments: Any, _keywords: Any) -> Any:
            result, *arguments = map(numba_type, annotations())
            return result(*arguments)

    infer_global(value, types.Function(Template))
    lower_builtin(value, types.VarArg(types.Any))(lower)


class Array(Pointer):
    """Integers of `item_bytes` each. Narrow ones read as unsigned, and writing cuts them."""

    item_bytes: ClassVar[int]

    def __getitem__(self, index: int) -> int:
        return int(self._item(index).value)

    def __setitem__(self, index: int, value: int) -> None:
        self._item(index).value = value

    def _item(self, index: int) -> Any:
        return _INTEGERS[self.item_bytes].from_address(self.address + index * self.item_bytes)


class U8(Array):
    item_bytes = 1


class U16(Array):
    item_bytes = 2


class U32(Array):
    item_bytes = 4


class I64(Array):
    item_bytes = 8


class Struct(Pointer):
    """Annotations are the fields, and `pointer[n]` is the struct n places on, as in C.

    `Annotated[U32, 32]` or `Annotated[Clock, 1]` lies inside the struct. `Annotated[int, U32]`
    is a narrow integer. Every other field takes 8 bytes.
    """

    def __getitem__(self, index: int) -> Self:
        return type(self)(self.address + index * size_of(cast(type, type(self))))

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in cls.__annotations__:
            setattr(cls, name, _Member(name))


class Field(NamedTuple):
    offset: int
    size: int
    annotation: Any
    is_inline: bool


@cache
def fields_of(struct: Any) -> dict[str, Field]:
    fields, offset = {}, 0
    for name, annotation in get_type_hints(struct, include_extras=True).items():
        size, is_inline = 8, False
        if get_origin(annotation) is Annotated:
            annotation, detail = get_args(annotation)
            is_inline = isinstance(detail, int)
            size = detail * size_of(annotation) if is_inline else detail.item_bytes
        offset += -offset % min(size, 8)
        fields[name] = Field(offset, size, annotation, is_inline)
        offset += size
    return fields


@cache
def size_of(pointer: Any) -> int:
    """The bytes of one struct, or of one item of an array."""
    if issubclass(pointer, Array):
        return int(pointer.item_bytes)
    *_, last = fields_of(pointer).values()
    return last.offset + last.size + 7 & -8


class _Member:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, struct: Struct, owner: type[Struct]) -> Any:
        offset, size, annotation, is_inline = fields_of(cast(type, owner))[self._name]
        address = struct.address + offset
        return annotation(address if is_inline else _INTEGERS[size].from_address(address).value)

    def __set__(self, struct: Struct, value: Any) -> None:
        offset, size, *_ = fields_of(cast(type, type(struct)))[self._name]
        word = _INTEGERS[size].from_address(struct.address + offset)
        word.value = value.address if isinstance(value, Pointer) else value


# The same meanings, for numba.


@register_model(PointerType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer_type: PointerType) -> None:
        super().__init__(manager, pointer_type, WORD)


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = PointerType

    def generic_resolve(self, owner: PointerType, name: str) -> Any:
        return numba_type(int if name == "address" else _field(owner, name).annotation)


def _field(owner: Any, name: str) -> Field:
    return fields_of(owner.pointer)[name]


def _overload(function: Any, count: int, signature: Callable[[Any], Any]) -> Any:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            return signature(arguments[0]) if isinstance(arguments[0], PointerType) else None

    infer(Template)
    infer_global(function, types.Function(Template))
    return lower_builtin(function, PointerType, *[types.Integer] * count)


def _item_type(owner: PointerType) -> Any:
    return types.int64 if issubclass(owner.pointer, Array) else owner


def _read(builder: Any, address: Any, size: int) -> Any:
    return builder.zext(emit_load(builder, address, ir.IntType(8 * size)), WORD)


def _write(builder: Any, address: Any, size: int, word: Any) -> None:
    emit_store(builder, address, builder.trunc(builder.zext(word, WORD), ir.IntType(8 * size)))


def _get_field(context: Any, builder: Any, owner: Any, address: Any, name: str) -> Any:
    if name == "address":
        return address
    offset, size, annotation, is_inline = _field(owner, name)
    address = builder.add(address, WORD(offset))
    word = address if is_inline else _read(builder, address, size)
    return builder.trunc(word, context.get_value_type(numba_type(annotation)))


def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    offset, size, annotation, _ = _field(signature.args[0], name)
    word = context.cast(builder, values[1], signature.args[1], numba_type(annotation))
    _write(builder, builder.add(values[0], WORD(offset)), size, word)


def _get_item(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size = size_of(signature.args[0].pointer)
    address = builder.add(values[0], builder.mul(values[1], WORD(size)))
    return _read(builder, address, size) if signature.return_type == types.int64 else address


def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size = size_of(signature.args[0].pointer)
    _write(builder, builder.add(values[0], builder.mul(values[1], WORD(size))), size, values[2])
    return context.get_dummy_value()


def _is_set(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.icmp_unsigned("!=", values[0], WORD(0))


def _is_null(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.icmp_unsigned("==", values[0], WORD(0))


lower_getattr_generic(PointerType)(_get_field)
lower_setattr_generic(PointerType)(_set_field)
lower_cast(PointerType, types.Integer)(lambda _context, _builder, _from, _to, address: address)
_overload(operator.getitem, 1, lambda owner: _item_type(owner)(owner, types.int64))(_get_item)
_overload(operator.setitem, 2, lambda owner: types.none(owner, types.int64, types.int64))(_set_item)
_overload(bool, 0, types.boolean)(_is_set)
_overload(operator.not_, 0, types.boolean)(_is_null)
