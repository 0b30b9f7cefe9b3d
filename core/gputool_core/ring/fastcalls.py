"""The one CPython-level trick: compiled functions that Python calls as built-ins.

numba's dispatcher costs several times what a small write does. So these kernels have the C
signatures of built-in methods, and `PyCFunction_NewEx` wraps their addresses. They see objects as
integers and use only CPython's stable ABI.

A built-in keeps the GIL, so each call is atomic among Python threads: that is why threads may
share a handle. None of them waits, and none explains. It returns `NotImplemented` for anything
out of the ordinary, and endpoints.py works out the cause. `write` and `read` save even a Python
frame: when they cannot finish at once, they pass their arguments on to a Python function.

`self` is the bytearray that holds an end's state, or for those two a tuple of it and that function.
While IS_CLOSED is 0, the end has its role and its ring is mapped.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from gputool_core.jit import compile_for_integers, kernel, subroutine
from gputool_core.jit.intrinsics import c_function, copy, load, load8, scratch
from gputool_core.ring import lanes
from gputool_core.ring.atomics import coarse_now_ns
from gputool_core.ring.lanes import CORRUPT, FIRST_CURSOR, NOT_NOW
from gputool_core.ring.layout import WordBlock

_METH_O, _METH_NOARGS, _METH_FASTCALL, _METH_KEYWORDS = 0x8, 0x4, 0x80, 0x2

# Where the state holds the addresses of singletons, which cached code cannot have compiled in.
_NONE, _TRUE, _FALSE, _NOT_IMPLEMENTED, _TIMEOUT, _BYTES = range(64, 112, 8)
_SINGLETONS = {
    _NONE: None,
    _TRUE: True,
    _FALSE: False,
    _NOT_IMPLEMENTED: NotImplemented,
    _TIMEOUT: sys.intern("timeout"),
    _BYTES: bytes,
}
_TYPE_OFFSET = object.__basicsize__ - 8  # `ob_type` ends an object's header in every build.

_state_of = c_function("PyByteArray_AsString", "pointer", "pointer")
_get_buffer = c_function("PyObject_GetBuffer", "int", "pointer", "pointer", "int")
_release_buffer = c_function("PyBuffer_Release", "void", "pointer")
_new_bytes = c_function("PyBytes_FromStringAndSize", "pointer", "pointer", "word")
_bytes_data = c_function("PyBytes_AsString", "pointer", "pointer")
_bytes_size = c_function("PyBytes_Size", "word", "pointer")
_new_int = c_function("PyLong_FromSsize_t", "pointer", "word")
_int_value = c_function("PyLong_AsSsize_t", "word", "pointer")
_list_size = c_function("PyList_Size", "word", "pointer")
_list_item = c_function("PyList_GetItem", "pointer", "pointer", "word")
_list_append = c_function("PyList_Append", "int", "pointer", "pointer")
_tuple_size = c_function("PyTuple_Size", "word", "pointer")
_tuple_item = c_function("PyTuple_GetItem", "pointer", "pointer", "word")
_vectorcall = c_function("PyObject_Vectorcall", "pointer", "pointer", "pointer", "word", "pointer")
_clear_error = c_function("PyErr_Clear", "void")
_incref = c_function("Py_IncRef", "void", "pointer")
_decref = c_function("Py_DecRef", "void", "pointer")
_py_buffer = scratch(80)
_BUFFER_LENGTH, _BUFFER_ITEM_SIZE, _BUFFER_FORMAT = 16, 24, 40
_PYBUF_SIMPLE, _PYBUF_WITH_FORMAT = 0, 0xC
_POINTER_BYTES, _OBJECT_FORMAT = 8, ord("O")
_NEVER_IN_A_POINTER = 0xFF << 48 | 7  # Objects are aligned, and Linux maps them below 2**48.


@subroutine
def _answer(end: int, singleton: int) -> int:
    _incref(load(end + singleton))
    return load(end + singleton)


@subroutine
def _is_barred(end: int) -> bool:
    return (load(end + lanes.IS_CLOSED) | load(end + lanes.IS_BORROWED)) != 0


@subroutine
def _may_hold_pointers(buffer: int) -> bool:
    """Asking for a buffer's format doubles the cost of a write, so rule out most without it."""
    item_size = load(buffer + _BUFFER_ITEM_SIZE)
    if item_size == _POINTER_BYTES and load(buffer + _BUFFER_LENGTH):
        return load(load(buffer)) & _NEVER_IN_A_POINTER == 0
    return item_size >= _POINTER_BYTES


@subroutine
def _holds_plain_numbers(message: int) -> bool:
    """Whether its format is one letter, and not that of Python objects."""
    buffer = _py_buffer()
    if _get_buffer(message, buffer, _PYBUF_WITH_FORMAT):
        _clear_error()
        return False
    code = load(buffer + _BUFFER_FORMAT)
    is_plain = code != 0 and load8(code) != _OBJECT_FORMAT and load8(code + 1) == 0
    _release_buffer(buffer)
    return is_plain


@subroutine
def _stage_object(end: int, message: int, publish: bool) -> int:
    if load(message + _TYPE_OFFSET) == load(end + _BYTES):  # Faster than its buffer.
        return _stage_bytes(end, _bytes_data(message), _bytes_size(message), publish)
    buffer, outcome = _py_buffer(), _NOT_IMPLEMENTED
    if _get_buffer(message, buffer, _PYBUF_SIMPLE):
        _clear_error()
        return outcome
    if not _may_hold_pointers(buffer) or _holds_plain_numbers(message):
        outcome = _stage_bytes(end, load(buffer), load(buffer + _BUFFER_LENGTH), publish)
    _release_buffer(buffer)
    return outcome


