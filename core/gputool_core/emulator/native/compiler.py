"""Compiles a small part of Python to LLVM: numbers, pointers, vectors, tuples, loops and calls.

numba takes ten times as long over such code, and half a second to import. Here every integer is
64 bits and wraps, nothing raises, and a plain function is inlined wherever it is called.
"""

import ast
import builtins
import inspect
import linecache
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from types import CodeType, MethodType
from typing import Any

from llvmlite import ir

from gputool_core.emulator.native import members
from gputool_core.emulator.native.builtin_calls import BUILTINS, Loop
from gputool_core.emulator.native.linker import Code, Constant
from gputool_core.emulator.native.members import Method, word_type
from gputool_core.emulator.native.structs import I64, Pointer
from gputool_core.emulator.native.values import (
    Variable,
    Word,
    combine,
    condition,
    integer,
    is_float,
    is_known,
    truth,
    unwrapped,
    wrapped,
)
from gputool_core.emulator.native.vectors import WORD, Vector


@cache
def _definitions(path: str) -> dict[int, ast.FunctionDef]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(path))))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return {
        min([node.lineno, *(d.lineno for d in node.decorator_list)]): node for node in functions
    }


@cache
def _source(code: CodeType) -> tuple[ast.FunctionDef, Counter[str], bool]:
    """The function, how often it assigns each name, and whether it returns only at its end."""
    definition = _definitions(code.co_filename)[code.co_firstlineno]
    nodes = list(ast.walk(definition))
    stored = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    is_simple = all(node is definition.body[-1] for node in nodes if isinstance(node, ast.Return))
    return definition, Counter(stored), is_simple


@dataclass
class _Frame:
    """One inlined call."""

    function: Any
    assignments: Counter[str]
    names: dict[str, Any] = field(default_factory=dict)
    loops: list[tuple[Any, Any]] = field(default_factory=list)  # Where continue and break go.
    end: Any = None  # Where a return goes, if not just on.
    result: Any = None