@subroutine
def _stage_bytes(end: int, source: int, length: int, publish: bool) -> int:
    cursor = end + FIRST_CURSOR
    # Only now, because getting a buffer may run Python code, which may close the ring.
    address = CORRUPT if _is_barred(end) else lanes.find_room(cursor, length)
    if address > 0:
        copy(address, source, length)
        lanes.stage(cursor, address, length)
        if publish:
            lanes.publish(cursor)
    return _TRUE if address > 0 else _FALSE if address == NOT_NOW else _NOT_IMPLEMENTED


@kernel
def push(self: int, message: int) -> int:
    """push(message) -> True, or False when the lane is full."""
    end = _state_of(self)
    return _answer(end, _stage_object(end, message, True))


@kernel
def push_many(self: int, arguments: int, _: int) -> int:
    """push_many(messages: list, start) -> the index of the first message not written."""
    end, messages, index = _state_of(self), load(arguments), _int_value(load(arguments + 8))
    while index < _list_size(messages):
        if _stage_object(end, _list_item(messages, index), False) != _TRUE:
            break
        index += 1
    if not _is_barred(end):
        lanes.publish(end + FIRST_CURSOR)
    return _new_int(index)


@subroutine
def _take(end: int, cursor: int) -> int:
    message = _new_bytes(load(cursor + lanes.FOUND_AT), load(cursor + lanes.FOUND_LENGTH))
    if message:  # Otherwise MemoryError is set, and the message stays.
        lanes.consume(end, cursor)
        lanes.publish(cursor)
    return message


@kernel
def pop(self: int, _: int) -> int:
    """pop() -> bytes, or None when the ring is empty."""
    end = _state_of(self)
    cursor = CORRUPT if _is_barred(end) else lanes.next_lane(end)
    if cursor > 0:
        return _take(end, cursor)
    return _answer(end, _NONE if cursor == NOT_NOW else _NOT_IMPLEMENTED)


@subroutine
def _is_plain_call(end: int, count: int, keywords: int, required: int) -> bool:
    """Whether it gives the required arguments by position, and at most a timeout besides."""
    if not keywords:
        return required <= count <= required + 1
    is_timeout = _tuple_size(keywords) == 1 and _tuple_item(keywords, 0) == load(end + _TIMEOUT)
    return count == required and is_timeout


@kernel
def write(self: int, arguments: int, count: int, keywords: int) -> int:
    """write(data, timeout=None): see RingBuffer.write."""
    end = _state_of(_tuple_item(self, 0))
    is_check_due = coarse_now_ns() >= load(end + lanes.NEXT_CHECK_NS)
    is_plain = _is_plain_call(end, count, keywords, 1) and not is_check_due
    if is_plain and _stage_object(end, load(arguments), True) == _TRUE:
        return _answer(end, _NONE)
    return _vectorcall(_tuple_item(self, 1), arguments, count, keywords)


@kernel
def read(self: int, arguments: int, count: int, keywords: int) -> int:
    """read(timeout=None) -> bytes: see RingBuffer.read."""
    end = _state_of(_tuple_item(self, 0))
    if _is_plain_call(end, count, keywords, 0) and not _is_barred(end):
        cursor = lanes.next_lane(end)
        if cursor > 0:
            return _take(end, cursor)
    return _vectorcall(_tuple_item(self, 1), arguments, count, keywords)


@kernel
def pop_many(self: int, arguments: int, _: int) -> int:
    """pop_many(messages: list, limit): append what is ready, until the list has `limit`."""
    end, messages, limit = _state_of(self), load(arguments), _int_value(load(arguments + 8))
    if _is_barred(end):
        return _answer(end, _NONE)
    for _ in range(limit - _list_size(messages)):
        cursor = lanes.next_lane(end)
        if cursor <= 0:
            break
        message = _new_bytes(load(cursor + lanes.FOUND_AT), load(cursor + lanes.FOUND_LENGTH))
        kept = message != 0 and _list_append(messages, message) == 0
        _decref(message)
        if not kept:
            _clear_error()  # Out of memory: hand over what has been consumed.
            break
        lanes.consume(end, cursor)
    for at in range(FIRST_CURSOR, load(end + lanes.CURSORS_END), lanes.CURSOR_BYTES):
        lanes.publish(end + at)
    return _answer(end, _NONE)


CONVENTIONS: dict[Any, int] = {
    push: _METH_O,
    pop: _METH_NOARGS,
    push_many: _METH_FASTCALL,
    pop_many: _METH_FASTCALL,
    write: _METH_FASTCALL | _METH_KEYWORDS,
    read: _METH_FASTCALL | _METH_KEYWORDS,
}


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition(function: Any) -> _MethodDef:
    compiled = compile_for_integers(function)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
    name, doc = function.__name__.encode(), (function.__doc__ or "").encode()
    definition = _MethodDef(name, address, CONVENTIONS[function], doc)
    # A built-in points into its definition without owning it, even while Python shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return definition


def new_state(lane_count: int) -> bytearray:
    """The state of an end that has yet to claim its role."""
    state = bytearray(FIRST_CURSOR + lane_count * lanes.CURSOR_BYTES)
    words = WordBlock(state)
    words[lanes.IS_CLOSED] = 1
    for offset, singleton in _SINGLETONS.items():
        words[offset] = id(singleton)
    return state


def as_builtin(function: Any, self: object) -> Callable[..., Any]:
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    builtin: Callable[..., Any] = new_builtin(ctypes.addressof(_definition(function)), self, None)
    return builtin