class Compiler:
    """Writes one LLVM function, which takes `count` words and returns one."""

    def __init__(self, symbol: str, count: int) -> None:
        self.module, self.callees = ir.Module(), dict[Code, None]()
        function = ir.Function(self.module, ir.FunctionType(WORD, [WORD] * count), symbol)
        function.attributes.add("nounwind")
        self.arguments = function.args
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self._frame: _Frame

    def finish(self, result: Any = None) -> tuple[Any, list[Code]]:
        self.builder.ret(integer(result))
        return self.module, list(self.callees)

    def on_stack(self, kind: Any) -> Any:
        return self._entry.alloca(kind)

    def call(self, callee: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] = {}) -> Any:
        builder = self.builder
        if isinstance(callee, Method):
            arguments = [callee.owner, *arguments]
            if callee.address:
                return callee.function.expand_call(self, callee.address, arguments, keywords)
            return self.call(callee.function, arguments, keywords)
        if isinstance(callee, type) and issubclass(callee, Pointer):
            return Word(integer(arguments[0]), callee)
        if isinstance(callee, type) and issubclass(callee, int) and callee not in BUILTINS:
            return arguments[0]  # An enum.
        if hasattr(callee, "expand"):
            return callee.expand(self, *arguments, **keywords)
        if callee in BUILTINS:
            return BUILTINS[callee](self, *arguments)
        if hasattr(callee, "emit"):  # An operation of numba's kernels, as `tma` has.
            value = callee.emit(builder, *map(integer, arguments))
            if isinstance(getattr(value, "type", None), ir.PointerType):
                return Word(builder.ptrtoint(value, WORD), I64)
            return wrapped(builder, value)
        if isinstance(callee, MethodType):
            if isinstance(callee.__self__, Vector):
                named = {name: unwrapped(value) for name, value in keywords.items()}
                return wrapped(builder, callee(*map(unwrapped, arguments), **named))
            callee, arguments = callee.__func__, [callee.__self__, *arguments]
        return self._inline(callee, arguments, keywords)

    def call_code(self, code: Code | Word, words: Iterable[Any]) -> Word:
        """Call exported code by its name, or any code by its address."""
        values = list(map(integer, words))
        prototype = ir.FunctionType(WORD, [WORD] * len(values))
        if isinstance(code, Word):
            callee = self.builder.inttoptr(code.value, prototype.as_pointer())
        else:
            self.callees[code] = None
            callee = self.module.globals.get(code.symbol)
            callee = callee or ir.Function(self.module, prototype, code.symbol)
        return Word(self.builder.call(callee, values))

    def _inline(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        definition, assignments, is_simple = _source(function.__code__)
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        outer, frame = getattr(self, "_frame", None), _Frame(function, assignments)
        self._frame, hints = frame, function.__annotations__
        for name, value in bound.arguments.items():
            frame.names[name] = value = self.converted(value, hints.get(name))
            if assignments[name]:
                frame.names[name] = Variable(self, value)
                frame.names[name].set(value)
        frame.end = None if is_simple else self.builder.append_basic_block()
        self._statements(definition.body)
        if frame.end:
            self._go_on_at(frame.end)
        if outer:
            self._frame = outer
        result = frame.result.get() if isinstance(frame.result, Variable) else frame.result
        return self.converted(result, hints.get("return"))

    def converted(self, value: Any, hint: Any) -> Any:
        """Give an argument or a result the type that its annotation names."""
        if hint in (bool, "bool"):
            return truth(self.builder, value)
        is_untyped = isinstance(value, Word) and value.type is int
        return Word(value.value, word_type(hint)) if is_untyped else value

    # Statements

    def _statements(self, body: Iterable[ast.stmt]) -> None:
        for statement in body:
            if self.builder.block.is_terminated:
                return
            try:
                self._statement(statement)
            except Exception as error:
                path = self._frame.function.__code__.co_filename
                error.add_note(f'Compiling File "{path}", line {statement.lineno}')
                raise

    def _statement(self, node: ast.stmt) -> None:
        builder, frame = self.builder, self._frame
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(
                    target, combine(builder, type(op), self._value(target), self._value(value))
                )
            case ast.If(test, body, other):
                self._branch(
                    self._value(test),
                    lambda: self._statements(body),
                    lambda: self._statements(other),
                )
            case ast.While(test, body, []):
                self._loop(lambda: self._value(test), lambda: None, body)
            case ast.For(target, items, body, []):
                self._for(target, self._value(items), body)
            case ast.Continue() | ast.Break():
                builder.branch(frame.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value) if not frame.end:
                frame.result = value and self._value(value)
            case ast.Return(value):
                if value:
                    result = self._value(value)
                    frame.result = frame.result or Variable(self, result)
                    frame.result.set(result)
                builder.branch(frame.end)
            case ast.Pass():
                pass
            case _:
                raise TypeError(f"a routine cannot have `{ast.unparse(node)}`")

    def _assign(self, target: ast.expr, value: Any) -> None:
        names = self._frame.names
        match target:
            case ast.Name(name) if isinstance(names.get(name), Variable):
                names[name].set(value)
            case ast.Name(name) if is_known(value) and self._frame.assignments[name] == 1:
                names[name] = value
            case ast.Name(name):
                names[name] = Variable(self, value)
                names[name].set(value)
            case ast.Tuple(targets):
                for part, item in zip(targets, value, strict=True):
                    self._assign(part, item)
            case ast.Attribute(owner, name):
                members.set_attribute(self.builder, self._value(owner), name, value)
            case ast.Subscript(owner, index):
                members.set_item(self.builder, self._value(owner), self._value(index), value)

    def _go_on_at(self, block: Any) -> None:
        if not self.builder.block.is_terminated:
            self.builder.branch(block)
        self.builder.position_at_end(block)

    def _branch(self, test: Any, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        if is_known(test):
            (then if test else otherwise)()
            return
        with self.builder.if_else(condition(self.builder, test)) as (chosen, other):
            with chosen:
                then()
            with other:
                otherwise()

    def _loop(
        self, test: Callable[[], Any], step: Callable[[], None], body: Iterable[ast.stmt]
    ) -> None:
        builder = self.builder
        head, inside, end = (builder.append_basic_block() for _ in range(3))
        self._go_on_at(head)
        builder.cbranch(condition(builder, test()), inside, end)
        builder.position_at_end(inside)
        step()
        self._frame.loops.append((head, end))
        self._statements(body)
        self._frame.loops.pop()
        self._go_on_at(head)
        builder.position_at_end(end)

    def _for(self, target: ast.expr, items: Any, body: Iterable[ast.stmt]) -> None:
        """A tuple's loop is unrolled."""
        if type(items) is tuple:
            for item in items:
                self._assign(target, item)
                self._statements(body)
            return
        loop = items if isinstance(items, Loop) else Loop.over(self.builder, items)
        state = Variable(self, loop.start)
        state.set(loop.start)

        def step() -> None:
            current = state.get()
            self._assign(target, loop.item(current))
            state.set(loop.following(current))

        self._loop(lambda: loop.goes_on(state.get()), step, body)

    # Expressions

    def _value(self, node: ast.expr) -> Any:
        builder = self.builder
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._read(self._named(name))
            case ast.Attribute(owner, name):
                value = self._value(owner)
                if isinstance(value, Word):
                    return members.attribute(self, value, name)
                return self._read(getattr(value, name))
            case ast.Subscript(owner, index):
                value, place = self._value(owner), self._value(index)
                return members.item(builder, value, place) if type(value) is Word else value[place]
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.Call(callee, arguments, keywords):
                function, given = self._value(callee), self._values(arguments)
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self.call(function, given, named)
            case ast.BinOp(left, op, right):
                return combine(builder, type(op), self._value(left), self._value(right))
            case ast.UnaryOp(op, operand):
                return self._unary(op, self._value(operand))
            case ast.Compare(left, ops, others):
                values = self._values([left, *others])
                tests = map(self._compare, ops, values, values[1:])
                return reduce(lambda a, b: combine(builder, ast.BitAnd, a, b), tests)
            case ast.BoolOp(op, [head, *rest]):
                value = self._value(head)
                tail = rest[0] if len(rest) == 1 else ast.BoolOp(op, rest)
                choices = [lambda: self._value(tail), lambda: value]
                return self._choose(value, *(choices if type(op) is ast.And else choices[::-1]))
            case ast.IfExp(test, chosen, other):
                return self._choose(
                    self._value(test), lambda: self._value(chosen), lambda: self._value(other)
                )
            case ast.NamedExpr(target, value):
                self._assign(target, result := self._value(value))
                return result
        raise TypeError(f"a routine cannot have `{ast.unparse(node)}`")

    def _values(self, nodes: Iterable[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            values += self._value(vars(node)["value"]) if is_starred else [self._value(node)]
        return values

    def _named(self, name: str) -> Any:
        function = self._frame.function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outer = {free: cell.cell_contents for free, cell in cells}
        for names in (self._frame.names, outer, function.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise NameError(name)

    def _read(self, value: Any) -> Any:
        if isinstance(value, Constant):
            word = self.module.globals.get(value.symbol)
            word = word or ir.GlobalVariable(self.module, WORD, value.symbol)
            word.global_constant = True
            return Word(self.builder.load(word))
        return value.get() if isinstance(value, Variable) else value

    def _unary(self, op: ast.unaryop, value: Any) -> Any:
        builder = self.builder
        if isinstance(op, ast.Not):
            return combine(builder, ast.Eq, truth(builder, value), False)
        if isinstance(op, ast.Invert):
            return combine(builder, ast.BitXor, value, -1)
        return combine(builder, ast.Mult, value, -1.0 if is_float(value) else -1)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        builder = self.builder
        if not isinstance(op, ast.In | ast.NotIn):
            return combine(builder, type(op), left, right)
        tests = (combine(builder, ast.Eq, left, item) for item in right)
        is_in = reduce(lambda a, b: combine(builder, ast.BitOr, a, b), tests)
        return is_in if isinstance(op, ast.In) else self._unary(ast.Not(), is_in)

    def _choose(self, test: Any, chosen: Callable[[], Any], other: Callable[[], Any]) -> Any:
        if is_known(test):
            return chosen() if test else other()
        result: list[Variable] = []

        def keep(value: Any) -> None:
            result[:] = result or [Variable(self, value)]
            result[0].set(value)

        self._branch(test, lambda: keep(chosen()), lambda: keep(other()))
        return result[0].get()
